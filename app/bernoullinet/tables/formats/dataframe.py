"""Wraps a pandas DataFrame as a table. Columns are converted lazily, and numeric ones in bulk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bernoullinet.tables.cells import UNPARSABLE, DecimalMarkResolver, format_cell
from bernoullinet.tables.memory import build_header, iter_row_slices, parse_object_column, to_list_unless_numeric
from bernoullinet.tables.table import Batch, Table, Values

Frame = Any  # pandas is not a dependency


def is_frame(data: object) -> bool:
    return hasattr(data, "iloc") and getattr(data, "ndim", 0) == 2


def wrap_frame(frame: Frame, names: Sequence[str] | None, decimal: str | None) -> Table:
    """Wrap `frame` as a table. `names` defaults to the frame's column labels, if any of them is a string."""
    frame_names = frame.columns.tolist()
    if names is None and any(isinstance(name, str) for name in frame_names):
        names = list(map(str, frame_names))
    header = build_header(names, len(frame_names))
    dtypes = frame.dtypes.tolist()
    decimal_marks = DecimalMarkResolver(decimal)

    def iter_batches() -> Iterator[Batch]:
        for span, row_numbers in iter_row_slices(*frame.shape):
            block = frame if len(row_numbers) == len(frame) else frame.iloc[span]
            yield FrameBatch(header, row_numbers, decimal_marks, block, dtypes)

    return Table(header, iter_batches)


def extract_values(column: Any) -> NDArray[Any]:
    """Return `column` as a numeric array, or else as an object array with pandas' missing values as None."""
    if isinstance(dtype := getattr(column, "dtype", None), np.dtype) and dtype.kind in "biuf":
        return np.asarray(column)
    if hasattr(column, "iloc"):
        column = column.astype(object).where(column.notna(), None)
    elif isinstance(dtype, np.dtype) and dtype.kind in "mM":
        column = column.astype(f"{dtype.kind}8[us]")  # NumPy converts nanoseconds to integers
    return np.asarray(column, object)


@dataclass(eq=False, repr=False)
class FrameBatch(Batch):
    frame: Frame
    dtypes: Sequence[Any]

    def get_cells(self, column: int) -> Sequence[Any]:
        return extract_values(self.frame.iloc[:, column]).tolist()

    def get_values(self, column: int) -> Values:
        return to_list_unless_numeric(extract_values(self.frame.iloc[:, column]))

    def parse_column(self, column: int) -> NDArray[np.float64]:
        cells = self.frame.iloc[:, column]
        if self._is_numeric(column):
            return _to_floats(cells)
        if self.dtypes[column].kind in "mM":
            return np.where(cells.isna(), np.nan, UNPARSABLE)
        if self._is_text(column):
            return self.parse_text_column(column)
        return parse_object_column(self, column)

    def parse_matrix(self, columns: Sequence[int]) -> NDArray[np.float64]:
        numeric_indices = [index for index, column in enumerate(columns) if self._is_numeric(column)]
        numbers = _to_floats(self.frame.take([columns[index] for index in numeric_indices], axis=1))
        if len(numeric_indices) == len(columns):
            return numbers
        values = np.empty((len(self), len(columns)), order="F")
        values[:, numeric_indices] = numbers
        for index, column in enumerate(columns):
            if not self._is_numeric(column):
                values[:, index] = self.parse_column(column)
        return values

    def factorize_column(self, column: int) -> tuple[NDArray[np.intp], list[str]]:
        if self.dtypes[column].type in (np.object_, list, dict):  # pandas equates 1 with True, and rejects lists
            return super().factorize_column(column)
        codes, uniques = self.frame.iloc[:, column].factorize()
        texts = list(map(format_cell, uniques.tolist()))
        if (is_missing := codes < 0).any():
            codes[is_missing] = len(texts)
            texts.append("")
        return codes, texts

    def _take(self, mask: NDArray[np.bool_]) -> Self:
        return replace(self, row_numbers=self.row_numbers[mask], frame=self.frame.iloc[mask])

    def _is_numeric(self, column: int) -> bool:
        return self.dtypes[column].kind in "biuf"

    def _is_text(self, column: int) -> bool:
        dtype = self.dtypes[column]
        return (dtype.categories.dtype if dtype.name == "category" else dtype).type is str


def _to_floats(frame: Frame) -> NDArray[np.float64]:
    return frame.to_numpy(np.float64, copy=True, na_value=np.nan)
