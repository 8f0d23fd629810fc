"""A table's input file, which readers can reopen for each pass."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import IO, Any, BinaryIO, TextIO

import numpy as np

from bernoullinet.errors import InvalidInput, MalformedInputError, Remedy, TooLargeError, quote_value

MAX_LINE_LENGTH = 2**24
MAX_EMPTY_ROWS = 2**20  # in addition to one per non-empty row; a spreadsheet may export its whole grid


@dataclass(frozen=True)
class Source:
    file: Path | IO[bytes]
    name: str
    max_bytes: int | None = None  # limit on the uncompressed size

    @staticmethod
    def from_file(file: str | PathLike[str] | IO[bytes], name: str | None, max_bytes: int | None = None) -> "Source":
        if isinstance(file, str | PathLike):
            return Source(Path(file), name or Path(file).name, max_bytes)
        return Source(file, name or "file", max_bytes)

    def open(self) -> BinaryIO:
        """Open an independent stream at offset 0. Closing it leaves the caller's file open."""
        return self.file.open("rb") if isinstance(self.file, Path) else io.BufferedReader(_FileView(self.file))

    @contextmanager
    def open_text(self, encoding: str | None) -> Iterator[TextIO]:
        """Open as text. Undecodable bytes become surrogates, so that `encode_utf8` can report their row."""
        with self.open() as file:
            try:
                stream = io.TextIOWrapper(file, encoding or "utf-8-sig", errors="surrogateescape")
            except (LookupError, ValueError):
                message = f"encoding: expected a known text encoding, found {quote_value(encoding)}"
                raise InvalidInput(message, code="unknown_encoding", field="encoding") from None
            try:
                yield stream
            except UnicodeError:
                raise build_encoding_error(encoding, None) from None

    def check_uncompressed_size(self, size: int) -> None:
        if self.max_bytes is not None and size > self.max_bytes:
            raise TooLargeError(
                f"the uncompressed size of {quote_value(self.name)} exceeds the limit of {self.max_bytes:,} bytes"
            )


def check_empty_rows(row_count: int, nonempty_count: int) -> None:
    if row_count - nonempty_count > MAX_EMPTY_ROWS + nonempty_count:
        raise InvalidInput(
            f"too many empty rows: {row_count - nonempty_count:,} of the first {row_count:,}", code="malformed_input"
        )


def build_encoding_error(encoding: str | None, row: int | None, suggestion: str = "cp1252") -> MalformedInputError:
    prefix = f"row {row}: " if row else ""
    message = (
        f"{prefix}the file is not {quote_value(encoding) if encoding else 'UTF-8'} text; save it as UTF-8, or set "
        "`encoding` (Excel's plain CSV is often cp1252, and its Unicode text is utf-16)"
    )
    remedies = [] if encoding == suggestion else [Remedy(f"Read it as {suggestion}", {"encoding": suggestion})]
    return MalformedInputError(message, code="unknown_encoding", field="encoding", row=row, remedies=remedies)


def encode_utf8(text: str, encoding: str | None, first_row: int) -> bytes:
    """Encode `text` from `Source.open_text` as UTF-8. Raise MalformedInputError if it had undecodable bytes."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        row = first_row + text.count("\n", 0, error.start)
        raise build_encoding_error(encoding, row, "utf-16" if "\0" in text[:8] else "cp1252") from None


def count_byte(data: bytes, byte: bytes) -> int:
    """Return `data.count(byte)`, several times faster."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))


def read_line(stream: TextIO) -> str:
    line = stream.readline(MAX_LINE_LENGTH)
    if len(line) == MAX_LINE_LENGTH:
        raise TooLargeError(f"a line of the file is longer than the limit of {MAX_LINE_LENGTH:,} characters")
    return line


class _FileView(io.RawIOBase):
    """A read-only view of a shared file, with its own position."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(self._position)
        self._file.seek(offset, whence)
        self._position = self._file.tell()
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._position)
        size: int = self._file.readinto(buffer)  # type: ignore[attr-defined]
        self._position += size
        return size
