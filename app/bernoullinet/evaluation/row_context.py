"""Reads each row's context for evaluation: its group, birth and covariates."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.groups import group_births
from bernoullinet.datasets.ranks import CovariateReader
from bernoullinet.encoding.encoder import EncodedBatch
from bernoullinet.encoding.identifiers import EMPTY_KEY, group_by_identifiers
from bernoullinet.encoding.vocabulary import EMPTY_CODE, Vocabulary
from bernoullinet.errors import InvalidInput
from bernoullinet.inference.model import Model
from bernoullinet.settings.training import ScoringOptions
from bernoullinet.stats.groups import GroupIds
from bernoullinet.tables.cells import fold_text
from bernoullinet.tables.table import Table, format_value_list

if TYPE_CHECKING:
    from bernoullinet.births.reader import BirthReader


@dataclass(frozen=True)
class RowContext:
    groups: GroupIds  # one id for all rows of a person
    births: NDArray[np.float64] | None = None  # [rows x 4], NaN for an invalid birth
    covariates: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    chart_logits: NDArray[Any] | None = None  # for a mixed model: the chart's share of each row's logit

    def take(self, mask: NDArray[np.bool_]) -> "RowContext":
        covariates = {name: values[mask] for name, values in self.covariates.items()}
        births, chart_logits = (None if values is None else values[mask] for values in (self.births, self.chart_logits))
        return RowContext(self.groups[mask], births, covariates, chart_logits)


class RowContextReader:
    """Reads a `RowContext` in batches. Every column is optional; `warnings` reports effects on the replication."""

    def __init__(self, table: Table, model: Model, options: ScoringOptions) -> None:
        self.warnings: list[str] = []
        self._group_column = model.settings.get("group")
        grouped_by = (model.report.get("data") or {}).get("grouped_by", [])
        self._identifiers = _find_columns(table, [self._group_column] if self._group_column else grouped_by)
        self._vocabularies = {name: Vocabulary(key=fold_text) for name in self._identifiers}

        self._has_recipe = model.signature.recipe is not None
        was_tested = model.notices.get("verdict", "not_tested") != "not_tested"
        needs_reader = was_tested and not self._has_recipe
        self._birth_reader = self._create_birth_reader(table, model, options) if needs_reader else None

        self._expected_covariates = [*(model.settings.get("covariates") or ())]
        self._mixed_model = model if model.signature.is_mixed else None
        if self._mixed_model:
            self._expected_covariates += [spec.name for spec in model.signature.inputs]
        columns = _find_columns(table, self._expected_covariates)
        self._covariate_readers = {name: CovariateReader(columns[name]) for name in sorted(columns)}
        self._chunks: dict[tuple[str, str], list[NDArray[Any]]] = defaultdict(list)
        self._birth_chunks: list[NDArray[np.float64]] = []

    def read_batch(self, rows: EncodedBatch) -> None:
        for name, column in self._identifiers.items():
            codes = self._vocabularies[name].encode(*rows.batch.factorize_column(column), count_spellings=False)
            self._chunks["identifier", name].append(codes)
        for name, reader in self._covariate_readers.items():
            self._chunks["covariate", name].append(reader.read_batch(rows.batch))
        if rows.births is not None:
            self._birth_chunks.append(rows.births)
            if self._mixed_model:
                self._chunks["logits", "chart"].append(compute_chart_logits(self._mixed_model, rows.features))
        elif self._birth_reader is not None:
            births, usable = self._birth_reader.read_batch(rows.batch, drop=True)
            self._birth_chunks.append(np.where(usable[:, None], births, np.nan))

    def build_context(self, row_count: int) -> RowContext:
        groups = self.build_identifier_groups(row_count)
        if not self._birth_chunks:
            if self._has_recipe:
                self.warnings.append("Skipped the replication test: it requires births, and the rows hold features.")
            return RowContext(groups)
        births = np.concatenate(self._birth_chunks)
        if count := int(np.isnan(births[:, 0]).sum()):
            self.warnings.append(f"{count:,} rows have no valid birth, and are excluded from the replication test.")
        else:
            groups = group_births(births, groups)
        if missing := [name for name in self._expected_covariates if name not in self._covariate_readers]:
            names = format_value_list(missing)
            self.warnings.append(f"The replication baseline is weaker without the missing covariates {names}.")
        covariates = {
            name: reader.compute_ranks(self._join_chunks("covariate", name))
            for name, reader in self._covariate_readers.items()
        }
        chart_logits = self._join_chunks("logits", "chart") if self._mixed_model else None
        return RowContext(groups, births, covariates, chart_logits)

    def _create_birth_reader(self, table: Table, model: Model, options: ScoringOptions) -> "BirthReader | None":
        """Return a birth reader for a model of precomputed features, whose births only the baseline used."""
        from bernoullinet.births.detection import require_births

        read_options = model.encoder.parse_options
        ignored = [*options.ignore, *read_options.get("ignore", ())]
        excluded = _find_columns(table, [*model.signature.input_names, *ignored])
        merged_options = model.encoder.merge_birth_options(options, table)
        try:
            return require_births(table, merged_options, None, list(excluded.values()), read_options.get("date_order"))
        except InvalidInput as error:
            self.warnings.append(f"Skipped the replication test: {error}")
            return None

    def build_identifier_groups(self, row_count: int) -> GroupIds:
        """Return group ids. A row with no identifier is its own group, as is every row if there is only one group."""
        singletons = np.arange(row_count)
        codes = {name: self._join_chunks("identifier", name) for name in self._identifiers}
        groups: GroupIds | None
        if self._group_column in codes:
            group_codes = np.where(codes[self._group_column] == EMPTY_CODE, -1 - singletons, codes[self._group_column])
            groups = np.unique(group_codes, return_inverse=True)[1]
        else:
            keys = {
                name: np.where(values == EMPTY_CODE, EMPTY_KEY, values.astype(np.int64) + 1)
                for name, values in codes.items()
            }
            groups, _ = group_by_identifiers(keys)
        return groups if groups is not None and groups.any() else singletons

    def _join_chunks(self, role: str, name: str) -> NDArray[Any]:
        return np.concatenate(self._chunks[role, name])


def compute_chart_logits(model: Model, X: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return the change in each row's logit from the reference chart to its own, with its input columns fixed."""
    chart = slice(model.signature.chart_offset, None)
    X_reference = X.copy()
    X_reference[:, chart] = model.scaling.mean[chart]
    return model.predictor(X, probabilities=False)[0] - model.predictor(X_reference, probabilities=False)[0]


def _find_columns(table: Table, names: Iterable[str]) -> dict[str, int]:
    """Return the column index of each of `names` that `table` contains."""
    columns = {name: table.find_column(name) for name in names if table.header.has_names}
    return {name: column for name, column in columns.items() if column is not None}
