"""Reader for CSV and TSV. Rows are numbered as in a spreadsheet, so the header is usually row 1."""

import codecs
import csv
import io
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice
from statistics import mode
from typing import NamedTuple, TextIO

import numpy as np

from bernoullinet.errors import InvalidInput, MalformedInputError, UnsupportedMediaTypeError, quote_value
from bernoullinet.settings.reading import ReadOptions
from bernoullinet.tables.arrow import ArrowBatch, pa
from bernoullinet.tables.cells import DecimalMarkResolver, is_number
from bernoullinet.tables.csv_text import Dialect
from bernoullinet.tables.formats.scanned import MAX_BLOCK_SCALE, CsvBatch, scan_csv_cells
from bernoullinet.tables.headers import SAMPLE_ROWS, find_header
from bernoullinet.tables.memory import compute_batch_scale
from bernoullinet.tables.source import Source, check_empty_rows, count_byte, encode_utf8, read_line
from bernoullinet.tables.table import MAX_COLUMNS, Batch, Header, MalformedRow, Table

BLOCK_CHARACTERS = 2**21
SAMPLE_CHARACTERS = 2**16
MAX_MALFORMED_CELLS = 2**22  # per block; bounds the memory used to pad short rows to the full width
SEPARATORS = "\t;|,"  # in tie-break order: an earlier one is less likely to occur inside a cell


def read_delimited(source: Source, options: ReadOptions) -> Table:
    with source.open_text(options.encoding) as stream:
        sample = _read_sample(stream, options.header_row or 0)
    encode_utf8(sample, options.encoding, 1)
    if "\0" in sample[:8]:
        raise UnsupportedMediaTypeError(
            f"{quote_value(source.name)} contains NUL bytes; if it is text, set `encoding` (e.g. utf-16-le)"
        )
    parse_sample = cache(partial(_parse_sample, sample))
    separator = options.separator or _detect_separator(sample, parse_sample)
    records = parse_sample(separator)
    header, skip_rows = find_header(records, options.header_row)
    data_records = [record for record in records[skip_rows:] if any(record)]
    field_count = mode(map(len, data_records)) if data_records else 0
    decimal_marks = DecimalMarkResolver(options.decimal, chain(*data_records), assume_point=separator != ";")
    has_empty_tail = field_count > len(header.raw_names)
    field_count = max(field_count, len(header.raw_names))
    reader = _CsvReader(source, options.encoding, separator, header, skip_rows, field_count, decimal_marks)
    metadata = {"format": "csv", "separator": separator, "header_row": skip_rows if header.has_names else 0}
    get_dialect = partial(reader.get_dialect, _build_preamble(source, options.encoding, sample, separator))
    return Table(header, reader.iter_batches, source.name, metadata, get_dialect, may_have_empty_tail=has_empty_tail)


def _build_preamble(source: Source, encoding: str | None, sample: str, separator: str) -> str:
    """Return the output's BOM and `sep=` line, if any. Output is UTF-8, which a spreadsheet detects only by a BOM."""
    with source.open() as file:
        needs_bom = file.read(3) == codecs.BOM_UTF8
    needs_bom |= not codecs.lookup(encoding or "utf-8").name.startswith(("utf-8", "ascii"))
    separator_line = f"sep={separator}\n"
    return ("\ufeff" if needs_bom else "") + (separator_line if sample.startswith(separator_line) else "")


def _read_sample(stream: TextIO, header_row: int) -> str:
    lines: list[str] = []
    size = 0
    while len(lines) < SAMPLE_ROWS and (size < SAMPLE_CHARACTERS or (len(lines) < header_row + 12 and size < 2**22)):
        lines.append(read_line(stream))
        size += len(lines[-1])
    return "".join(lines).removeprefix("\ufeff")


def _parse_csv(lines: Iterator[str] | list[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _parse_sample(sample: str, separator: str) -> list[list[str]]:
    records = []
    with suppress(csv.Error):  # raised again, with its row number, when the data is read
        for record in _parse_csv(io.StringIO(sample), separator):
            records.append(list(map(str.strip, record[: MAX_COLUMNS + 1])))
    return records


def _detect_separator(sample: str, parse_sample: Callable[[str], list[list[str]]]) -> str:
    """Return the separator that splits the most rows of `sample` into the same number of cells."""

    def score_separator(separator: str) -> int:
        if separator not in sample:
            return 0
        records = [record for record in parse_sample(separator) if len(record) > 1]
        if separator == "," and _is_one_column_with_decimal_commas(sample, records):
            return 0
        return max(Counter(map(len, records)).values(), default=0)

    return max(SEPARATORS, key=score_separator)


def _is_one_column_with_decimal_commas(sample: str, records: list[list[str]]) -> bool:
    return "," not in sample.partition("\n")[0] and all(
        len(record) == 2 and is_number(",".join(record)) for record in records
    )


class _ParsedBlock(NamedTuple):
    batch: Batch
    next_row: int
    end_position: int  # of the text stream


@dataclass
class _CsvReader:
    """Parses a block with a kernel if each line is one well-formed row, and otherwise with the csv module."""

    source: Source
    encoding: str | None
    separator: str
    header: Header
    skip_rows: int  # rows before the data
    field_count: int  # fields in a typical line, including trailing empty ones without a header
    decimal_marks: DecimalMarkResolver
    first_block: _ParsedBlock | None = None  # cached, because several checks sample the first rows

    def get_dialect(self, preamble: str) -> Dialect:
        """Return the output dialect. A semicolon and a decimal comma imply each other if the file has only one."""
        decimal = self.decimal_marks.get_file_mark() or ("," if self.separator == ";" else ".")
        if self.field_count > 1 or "sep=" in preamble:
            return Dialect(self.separator, decimal, preamble)
        return Dialect(";" if decimal == "," else ",", decimal, preamble)

    def iter_batches(self) -> Iterator[Batch]:
        if self.first_block:
            yield copy(self.first_block.batch)
        block_size = BLOCK_CHARACTERS * compute_batch_scale(self.field_count, MAX_BLOCK_SCALE)
        with self.source.open_text(self.encoding) as stream:
            row, nonempty_count = self._skip_known_rows(stream)
            while block := stream.read(block_size) + read_line(stream):
                block += "" if block.endswith("\n") else "\n"
                data = encode_utf8(block, self.encoding, row)
                batch, row_count = self._parse_with_kernel(data, row) or self._parse_with_csv(block, stream, row)
                row += row_count
                nonempty_count += len(batch)
                check_empty_rows(row - 1, nonempty_count)
                self.first_block = self.first_block or _ParsedBlock(batch, row, stream.tell())
                yield batch

    def _skip_known_rows(self, stream: TextIO) -> tuple[int, int]:
        """Skip the header, and any cached block. Return the next row's number and the count of data rows skipped."""
        if self.first_block:
            stream.seek(self.first_block.end_position)
            return self.first_block.next_row, len(self.first_block.batch)
        if stream.read(1) != "\ufeff":
            stream.seek(0)
        for _ in islice(self._iter_records("", stream, 1), self.skip_rows):
            pass
        return self.skip_rows + 1, 0

    def _parse_with_kernel(self, data: bytes, first_row: int) -> tuple[Batch, int] | None:
        line_count = count_byte(data, b"\n")
        cells = scan_csv_cells(data, line_count, self.field_count, self.separator)
        if cells is None or np.diff(cells.spans[:, len(self.header.raw_names) :]).any():  # a cell without a header
            return None
        return CsvBatch(self.header, first_row + cells.lines, self.decimal_marks, {}, cells=cells), line_count

    def _parse_with_csv(self, block: str, stream: TextIO, first_row: int) -> tuple[Batch, int]:
        width = len(self.header.raw_names)
        row_numbers: list[int] = []
        records = []
        malformed_rows = {}
        blank_record = [""] * width
        row_number = first_row - 1
        for row_number, record in enumerate(self._iter_records(block, stream, first_row), first_row):
            if "".join(record).strip():
                if not width <= len(record) <= self.field_count or "".join(record[width:]).strip():
                    malformed_rows[row_number] = self._describe_malformed_row(len(record))
                    record = blank_record
                row_numbers.append(row_number)
                records.append(record)
                if len(malformed_rows) * width > MAX_MALFORMED_CELLS:
                    row = min(malformed_rows)
                    raise InvalidInput(f"row {row}: {malformed_rows[row].detail}", code="wrong_column_count", row=row)
        columns = [pa.array([record[i] or None for record in records], pa.string()) for i in range(width)]
        batch = ArrowBatch(self.header, np.array(row_numbers, np.int64), self.decimal_marks, columns)
        batch.malformed_rows = malformed_rows
        return batch, row_number + 1 - first_row

    def _iter_records(self, block: str, stream: TextIO, row: int) -> Iterator[list[str]]:
        """Yield the records in `block`, completing the last from `stream`. If `block` is empty, read `stream`."""
        record_lines: list[str] = []

        def iter_lines() -> Iterator[str]:
            block_stream = io.StringIO(block)
            while line := block_stream.readline() or read_line(stream):
                record_lines.append(line)
                yield line
            record_lines.append("")

        reader = _parse_csv(iter_lines(), self.separator)
        remaining_lines = block.count("\n") if block else math.inf
        try:
            while remaining_lines > 0 and (record := next(reader, None)) is not None:
                if len(record_lines) > 1:
                    encode_utf8("".join(record_lines), self.encoding, row)
                    next(_parse_csv(record_lines, self.separator, strict=True))
                remaining_lines -= len(record_lines)
                record_lines.clear()
                yield record
                row += 1
        except csv.Error:
            raise MalformedInputError(
                f"row {row}: a quoted cell has no closing quote at its end, "
                f"or a cell is longer than {csv.field_size_limit():,} characters",
                row=row,
            ) from None

    def _describe_malformed_row(self, actual_count: int) -> MalformedRow:
        width = len(self.header.raw_names)
        reference = f"row {self.skip_rows}" if self.header.has_names else "the other rows"
        if actual_count > width:
            hint = f"a cell that contains {quote_value(self.separator)} must be quoted"
        else:
            hint = "check `separator` and `header_row`"
        return MalformedRow(f"expected {width} cells, as in {reference}, found {actual_count} ({hint})")
