"""Detects the header row among the first rows of a worksheet or CSV file."""

from collections.abc import Sequence
from itertools import pairwise, takewhile
from statistics import median_high, mode

from bernoullinet.errors import InvalidInput, Remedy
from bernoullinet.tables.cells import MISSING_TOKENS, fold_text, is_number
from bernoullinet.tables.table import Header

SAMPLE_ROWS = 250

Record = Sequence[str]  # trimmed cells


def measure_width(record: Record) -> int:
    """Return the length of `record` without its trailing empty cells."""
    return next((i + 1 for i in reversed(range(len(record))) if record[i]), 0)


def find_header(records: Sequence[Record], header_row: int | None) -> tuple[Header, int]:
    """Return the header and the number of `records` that precede the data."""
    cell_counts = {i: count for i, record in enumerate(records) if (count := len(record) - record.count(""))}
    if not cell_counts:
        raise InvalidInput("the file is empty: expected a header row and data rows", code="no_rows")
    if header_row == 0:
        return _build_positional_header(records), 0
    if header_row is not None:
        if header_row - 1 not in cell_counts:
            raise InvalidInput(f"header_row: row {header_row} is empty", field="header_row", row=header_row)
        header_index = header_row - 1
    else:
        header_index = _find_first_full_row(records, cell_counts)
        if _is_data_row(records[header_index], records[header_index + 1 :]):
            first_index = min(cell_counts)
            if not _is_data_row(records[first_index], records[first_index + 1 :]):
                row, first_row = header_index + 1, first_index + 1
                detail = f"expected column names, found numbers; set `header_row` if row {first_row} is the header"
                remedies = [Remedy(f"Take the names from row {first_row}", {"header_row": first_row})]
                raise InvalidInput(
                    f"row {row}: {detail}", code="missing_header", field="header_row", row=row, remedies=remedies
                )
            return _build_positional_header(records), first_index
    width = max(map(measure_width, records[header_index:]))
    return Header.from_names(records[header_index][:width]), header_index + 1


def _build_positional_header(records: Sequence[Record]) -> Header:
    """Return a positional header as wide as most rows. The first row may have an empty last or an extra cell."""
    nonempty_records = [record for record in records if any(record)]
    modal_length = mode(map(len, nonempty_records))
    width = max(measure_width(record) for record in nonempty_records if len(record) == modal_length)
    return Header.make_positional(width)


def _find_first_full_row(records: Sequence[Record], cell_counts: dict[int, int]) -> int:
    """Return the header's index, skipping titles, metadata and group labels, which have fewer non-empty cells."""
    median_count = median_high(list(cell_counts.values())[len(cell_counts) // 2 :])
    indices = list(cell_counts)
    first = next(k for k, i in enumerate(indices) if 2 * cell_counts[i] > median_count)
    header_index = indices[first]
    # In a narrow table, metadata such as "Author, Kim" fills a row, so look for a header after an empty row.
    for row, next_row in pairwise(takewhile(lambda i: i < header_index + 12, indices[first:])):
        if not _is_header_like(records[row]):
            break
        if row - 1 not in cell_counts and cell_counts[row] >= median_count and any(map(is_number, records[next_row])):
            return row
    for next_row in indices[first + 1 : first + 10]:
        header_cell_count = cell_counts[header_index] + _has_unnamed_index(records[header_index])
        if cell_counts[next_row] > header_cell_count and _is_header_like(records[next_row]):
            header_index = next_row
        elif cell_counts[next_row] >= median_count:
            break
    return header_index


def _has_unnamed_index(record: Record) -> bool:
    """Return whether only the first cell is empty, as pandas and R write the index column's header."""
    return not record[0] and all(record[1 : measure_width(record)])


def _is_header_like(record: Record) -> bool:
    texts = list(filter(None, record))
    return len(set(texts)) == len(texts) and not any(map(is_number, record))


def _is_data_row(record: Record, later_records: Sequence[Record]) -> bool:
    """Return whether `record` has numbers, and otherwise only missing-value tokens or values that recur below it."""
    texts = {column: text for column, text in enumerate(record) if text}
    numbers = [text for text in texts.values() if is_number(text)]
    if not numbers or (len(numbers) > 2 and numbers == [str(i) for i in range(len(numbers))]):  # pandas' defaults
        return False
    other_records = [row for row in later_records if row != record]  # concatenated files repeat their header
    return all(
        is_number(text)
        or fold_text(text) in MISSING_TOKENS
        or any(text in row[index : index + 1] for row in other_records)
        for index, text in texts.items()
    )
