"""Assigns each column of a table its role in training."""

from dataclasses import dataclass, field

from bernoullinet.births.detection import find_births, list_birth_warnings, require_births
from bernoullinet.births.observation import OBSERVATION_FIELDS, find_observation_column
from bernoullinet.births.reader import BirthReader
from bernoullinet.datasets.continuation import inherit_inputs
from bernoullinet.encoding.encoder import Encoder
from bernoullinet.encoding.inputs import InputSelection, select_inputs
from bernoullinet.encoding.matching import find_non_birth_columns
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.settings.training import TrainSettings
from bernoullinet.tables.column_types import find_numeric_columns, is_identifier_header, is_person_header
from bernoullinet.tables.table import Table, format_value_list

MAX_LISTED_COLUMNS = 100


@dataclass
class ColumnPlan:
    """Column indices by role, from `resolve_roles` and `select_features`. Roles set before an error remain readable."""

    table: Table
    settings: TrainSettings
    parent: Encoder | None = None  # the encoder of the `continue_from` version
    label: int | None = None
    weight: int | None = None
    group: int | None = None
    split_by: int | None = None
    covariates: list[int] = field(default_factory=list)
    ignored: set[int] = field(default_factory=set)
    births: BirthReader | None = None
    observation: dict[str, int] = field(default_factory=dict)  # columns by OBSERVATION_FIELDS, if the table is a cohort
    selection: InputSelection = field(default_factory=InputSelection)

    @property
    def reserved_columns(self) -> set[int]:
        """The columns that cannot be features."""
        return self._role_columns.union(self.covariates, self.births.columns if self.births else ())

    @property
    def _role_columns(self) -> set[int]:
        roles = {column for column in (self.label, self.weight, self.group) if column is not None}
        return roles | self.ignored | set(self.observation.values())

    @property
    def uses_chart_features(self) -> bool:
        return self.births is not None and not self.births.baseline_only

    @property
    def is_event_list(self) -> bool:
        """Whether the rows are events, which need no label."""
        return self.births is not None and self.uses_chart_features and self.births.has_events

    def resolve_roles(self, *, has_label_list: bool = False) -> None:
        """Resolve the columns that the settings name, and detect the birth columns."""
        self.ignored = {self.table.require_column(name, "ignore") for name in self.settings.ignore}
        self.group = self._resolve_column("group")
        self.split_by = self._resolve_column("split_by")
        self.weight = self._resolve_column("weight")
        self.label = self._resolve_column("label")
        if self.label is None and not has_label_list:
            self.label = self.table.find_column("label")
        self.covariates = [self.table.require_column(name, "covariates") for name in self.settings.covariates]
        roles = [("weight", self.weight), ("group", self.group), ("split_by", self.split_by)]
        for role, column in (*roles, *(("covariates", column) for column in self.covariates)):
            if column is not None and column == self.label:
                message = f"{role}: {quote_value(self.table.names[column])} is the label column"
                raise InvalidInput(message, code="conflicting_settings", field=role)
        self._resolve_observation(has_labels=self.label is not None or has_label_list)
        if self.parent and self.parent.signature.inputs:
            self.selection = inherit_inputs(self.table, self.parent.signature, self.reserved_columns)
        if self.parent and self.parent.signature.recipe:
            default_date_order = self.parent.parse_options.get("date_order")
            recipe = self.parent.signature.recipe
            self.births = require_births(self.table, self.settings, recipe, self._non_birth_columns, default_date_order)
        else:
            self.births = find_births(self.table, self.settings, self._non_birth_columns.union(self.selection.inputs))
        if self.births and self.observation:
            self.births.allows_empty_events = True

    def select_features(self) -> None:
        reserved_columns = self.reserved_columns
        if self.uses_chart_features:
            if self.settings.explicit_input_names and not self.parent:  # beside a chart, only named columns are inputs
                options = self.settings.model_copy(update={"columns": self.settings.columns or ()})
                self.selection = select_inputs(self.table, options, self._role_columns)
            reserved_columns.update(self.selection.inputs)
            unused_names = [name for column, name in enumerate(self.table.names) if column not in reserved_columns]
            self.selection.excluded = dict.fromkeys(unused_names, "is no part of a birth")
        elif not self.parent:
            explicit_names = self.settings.explicit_input_names
            if self.split_by is not None and self.split_by not in map(self.table.find_column, explicit_names):
                reserved_columns.add(self.split_by)  # later rows are outside its range, so it is an input only if named
            self.selection = select_inputs(self.table, self.settings, reserved_columns)

    def list_birth_warnings(self, grouped_by: list[str]) -> list[str]:
        """Return the warning for births' unused columns, or for an ordinary table that may hold births."""
        if not (self.births and self.uses_chart_features):
            reserved = self._non_birth_columns.difference(self.births.columns if self.births else ())
            return list_birth_warnings(self.table, self.settings, reserved)
        used = {*grouped_by, None if self.split_by is None else self.table.names[self.split_by]}
        unused = [name for name in self.selection.excluded if name not in used and name.casefold() != "id"]
        if not unused or self.settings.columns:
            return []
        advice = "omit continue_from, which keeps that version's inputs, then set" if self.parent else "set"
        return [
            f"Unused columns: {format_value_list(unused, MAX_LISTED_COLUMNS)}. To train on some beside the chart, "
            f"{advice} recipe={'event' if self.births.has_events else 'natal'} and name them in `columns`. Columns "
            "named in `ignore` are not listed."
        ]

    @property
    def identifier_candidates(self) -> list[int]:
        """The columns whose repeated values may define groups. Empty if `settings.group` is set."""
        if self.group is not None:
            return []
        excluded = {self.label, self.weight, self.split_by, *self.covariates, *self.selection.explicit_categories}
        if self.parent:
            excluded |= {column for column, spec in self.selection.inputs.items() if spec.kind == "category"}
        is_candidate = is_person_header if self.births else is_identifier_header  # in births, other ids are of places
        columns = enumerate(self.table.names)
        return [column for column, name in columns if column not in excluded and is_candidate(name[:300])]

    @property
    def _non_birth_columns(self) -> set[int]:
        """Columns excluded from birth detection. A text covariate or `split_by`, such as a country, is not excluded."""
        shared_columns = {*self.covariates, self.split_by} - {None}
        other_columns = set(range(len(self.table.names))) - shared_columns
        numeric_names = find_numeric_columns(self.table, other_columns) if shared_columns else []
        numeric_columns = {column for column, name in enumerate(self.table.names) if name in numeric_names}
        input_names = self.settings.explicit_input_names if self.settings.columns or self.settings.recipe else ()
        input_columns = find_non_birth_columns(self.table, input_names)
        return self.reserved_columns.difference(self.covariates).union(numeric_columns, input_columns)

    def _resolve_observation(self, *, has_labels: bool) -> None:
        """An unlabelled table with observed_until is a cohort of births and events."""
        named_columns = {name: self._resolve_column(f"{name}_column") for name in OBSERVATION_FIELDS}
        columns = {
            name: find_observation_column(self.table, name) if column is None else column
            for name, column in named_columns.items()
        }
        observation = {
            name: column for name, column in columns.items() if column is not None and column not in self.ignored
        }
        if "observed_until" in observation and not has_labels and self.settings.recipe in (None, "event"):
            self.observation = observation
            self.settings = self.settings.model_copy(update={"recipe": "event"})
        elif option := next((f"{name}_column" for name, column in named_columns.items() if column is not None), None):
            message = f"{option}: expected a table with observed_until, no label column, and recipe=event or no recipe"
            raise InvalidInput(message, code="conflicting_settings", field=option)

    def _resolve_column(self, role: str) -> int | None:
        name = getattr(self.settings, role)
        return None if name is None else self.table.require_column(name, role)
