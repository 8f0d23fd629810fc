"""The entry point for reading a user's file: any table format, AAF or Astro-Databank XML."""

import re
from functools import partial
from importlib import import_module
from os import PathLike
from typing import IO

from bernoullinet.settings.reading import ReadOptions
from bernoullinet.tables.reading import Reader, read_source
from bernoullinet.tables.source import Source
from bernoullinet.tables.table import Table


def read_table(
    file: str | PathLike[str] | IO[bytes],
    options: ReadOptions | None = None,
    *,
    name: str | None = None,
    max_bytes: int | None = None,
) -> Table:
    """Read `file`, a path or a seekable binary file, which is left open.

    `name` identifies the file in error messages. `max_bytes` limits the decompressed size.
    """
    return read_source(Source.from_file(file, name, max_bytes), options or ReadOptions(), _BIRTH_FORMATS)


def _read_export(format: str, source: Source, options: ReadOptions) -> Table:
    """Import the module in `formats` only when a file needs it."""
    read_export: Reader = import_module(f"bernoullinet.births.formats.{format}").read_export
    return read_export(source, options)


_BIRTH_FORMATS: dict[re.Pattern[str], Reader] = {
    re.compile(r"<(\?xml|astrodatabank|!)"): partial(_read_export, "astrodatabank"),
    re.compile(r"(?:.*\n){0,50}?#A93:", re.IGNORECASE): partial(_read_export, "aaf"),
}
