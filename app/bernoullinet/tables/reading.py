"""Detects a file's format from its content, not its name, and calls the matching reader."""

import re
from collections.abc import Callable, Mapping
from functools import partial

from bernoullinet.errors import UnsupportedMediaTypeError, quote_value
from bernoullinet.settings.reading import ReadOptions
from bernoullinet.tables.formats import NPY_SIGNATURE, PARQUET_SIGNATURE, ZIP_SIGNATURE
from bernoullinet.tables.source import Source
from bernoullinet.tables.table import Table

_UNSUPPORTED_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an xls or password-protected workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"\x89PNG": "an image",
    b"%PDF-": "a PDF document",
}
_LEADING_COMMENT = r"(?:(?:#|//|```).*\n)?"  # invalid JSON, but the JSON reader gives the clearer error
_JSON = re.compile(_LEADING_COMMENT + r"\[\s*[\[{\]]")
_JSON_LINES = re.compile(_LEADING_COMMENT + r"""(?:\{\s*["'}]|\[\s*(?:[-\d"]|true|false|null))""")

Reader = Callable[[Source, ReadOptions], Table]


def read_source(source: Source, options: ReadOptions, text_formats: Mapping[re.Pattern[str], Reader]) -> Table:
    """Read CSV, TSV, xlsx, Parquet, JSON Lines, JSON, .npy, or a format whose prefix matches a `text_formats` key."""
    table = _read_by_signature(source, options, text_formats)
    if options.header_row is None and table.metadata.get("header_row"):
        headerless_options = options.model_copy(update={"header_row": 0})
        table.read_headerless = partial(_read_by_signature, source, headerless_options, text_formats)
    return table


def _read_by_signature(source: Source, options: ReadOptions, text_formats: Mapping[re.Pattern[str], Reader]) -> Table:
    with source.open() as stream:
        prefix = stream.read(8)
    if prefix.startswith(ZIP_SIGNATURE):
        from bernoullinet.tables.formats.workbook import read_workbook

        return read_workbook(source, options)
    if prefix.startswith((PARQUET_SIGNATURE, NPY_SIGNATURE)):
        from bernoullinet.tables.formats.binary import read_npy, read_parquet

        return (read_parquet if prefix.startswith(PARQUET_SIGNATURE) else read_npy)(source, options)
    for magic, description in _UNSUPPORTED_FORMATS.items():
        if prefix.startswith(magic):
            raise UnsupportedMediaTypeError(
                f"{quote_value(source.name)} is {description}; expected CSV, xlsx, Parquet, JSON Lines or .npy"
            )
    return _read_text(source, options, text_formats)


def _read_text(source: Source, options: ReadOptions, text_formats: Mapping[re.Pattern[str], Reader]) -> Table:
    with source.open_text(options.encoding) as stream:
        prefix = stream.read(4096).lstrip("\ufeff \t\n")
    for pattern, read in text_formats.items():
        if pattern.match(prefix):
            return read(source, options)
    if _JSON.match(prefix):
        from bernoullinet.tables.formats.jsonlines import read_json

        return read_json(source, options)
    if _JSON_LINES.match(prefix):
        from bernoullinet.tables.formats.jsonlines import read_json_lines

        return read_json_lines(source, options)
    from bernoullinet.tables.formats.delimited import read_delimited

    return read_delimited(source, options)
