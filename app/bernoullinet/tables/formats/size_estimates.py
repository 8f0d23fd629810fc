"""Estimates a file's row count, cell count and memory use without parsing it."""

import re
import zipfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from typing import IO, BinaryIO

from bernoullinet.tables.formats import NPY_SIGNATURE, PARQUET_SIGNATURE, ZIP_SIGNATURE
from bernoullinet.tables.source import Source, count_byte

STREAMING_MEMORY_BYTES = 2**26  # the current batch, the prefetched one, and their copies
MAX_SHEET_ROWS = 2**20
_NON_STREAMING_PREFIX = re.compile(rb"[\s\x80-\xff]*(<|\[\s*[\[{\]])")  # XML or a JSON array, after any BOM


@dataclass(frozen=True)
class SizeEstimate:
    """Conservative (high) estimates for one file."""

    row_count: int
    cell_count: int
    memory_bytes: int  # the reader's peak memory


def estimate_file_size(file: str | PathLike[str] | IO[bytes]) -> SizeEstimate:
    """Estimate a path or seekable `file`. A corrupt file gets zeros, because reading it fails immediately."""
    with Source.from_file(file, None).open() as stream, suppress(ValueError, OSError, RuntimeError, zipfile.BadZipFile):
        prefix = stream.read(4096)
        stream.seek(0)
        if prefix.startswith(ZIP_SIGNATURE):
            return _estimate_workbook_size(stream)
        if prefix.startswith(PARQUET_SIGNATURE):
            return _estimate_parquet_size(stream)
        if prefix.startswith(NPY_SIGNATURE):
            return _estimate_npy_size(stream)
        return estimate_text_size(stream, in_memory=_NON_STREAMING_PREFIX.match(prefix.replace(b"\0", b"")) is not None)
    return SizeEstimate(0, 0, 0)


def estimate_workbook_memory(uncompressed_bytes: int) -> int:
    """Return the memory limit in bytes for one load of a sheet. A dense sheet needs about 3x the size of its XML."""
    return 2**27 + 12 * uncompressed_bytes


def estimate_text_size(stream: BinaryIO, *, in_memory: bool) -> SizeEstimate:
    """Estimate a text file. `in_memory` is true if it is loaded at once into Python objects, not streamed."""
    tokens = (b"[", b"{", b"<", b",") if in_memory else (b"\n", b"\r")
    counts: Counter[bytes] = Counter()
    size = 0
    while block := stream.read(2**20):
        size += len(block)
        counts.update({token: count_byte(block, token) for token in tokens})
    if not in_memory:
        return SizeEstimate(max(counts.values(), default=0) + 1, size // 2, STREAMING_MEMORY_BYTES)
    row_count = counts.total() - counts[b","]
    cell_count = counts[b","] + row_count
    return SizeEstimate(row_count, cell_count, 3 * size + 64 * row_count + 40 * cell_count)


def _estimate_workbook_size(stream: BinaryIO) -> SizeEstimate:
    with zipfile.ZipFile(stream) as archive:
        uncompressed_bytes = sum(member.file_size for member in archive.infolist())
    cell_count = uncompressed_bytes // len("<c><v>1</v></c>")
    return SizeEstimate(min(cell_count, MAX_SHEET_ROWS), cell_count, estimate_workbook_memory(uncompressed_bytes))


def _estimate_parquet_size(stream: BinaryIO) -> SizeEstimate:
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(stream)
    row_groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    row_count = sum(abs(group.num_rows) for group in row_groups)
    max_group_bytes = max((group.total_byte_size for group in row_groups), default=0)
    memory_bytes = STREAMING_MEMORY_BYTES + min(max_group_bytes, 2**22 * metadata.num_columns)
    return SizeEstimate(row_count, row_count * metadata.num_columns, memory_bytes)


def _estimate_npy_size(stream: BinaryIO) -> SizeEstimate:
    from bernoullinet.tables.formats.binary import read_npy_header

    shape, _, dtype = read_npy_header(Source(stream, "file"), stream)
    row_count = abs(shape[0]) if shape else 0
    width = len(dtype.names) if dtype.names else abs(shape[-1]) if len(shape) > 1 else 1
    return SizeEstimate(row_count, row_count * width, STREAMING_MEMORY_BYTES)
