"""Encodes rows as features. Training fits the encoder, the model stores it, and every interface reuses it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.input_reader import InputCells, InputReader, iter_parsed_batches
from bernoullinet.encoding.inputs import count_features
from bernoullinet.encoding.layout import FeatureLayout
from bernoullinet.encoding.matching import find_non_birth_columns, match_columns, reject_leading_id, resolve_header_row
from bernoullinet.encoding.outliers import (
    OutlierBounds,
    OutlierCollector,
    OutlierSet,
    collect_column_outliers,
    find_birth_outliers,
)
from bernoullinet.encoding.ranges import BirthPart, TrainingRanges
from bernoullinet.encoding.signature import Signature
from bernoullinet.encoding.vocabulary import UNKNOWN_CODE
from bernoullinet.errors import InvalidInput
from bernoullinet.settings.births import BirthOptions
from bernoullinet.settings.reading import Input
from bernoullinet.settings.training import ScoringOptions
from bernoullinet.tables.row_errors import RowErrorCollector
from bernoullinet.tables.table import Batch, Table, format_value_list

if TYPE_CHECKING:
    from bernoullinet.births.reader import BirthReader
    from bernoullinet.charts.domains import ChartDomain

_COLUMN_OPTIONS = tuple(name for name in BirthOptions.model_fields if name.endswith("_column"))
# Options that define what a cell means. The other options describe a single file, so a model does not retain them.
PARSE_OPTIONS = ("zone", "calendar", "date_order", "decimal", "ignore", *_COLUMN_OPTIONS)

EMPTY_CELL_HINT = "; the model accepts no empty cell in this column. To allow one, train with `missing` set to fill"

_BIRTH_PART_FIELDS = {"year": ("utc", "date", "year"), "event_year": ("event_date",)}


def extract_parse_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in PARSE_OPTIONS if settings.get(name)}


@dataclass(frozen=True, eq=False)
class Encoder:
    signature: Signature
    parse_options: Mapping[str, Any] = field(default_factory=dict)  # see PARSE_OPTIONS
    training_ranges: TrainingRanges | None = None
    label_column: str | None = None  # the name of the training table's label column
    imputed_names: frozenset[str] = frozenset()  # inputs whose empty cells are accepted, but reported as outliers
    long_tail_names: frozenset[str] = frozenset()  # categories in which an unknown value is not an outlier

    def is_feature_matrix(self, X: Any) -> bool:
        """Return whether `X` is already the network's features (chart features included), and needs no encoding."""
        is_numeric_array = isinstance(X, np.ndarray) and X.dtype.kind in "biuf"
        return self.is_all_numeric and is_numeric_array and X.shape[-1:] == (len(self.signature.feature_names),)

    @cached_property
    def is_all_numeric(self) -> bool:
        return all(column.kind == "number" for column in self.signature.inputs)

    @cached_property
    def nullable_mask(self) -> NDArray[np.bool_]:
        """A mask [features] of those that may be NaN. A category that has an "empty" level is never NaN."""
        inputs, imputed_names = self.signature.inputs, self.imputed_names
        mask = [
            (spec.may_be_empty or spec.name in imputed_names) and "empty" not in spec.extra_levels for spec in inputs
        ]
        return np.array(mask + [False] * len(self.signature.chart_feature_names))[
            map_features_to_inputs(self.signature)
        ]

    @cached_property
    def outlier_bounds(self) -> OutlierBounds | None:
        ranges = self.training_ranges or TrainingRanges()
        return (
            OutlierBounds(self.signature, ranges, self.imputed_names) if ranges.ranges or self.imputed_names else None
        )

    def find_outliers(self, X: NDArray[Any]) -> OutlierCollector:
        """Return the values far outside the training ranges in the features `X`: [rows x features] or [features]."""
        outliers = OutlierCollector()
        rows = X[None] if X.ndim == 1 else X
        if self.outlier_bounds and (outlier_sets := self.outlier_bounds.find_outliers(rows)):
            outliers.add_outliers(np.arange(1, len(rows) + 1), outlier_sets)
        return outliers

    def merge_birth_options[OptionsT: BirthOptions](self, options: OptionsT, table: Table) -> OptionsT:
        """Return `options`, with unset zone, calendar and birth column options taken from `parse_options`."""
        names, stored = ["zone", "calendar"], self.parse_options
        if table.metadata.get("format") != "births":  # the fields of a JSON birth have fixed names
            names += [name for name in _COLUMN_OPTIONS if table.find_column(stored.get(name, "")) is not None]
        defaults = {name: stored[name] for name in names if name in stored and not getattr(options, name)}
        return options.model_copy(update=defaults) if defaults else options

    def resolve_header(self, table: Table) -> Table:
        """Return `table`, parsed again without a header if its first row of inputs was mistaken for one."""
        return resolve_header_row(table, self.signature, self.label_column)

    def encode_table(
        self, table: Table, options: ScoringOptions | None = None, outliers: OutlierCollector | None = None
    ) -> NDArray[np.float64]:
        """Return the features [rows x features] of all of `table`, and record its outliers in `outliers`."""
        return FeatureReader(self, self.resolve_header(table), options or ScoringOptions(), outliers).encode_table()

    def compute_chart_features(self, births: NDArray[np.float64]) -> NDArray[np.float32]:
        from bernoullinet.charts.recipes import features

        assert self.signature.recipe is not None
        return features(self.signature.recipe, births)

    @cached_property
    def layout(self) -> FeatureLayout:
        return FeatureLayout(self.signature.inputs)

    @cached_property
    def chart_domain(self) -> "ChartDomain | None":
        if self.signature.recipe is None:
            return None
        from bernoullinet.charts.domains import ChartDomain

        return ChartDomain(self.signature.recipe, self.signature.chart_offset + len(self.signature.time_features))

    @cached_property
    def vector_inputs(self) -> tuple[Input, ...]:
        """The inputs of a row that supplies its chart features instead of a birth."""
        return (*self.signature.inputs, *(Input(name=name) for name in self.signature.chart_feature_names))

    @cached_property
    def vector_layout(self) -> FeatureLayout:
        return FeatureLayout(self.vector_inputs)


def map_features_to_inputs(signature: Signature) -> NDArray[np.intp]:
    """Return, for each feature, the index of its input in `signature.input_names`."""
    counts = count_features(signature.inputs) + [1] * len(signature.chart_feature_names)
    return np.repeat(np.arange(len(counts)), counts)


class EncodedBatch(NamedTuple):
    batch: Batch
    features: NDArray[np.float64]  # [rows x features]
    births: NDArray[np.float64] | None  # [rows x 4], for a model of births

    def filter_rows(self, mask: NDArray[np.bool_]) -> "EncodedBatch":
        births = None if self.births is None else self.births[mask]
        return EncodedBatch(self.batch.take(mask), self.features[mask], births)


class FeatureReader:
    """Matches a table's columns to an encoder's inputs once, then encodes the table's batches."""

    def __init__(
        self, encoder: Encoder, table: Table, options: ScoringOptions, outliers: OutlierCollector | None = None
    ) -> None:
        self._encoder, self._table = encoder, table
        self.outliers = outliers or OutlierCollector()  # accumulated over the rows read so far
        self._drop_invalid = options.missing == "drop"
        self._birth_reader, self.inputs = _match_table(encoder, table, options)  # `inputs` is keyed by column index
        self.row_errors = self._birth_reader.row_errors if self._birth_reader else RowErrorCollector()
        signature = encoder.signature
        self._chart_columns = list(self.inputs)[len(signature.inputs) :]  # if the table supplies the chart features
        hint, decimal = "" if self._chart_columns else EMPTY_CELL_HINT, encoder.parse_options.get("decimal")
        imputed_names = () if self._drop_invalid else encoder.imputed_names
        self._input_reader = InputReader(self.inputs, self.row_errors, hint, decimal, imputed_names, options.date_order)
        id_columns = (column for column, name in enumerate(table.names) if name.casefold() == "id")
        self._id_column = next(id_columns, None) if signature.recipe else None
        self.ids: list[int | str | None] | None = None if self._id_column is None else []

    @property
    def drop_counts(self) -> Counter[str]:
        return self._table.skipped_counts + self.row_errors.reason_counts

    def collect_ids(self, batch: Batch) -> None:
        """Append the batch's `id` cells to `ids`."""
        if self.ids is not None and self._id_column is not None:
            cells = zip(batch.get_cells(self._id_column), batch.get_texts(self._id_column), strict=True)
            self.ids += [_to_id(cell, text) for cell, text in cells]

    def encode_table(self) -> NDArray[np.float64]:
        """Return the features [rows x features] of the whole table, and collect its `ids`."""
        blocks = []
        for encoded in self.encode_batches(self._table):
            blocks.append(encoded.features)
            self.collect_ids(encoded.batch)
        if len(blocks) == 1:
            return blocks[0]
        return np.concatenate([np.empty((0, len(self._encoder.signature.feature_names))), *blocks])

    def encode_batches(self, batches: Iterable[Batch]) -> Iterator[EncodedBatch]:
        """Yield the encoded batches. Invalid rows are omitted with `missing=drop`, and otherwise raise InvalidInput."""
        row_errors = self.row_errors
        parsed_batches = iter_parsed_batches(batches, self._parse_batch, row_errors, drop_invalid=self._drop_invalid)
        for batch, (births, cells), is_valid in parsed_batches:
            if not is_valid.any():
                continue
            batch = row_errors.drop_invalid_rows(batch)
            encoded = self._encode_batch(batch, None if births is None else births[is_valid], cells)
            self.outliers.add_outliers(batch.row_numbers, self._find_outliers(encoded, cells))
            yield encoded
        if not self._drop_invalid:
            row_errors.raise_if_errors()

    def _parse_batch(self, batch: Batch) -> tuple[NDArray[np.float64] | None, InputCells]:
        """Return the births of all rows [rows x 4], if the table holds births, and the inputs of the valid rows."""
        self._input_reader.set_default_decimals(batch)
        births = self._birth_reader.read_batch(batch, drop=True)[0] if self._birth_reader else None
        if self._chart_columns:
            self._check_chart_domain(batch)
        return births, self._input_reader.read_batch(batch)

    def _check_chart_domain(self, batch: Batch) -> None:
        """Add an error for each row of chart features outside their domain. `InputReader` reports non-numbers."""
        domain, offset = self._encoder.chart_domain, self._encoder.signature.chart_offset
        assert domain is not None
        X = np.pad(batch.parse_matrix(self._chart_columns), ((0, 0), (offset, 0)))
        is_invalid = np.zeros(len(X), bool)
        is_invalid[domain.find_invalid_rows(X)] = True
        for row_index in np.flatnonzero(is_invalid & np.isfinite(X).all(axis=1)).tolist():
            feature, detail, code = domain.describe_violation(X[row_index])
            column = self._chart_columns[feature - offset]
            self.row_errors.add_row(batch, row_index, column, "invalid chart feature", detail, code=code)

    def _encode_batch(self, batch: Batch, births: NDArray[np.float64] | None, cells: InputCells) -> EncodedBatch:
        encoder = self._encoder
        if births is None:
            return EncodedBatch(batch, encoder.vector_layout.assemble_features(cells.numbers, cells.codes), None)
        input_features = encoder.layout.assemble_features(cells.numbers, cells.codes)
        return EncodedBatch(batch, np.hstack([input_features, encoder.compute_chart_features(births)]), births)

    def _find_outliers(self, encoded: EncodedBatch, cells: InputCells) -> Iterator[OutlierSet]:
        batch, features, births = encoded
        reader, ranges = self._input_reader, self._encoder.training_ranges
        if self._birth_reader and births is not None:
            self.outliers.uncertain_time_counts = self._birth_reader.warning_counts
            if ranges is not None:
                yield from find_birth_outliers(ranges, births, partial(self._get_birth_column_name, self._birth_reader))
        if self._encoder.outlier_bounds is not None:
            yield from self._encoder.outlier_bounds.find_outliers(features)
        for column, codes in zip(reader.category_columns, cells.codes, strict=True):
            is_unknown = codes == UNKNOWN_CODE
            if is_unknown.any() and reader.inputs[column].name not in self._encoder.long_tail_names:
                indices, texts = batch.factorize_column(column)
                values = np.array(texts, object)[indices]
                yield collect_column_outliers(reader.inputs[column].name, "new_category", is_unknown, values)

    def _get_birth_column_name(self, reader: "BirthReader", part: BirthPart) -> str:
        for name in (*_BIRTH_PART_FIELDS.get(part, (part,)), "place", "coordinates", "lat_lon", "lon_lat"):
            if name in reader.fields:
                return self._table.names[reader.fields[name]]
        return part


def _to_id(cell: Any, text: str) -> int | str | None:
    """Return a whole number within orjson's 64 bits as an integer, an empty cell as None, and the rest as text."""
    if not text:
        return None
    if type(cell) is float and cell.is_integer() and abs(cell) <= 2**53:
        return int(cell)
    return cell if type(cell) is str or (type(cell) is int and -(2**63) <= cell < 2**64) else text


def _match_table(
    encoder: Encoder, table: Table, options: ScoringOptions
) -> tuple["BirthReader | None", dict[int, Input]]:
    """Return a reader for the table's births, if they are needed, and the input of each other column that is read."""
    signature = encoder.signature
    if signature.time_features:
        message = (
            "model: it was trained with observed_until, so its inputs change from day to day, and a row has no single "
            "feature vector or probability. Use forecast"
        )
        raise InvalidInput(message, code="incompatible_model", field="model")
    if signature.recipe is None:
        columns = match_columns(table, signature, encoder.label_column)
        reject_leading_id(table, columns, signature, encoder.training_ranges)
        return None, dict(zip(columns, signature.inputs, strict=True))
    is_unnamed_array = table.filename is None and not table.header.has_names and not options.latitude_column
    if is_unnamed_array and len(table.names) == len(encoder.vector_inputs):
        return None, dict(enumerate(encoder.vector_inputs))
    birth_reader = None
    names = signature.chart_feature_names
    has_features = table.header.has_names and any(table.find_column(name) is not None for name in (names[0], names[-1]))
    if not has_features or _has_birth_columns(encoder, table, options):  # features from births have the right recipe
        birth_reader = _create_birth_reader(encoder, table, options)
    inputs = signature.inputs if birth_reader else encoder.vector_inputs
    return birth_reader, {table.require_column(spec.name): spec for spec in inputs}


def _has_birth_columns(encoder: Encoder, table: Table, options: ScoringOptions) -> bool:
    """Return whether the columns other than the model's inputs and chart features give a date and a place."""
    from bernoullinet.births.columns.mapping import map_columns

    feature_columns = find_non_birth_columns(table, encoder.signature.input_names)
    mapping = map_columns(table, encoder.merge_birth_options(options, table), set(feature_columns))
    return mapping.has_date and mapping.has_place


def _create_birth_reader(encoder: Encoder, table: Table, options: ScoringOptions) -> "BirthReader":
    from bernoullinet.births.detection import require_births

    options = encoder.merge_birth_options(options, table)
    if not table.header.has_names and not options.latitude_column:
        expected = f"births, or as JSON rows the {len(encoder.signature.chart_feature_names)} features of their charts"
        if names := [spec.name for spec in encoder.signature.inputs]:
            expected += f" after {format_value_list(names)}"
        message = f"expected {expected}, found {len(table.names)} unnamed columns"
        raise InvalidInput(message, code="wrong_column_count", field="features")
    # Columns that training ignored are not birth columns here either, whatever their values.
    ignored_names = (encoder.label_column or "label", *encoder.parse_options.get("ignore", ()))
    ignored_columns = [column for column in map(table.find_column, ignored_names) if column is not None]
    reserved_columns = [] if table.metadata.get("format") == "births" else ignored_columns
    reserved_columns += find_non_birth_columns(table, [spec.name for spec in encoder.signature.inputs])
    date_order = encoder.parse_options.get("date_order")
    return require_births(table, options, encoder.signature.recipe, reserved_columns, date_order)
