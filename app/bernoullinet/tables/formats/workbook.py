"""Reader for Excel workbooks (xlsx)."""

import subprocess
import sys
import zipfile
import zlib
from collections.abc import Iterator
from datetime import date, datetime, time
from functools import partial
from itertools import chain, islice
from typing import Any
from xml.parsers.expat import ExpatError

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from bernoullinet.errors import (
    InvalidInput,
    MalformedInputError,
    Remedy,
    TooLargeError,
    UnsupportedMediaTypeError,
    quote_value,
)
from bernoullinet.settings.reading import ReadOptions
from bernoullinet.tables.cells import DecimalMarkResolver, fold_text, format_cell, is_number
from bernoullinet.tables.formats.size_estimates import estimate_workbook_memory
from bernoullinet.tables.formats.workbook_dates import STYLES_PATH, SerialSheet, load_serial_sheet
from bernoullinet.tables.headers import SAMPLE_ROWS, find_header
from bernoullinet.tables.memory import ObjectBatch, compute_batch_size
from bernoullinet.tables.source import Source
from bernoullinet.tables.table import Batch, Header, Table, format_value_list

MAX_UNCOMPRESSED_BYTES = 2**31  # applies if `Source.max_bytes` is None
MAX_METADATA_BYTES = 2**25  # for each of workbook.xml and styles.xml
# One distant cell, or one long string shared by many cells, makes calamine allocate gigabytes, and a failed allocation
# aborts the process. So a subprocess loads the workbook first, under a memory limit where the OS supports one.
_PROBE_SCRIPT = """
import contextlib, io, sys, python_calamine
with contextlib.suppress(ImportError, ValueError):
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[1]),) * 2)
with contextlib.suppress(python_calamine.CalamineError):
    book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
    for name in book.sheet_names:
        with contextlib.suppress(python_calamine.CalamineError):
            book.get_sheet_by_name(name, load_merged_cells=False)
"""
_READ_ERRORS = (CalamineError, zipfile.BadZipFile, zlib.error, ExpatError, EOFError, OSError, RuntimeError, ValueError)
_TEMPORAL_TYPES = frozenset({date, datetime, time})


def read_workbook(source: Source, options: ReadOptions) -> Table:
    try:
        with source.open() as file, zipfile.ZipFile(file) as archive:
            _check_size(source, archive)
            with source.open() as workbook_file:
                sheet = _select_sheet(CalamineWorkbook.from_filelike(workbook_file), options.sheet)
            serial_sheet = load_serial_sheet(archive, sheet.name)
    except InvalidInput:
        raise
    except _READ_ERRORS as error:
        raise MalformedInputError(f"{quote_value(source.name)} is not a readable xlsx workbook: {error}") from None
    records = list(islice(_iter_records(sheet, serial_sheet), SAMPLE_ROWS))
    header, skip_rows = find_header([list(map(format_cell, record)) for record in records], options.header_row)
    width = sheet.width
    padding = ("",) * (width - len(header.raw_names))
    header = Header(header.raw_names + padding) if header.has_names else Header.make_positional(width)
    decimal_marks = DecimalMarkResolver(options.decimal, chain.from_iterable(records[skip_rows:]))

    def iter_batches() -> Iterator[Batch]:
        numbered_rows = islice(enumerate(_iter_records(sheet, serial_sheet), 1), skip_rows, None)
        nonempty_rows = (item for item in numbered_rows if _has_content(item[1]))
        while block := list(islice(nonempty_rows, compute_batch_size(width))):
            row_numbers = np.array([row for row, _ in block], np.int64)
            yield ObjectBatch(header, row_numbers, decimal_marks, [record for _, record in block])

    metadata = {"format": "xlsx", "sheet": sheet.name, "header_row": skip_rows if header.has_names else 0}
    return Table(header, iter_batches, source.name, metadata, may_have_empty_tail=True)


def _iter_records(sheet: CalamineSheet, serial_sheet: SerialSheet | None = None) -> Iterator[list[Any]]:
    """Yield the rows of `sheet` from row 1. An error cell such as #N/A becomes its text, as in a CSV export."""
    if not sheet.height:
        return
    serial_rows = serial_sheet.sheet.iter_rows() if serial_sheet else iter(())
    records: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True, empty_as_none=True)
    for record in records:
        cell_types = set(map(type, record))
        serial_row = next(serial_rows, ())
        if CellError in cell_types:
            record = [cell.value if isinstance(cell, CellError) else cell for cell in record]
        if serial_sheet and not cell_types.isdisjoint(_TEMPORAL_TYPES):
            pairs = zip(record, serial_row, strict=True)
            record = [
                serial_sheet.correct_cell(cell, serial) if type(cell) in _TEMPORAL_TYPES else cell
                for cell, serial in pairs
            ]
        yield record


def _has_content(record: list[Any]) -> bool:
    return record.count(None) < len(record) and any(map(format_cell, record))


def _has_data(sheet: CalamineSheet) -> bool:
    """Return whether `sheet` looks like data. A cover or notes sheet has only a few rows of text."""
    return sheet.height > 30 or sum(any(map(is_number, record)) for record in _iter_records(sheet)) > 1


def _select_sheet(workbook: CalamineWorkbook, name: str | None) -> CalamineSheet:
    load_sheet = partial(workbook.get_sheet_by_name, load_merged_cells=False)
    worksheets = [entry for entry in workbook.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
    if name is not None:
        for entry in worksheets:
            if fold_text(entry.name) == fold_text(name):
                return load_sheet(entry.name)
        sheet_names = format_value_list(entry.name for entry in worksheets)
        raise InvalidInput(f"sheet: no sheet is named {quote_value(name)}; found {sheet_names}", field="sheet")
    visible_names = [entry.name for entry in worksheets if entry.visible == SheetVisibleEnum.Visible]
    data_sheets = list(islice(filter(_has_data, map(load_sheet, visible_names)), 2))
    sheets = data_sheets or [sheet for sheet in map(load_sheet, visible_names) if sheet.height]
    if not sheets:
        raise InvalidInput("the workbook is empty: expected a header row and data rows", code="no_rows")
    if len(sheets) > 1:
        remedies = [Remedy(f"Read the sheet {quote_value(name)}", {"sheet": name}) for name in visible_names[:20]]
        message = f"several sheets contain data; set `sheet` to one of {format_value_list(visible_names)}"
        raise InvalidInput(message, code="ambiguous_sheet", field="sheet", remedies=remedies)
    return sheets[0]


def _check_size(source: Source, archive: zipfile.ZipFile) -> None:
    sizes = {member.filename: member.file_size for member in archive.infolist()}
    if "xl/workbook.xml" not in sizes:
        raise UnsupportedMediaTypeError(
            f"{quote_value(source.name)} is a zip archive, not an xlsx workbook; save it as xlsx or CSV"
        )
    uncompressed_bytes = sum(member.file_size for member in archive.infolist())
    source.check_uncompressed_size(uncompressed_bytes)
    if max(sizes["xl/workbook.xml"], sizes.get(STYLES_PATH, 0)) > MAX_METADATA_BYTES:
        raise TooLargeError(
            f"{quote_value(source.name)} has over {MAX_METADATA_BYTES:,} bytes of styles or names; save it as CSV"
        )
    if corrupt_member := archive.testzip():  # also verifies the declared sizes
        raise zipfile.BadZipFile(f"archive member {quote_value(corrupt_member)} is corrupt")
    memory_factor = 1 if source.max_bytes else 4  # local use has no limit, so allow sparse sheets
    memory_limit = min(
        memory_factor * estimate_workbook_memory(uncompressed_bytes),
        4 * (source.max_bytes or MAX_UNCOMPRESSED_BYTES) + 2**26,
    )
    with source.open() as file:
        command = [sys.executable, "-P", "-c", _PROBE_SCRIPT, str(memory_limit)]
        probe = subprocess.run(command, input=file.read(), capture_output=True)
    if probe.returncode:
        raise TooLargeError(
            f"{quote_value(source.name)} cannot be loaded within {memory_limit // 2**20:,} MB of memory; "
            "delete stray cells far from the table (Ctrl+End goes to the last), or save it as CSV"
        )
