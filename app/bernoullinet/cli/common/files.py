"""Opens a command's input and output files."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from bernoullinet.cli.common.interrupts import SignalGuard
from bernoullinet.errors import InvalidInput, quote_value

if TYPE_CHECKING:
    from bernoullinet.settings.reading import ReadOptions
    from bernoullinet.tables.table import Table


@contextmanager
def open_input(name: str | Path) -> Iterator[IO[bytes]]:
    """Yield a seekable file. Standard input (-) or a pipe is spooled to disk, because readers make two passes."""
    with ExitStack() as stack:
        file = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):  # not seekable(): on Windows it is true for pipes
            yield file
        else:
            spool_file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, spool_file)
            yield spool_file


@contextmanager
def open_table(name: str, options: "ReadOptions") -> Iterator["Table"]:
    from bernoullinet.births.user_files import read_table

    with open_input(name) as file:
        yield read_table(file, options, name=Path(name).name)


def check_output_path(name: str | None, input_name: str | None, suffixes: Collection[str] = ()) -> None:
    """Reject an output that is the input file, whose data it would lose, or whose format is not CSV or `suffixes`."""
    if name in (None, "-") or (path := Path(str(name))).is_char_device():
        return
    if input_name and path.exists() and Path(input_name).exists() and path.samefile(input_name):
        message = f"--output: {quote_value(name)} is the input file; choose another path"
        raise InvalidInput(message, code="conflicting_settings")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".parquet", ".npy") and suffix not in suffixes:
        choices = ", ".join([".csv", *suffixes])
        raise InvalidInput(f"--output: expected a filename that ends in {choices}, found {path.suffix}")


@contextmanager
def open_output(name: str | Path | None) -> Iterator[IO[bytes]]:
    """Yield standard output, a device or pipe, or a temporary file that is renamed to `name` on success."""
    if name in (None, "-"):
        yield sys.stdout.buffer
        return
    path = Path(str(name))
    if path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
        return
    path = path.resolve()
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with SignalGuard() as signal_guard:
        try:
            with temporary_path.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, temporary_path)
                yield file
            signal_guard.raise_if_signaled()
            temporary_path.replace(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(name)) from None
        finally:
            temporary_path.unlink(missing_ok=True)
