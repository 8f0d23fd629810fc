"""Reads a training table in one pass, and collects the inputs and roles of each valid row."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.births.observation import ObservationReader
from bernoullinet.datasets.column_plan import ColumnPlan
from bernoullinet.datasets.labels import IGNORED_CODE, LabelReader
from bernoullinet.datasets.ranks import EXPECTED_ORDER_VALUE, CovariateReader, OrderReader
from bernoullinet.encoding.identifiers import IdentifierReader
from bernoullinet.encoding.input_reader import (
    EMPTY_CELL_REASON,
    MAX_MAGNITUDE,
    InputCells,
    InputReader,
    iter_parsed_batches,
)
from bernoullinet.encoding.vocabulary import EMPTY_CODE, Vocabulary
from bernoullinet.errors import InvalidInput, Remedy, quote_value
from bernoullinet.tables.cells import DecimalMarkResolver, fold_text
from bernoullinet.tables.row_errors import Mask, RowErrorCollector, format_row_phrase
from bernoullinet.tables.table import Batch, Values, format_reason_counts, format_value_list
from bernoullinet.tables.totals import find_totals_row

TOTALS_ROW_DETAIL = "expected one example, found the totals of the rows above"


class TrainingRowReader:
    """`iter_number_blocks` streams the numeric features. Smaller arrays are collected by role, for `pop_collected`."""

    def __init__(
        self,
        plan: ColumnPlan,
        label_reader: LabelReader,
        label_codes: NDArray[np.int32] | None,
        weights: Values | None,
    ) -> None:
        """`label_codes` and `weights` [rows] replace the plan's label and weight columns."""
        self.label_reader = label_reader
        self.birth_reader = plan.births
        self.observation_reader = None
        if plan.births and plan.observation:
            self.observation_reader = ObservationReader(plan.table, plan.births, plan.observation)
        self.missing = plan.settings.missing
        self.label_source = plan.label if label_codes is None else label_codes
        self.weight_source = plan.weight if weights is None else weights
        self.group_column = plan.group
        names = plan.table.names
        self.identifier_readers = [IdentifierReader(column, names[column]) for column in plan.identifier_candidates]
        self.covariate_readers = [CovariateReader(column) for column in plan.covariates]
        self.order_reader = None
        if plan.split_by is not None:
            self.order_reader = OrderReader(plan.split_by, names[plan.split_by], plan.settings.date_order)
        self.selection = plan.selection
        self.has_parent = plan.parent is not None
        self.row_errors = plan.births.row_errors if plan.births else RowErrorCollector()
        self.input_reader = _create_input_reader(plan, self.row_errors)
        self.rows_read = 0
        self._ignored_names = plan.settings.ignore
        self._table = plan.table
        self._decimal_marks = DecimalMarkResolver()  # replaced by the table's own
        self._weight_marks = DecimalMarkResolver(plan.settings.decimal)
        self._totals_row: int | None = None
        self._group_vocabulary = Vocabulary(key=fold_text)
        self._collected: dict[int | str, list[NDArray[Any]]] = defaultdict(list)

    @property
    def drop_counts(self) -> dict[str, int]:
        """The number of rows dropped, by reason, most frequent first."""
        return dict((self.row_errors.reason_counts + self.row_errors.skipped_counts).most_common())

    def iter_number_blocks(self) -> Iterator[NDArray[np.float64]]:
        """Yield each batch's numbers. Invalid rows are dropped with `missing` drop or fill, or raise InvalidInput."""
        if isinstance(label := self.label_source, int):
            texts = (text for batch in self._table for text in batch.factorize_column(label)[1])
            self.label_reader.detect_blank_class(texts)
        if self.label_reader.blank_is_negative:  # otherwise a totals row is detected by its missing label
            self._totals_row = find_totals_row(self._table, self.input_reader.number_columns)
        drop_invalid, batches = self.missing in ("drop", "fill"), self._table.prefetch_batches()
        parsed_batches = iter_parsed_batches(batches, self._parse_batch, self.row_errors, drop_invalid=drop_invalid)
        for _, (roles, cells), is_valid in parsed_batches:
            for role, values in roles.items():
                self._collected[role].append(values[is_valid])
            for column, codes in zip(self.input_reader.category_columns, cells.codes, strict=True):
                self._collected[column].append(codes)
            if is_valid.any():
                yield cells.numbers
        if not drop_invalid:
            incomplete_count = self.input_reader.incomplete_row_count
            self.row_errors.raise_if_errors(self._suggest_remedies(), incomplete_count=incomplete_count)
        if not any(map(len, self._collected["row"])):
            message = f"all {self.rows_read:,} rows were dropped ({format_reason_counts(self.drop_counts)})"
            raise InvalidInput(message, code="no_rows")

    def pop_collected(self, key: int | str) -> NDArray[Any]:
        values = np.concatenate(self._collected.pop(key))
        if isinstance(key, int) and key in self.input_reader.vocabularies:
            case_sensitive = key in self.selection.explicit_categories
            return self.input_reader.vocabularies[key].merge_case_variants(values, case_sensitive=case_sensitive)
        return values

    def get_detected_decimals(self) -> dict[int, str]:
        """Return the decimal mark of each numeric input for which the table showed one."""
        columns = [column for column, spec in self.selection.inputs.items() if spec.kind in ("number", "angle")]
        return {column: mark for column in columns if (mark := self._decimal_marks.get_detected_mark(column))}

    def _suggest_remedies(self) -> list[Remedy]:
        """Return the remedies, other than `missing=drop`, that make every row valid."""
        if self.has_parent:
            return []
        remedies = []
        if self.row_errors.reason_counts.keys() == {EMPTY_CELL_REASON}:
            remedies.append(Remedy("Train on the empty cells", {"missing": "keep"}))
        error_count = self.row_errors.reason_counts.total()
        if self.input_reader.incomplete_row_count and error_count < self.rows_read:
            remedies.append(Remedy(f"Leave out only {format_row_phrase(error_count)}", {"missing": "fill"}))
        inputs, error_columns = self.input_reader.inputs, self.row_errors.error_columns
        inferred_columns = inputs.keys() - self.selection.explicit_columns
        if error_columns <= inferred_columns and len(error_columns) < len(inputs):
            names = [self._table.names[column] for column in sorted(inferred_columns & error_columns)]
            ignored_names = [*self._ignored_names, *names]
            remedies.append(Remedy(f"Train without {format_value_list(names)}", {"ignore": ignored_names}))
        return remedies

    def _parse_batch(self, batch: Batch) -> tuple[dict[str, NDArray[Any]], InputCells]:
        self.input_reader.set_default_decimals(batch)
        self._decimal_marks = batch.decimal_marks
        roles = self._read_roles(batch)
        self.rows_read += len(batch)
        return roles, self.input_reader.read_batch(batch)

    def _read_roles(self, batch: Batch) -> dict[str, NDArray[Any]]:
        """Return the batch's values by role. A missing birth, label, weight or group is always a row error."""
        roles: dict[str, NDArray[Any]] = {"row": batch.row_numbers}
        row_slice = slice(self.rows_read, self.rows_read + len(batch))
        if self._totals_row is not None:
            is_totals = batch.row_numbers == self._totals_row
            self.row_errors.add(batch, is_totals, None, "row of totals", lambda _: TOTALS_ROW_DETAIL)
        if (label := self.label_source) is not None:
            roles["label"] = self.label_reader.read_column(batch, label) if isinstance(label, int) else label[row_slice]
            self.row_errors.skip_rows(batch, roles["label"] == IGNORED_CODE, "label in ignore_labels")
        if self.birth_reader is not None:
            roles["births"], _ = self.birth_reader.read_batch(batch, drop=True)
        if self.observation_reader is not None:
            roles["observation"] = self.observation_reader.read_batch(batch, roles["births"])
        if label is not None:
            self._require_values(batch, roles["label"] == EMPTY_CODE, "label", label)
        if self.weight_source is not None:
            roles["weight"] = self._read_weights(batch, self.weight_source, row_slice)
        if self.group_column is not None:
            indices, texts = batch.factorize_column(self.group_column)
            roles["group"] = self._group_vocabulary.encode(indices, texts, count_spellings=False)
            self._require_values(batch, roles["group"] == EMPTY_CODE, "group", self.group_column)
        if self.order_reader is not None:
            column = self.order_reader.column
            roles["order"] = self.order_reader.read_batch(batch)
            self._require_values(batch, np.isnan(roles["order"][:, 0]), "date or number to split by", column)
            is_invalid = np.isinf(roles["order"]).all(axis=1)
            reason, describe = "unreadable date or number to split by", partial(_describe_invalid_order, batch, column)
            self.row_errors.add(batch, is_invalid, column, reason, describe, code="invalid_date")
        for identifier in self.identifier_readers:
            roles[f"identifier {identifier.column}"] = identifier.read_batch(batch)
        for index, covariate in enumerate(self.covariate_readers):
            roles[f"covariate {index}"] = covariate.read_batch(batch)
        return roles

    def _read_weights(self, batch: Batch, source: int | Values, row_slice: slice) -> NDArray[np.float64]:
        """`source` is a column index, or a list of all weights in which `row_slice` selects this batch."""
        if isinstance(source, int):
            weights = self.row_errors.parse_numbers(batch, [source])[:, 0]
        else:
            cells = source[row_slice]
            numbers = cells if isinstance(cells, np.ndarray) else self._weight_marks.parse_numbers(0, cells)
            weights = np.array(numbers, float)
            reason, describe = "weight not a number", partial(_describe_non_numeric_weight, cells)
            column = self._locate_errors(reason, "weight", source)
            self.row_errors.add(batch, np.isinf(weights), column, reason, describe, code="not_a_number")
        self._require_values(batch, np.isnan(weights), "weight", source)
        reason, describe = "weight out of range", partial(_describe_out_of_range_weight, weights)
        column = self._locate_errors(reason, "weight", source)
        is_out_of_range = (weights < 0) | (weights > MAX_MAGNITUDE)
        self.row_errors.add(batch, is_out_of_range, column, reason, describe, code="out_of_range")
        return weights

    def _require_values(self, batch: Batch, is_empty: Mask, role: str, source: object) -> None:
        reason, detail = f"no {role}", f"expected a {role}, found none"
        column = self._locate_errors(reason, role, source)
        self.row_errors.add(batch, is_empty, column, reason, lambda _: detail, code="missing_value")

    def _locate_errors(self, reason: str, role: str, source: object) -> int | None:
        """Return `source` if it is a column index. For a separate list, attribute `reason` to the list's field."""
        if isinstance(source, int):
            return source
        self.row_errors.fields_by_reason[reason] = f"{role}s"
        return None


def _create_input_reader(plan: ColumnPlan, row_errors: RowErrorCollector) -> InputReader:
    inputs = plan.selection.inputs
    decimal = plan.parent.parse_options.get("decimal") if plan.parent else None
    if plan.settings.missing in ("refuse", "drop"):
        required_inputs = {column: spec.model_copy(update={"may_be_empty": False}) for column, spec in inputs.items()}
        return InputReader(required_inputs, row_errors, "", decimal, date_order=plan.settings.date_order)
    hint = "; the `continue_from` version does not accept an empty cell in this column"
    return InputReader(inputs, row_errors, hint if plan.parent else None, decimal, date_order=plan.settings.date_order)


def _describe_non_numeric_weight(cells: Values, row_index: int) -> str:
    return f"expected a finite number, found {quote_value(np.asarray(cells[row_index], object).tolist())}"


def _describe_out_of_range_weight(weights: NDArray[np.float64], row_index: int) -> str:
    return f"expected a weight from 0 to {MAX_MAGNITUDE:g}, found {weights[row_index]:g}"


def _describe_invalid_order(batch: Batch, column: int, row_index: int) -> str:
    return f"{EXPECTED_ORDER_VALUE}, found {quote_value(batch.get_cells(column)[row_index])}"
