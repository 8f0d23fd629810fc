"""The `bernoullinet` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

from bernoullinet import settings
from bernoullinet.cli.common.interrupts import SignalGuard
from bernoullinet.errors import BernoulliError
from bernoullinet.version import __version__

COMMANDS = {
    "train": ("train", "Train a model on a file, and save it."),
    "predict": ("predict", "Write a file's rows again, each with its probability and label."),
    "forecast": ("forecast", "Write each birth's probability of an event in each period of a date range."),
    "evaluate": ("evaluate", "Score a saved model on newly labelled rows, or compare two versions."),
    "study": ("study", "Test one group of births against chance."),
    "models": ("models", "List the saved models, or show one."),
    "jobs": ("jobs", "List the jobs of a store, or delete one."),
    "chart": ("chart", "Compute birth charts, or a table of their features."),
    "export": ("export", "Write a saved version as ONNX, or as its own model file."),
    "import": ("import_", "Add a model file to the store as a new version."),
    "copy": ("copy", "Copy a store, with its key and its jobs, between a directory and PostgreSQL."),
    "key": ("key", "Show the access key that the servers on a store share."),
    "serve": ("serve", "Start the HTTP service."),
    "worker": ("worker", "Run training jobs for the servers that share a store."),
}
SERVICE_COMMANDS = ("serve", "worker")  # these handle signals themselves


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 1 for an error, 2 for a usage error, 130 for Ctrl-C."""
    if argv is None:
        _reduce_process_overhead()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # reports quote user text that the locale may not encode
    try:
        args = _parse_arguments(sys.argv[1:] if argv is None else list(argv))
        _limit_threads(getattr(args, "threads", None))
        with nullcontext() if args.command in SERVICE_COMMANDS else SignalGuard() as args.signal_guard:
            args.run(args)
        sys.stdout.flush()
        return 0
    except KeyboardInterrupt:
        print("bernoullinet: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except BernoulliError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        message = "out of memory"
    print(f"bernoullinet: error: {message}", file=sys.stderr)
    return 1


def _reduce_process_overhead() -> None:
    """Tune a process that runs only the command. These overheads are a third of a short command's run time."""
    gc.set_threshold(200_000)  # more objects than the imports allocate, since they leave little garbage
    atexit.register(gc.freeze)  # skips the garbage collection at exit
    sys.meta_path.insert(0, _PandasImportBlocker())
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # finding them reads every installed package's metadata
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # idle threads spin for 2^20 cycles, instead of 2^28
    settings.read_docstrings = not {"serve", "-h", "--help"}.isdisjoint(sys.argv)


class _PandasImportBlocker:
    """Blocks the import of pandas. Arrow imports it whenever it is installed, and no command uses it."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("pandas is disabled in the bernoullinet command", name=name)


def _limit_threads(thread_count: object) -> None:
    """Set thread limits before BLAS and Arrow load: they count the host's cores and ignore a container's quota."""
    if thread_count is not None:
        os.environ["BERNOULLINET_THREADS"] = str(thread_count)
    from bernoullinet.jit.thread_pool import THREAD_COUNT

    os.environ.setdefault("OMP_NUM_THREADS", str(THREAD_COUNT))


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Parse `argv`, importing only the selected command's module to keep start-up fast."""
    parser = argparse.ArgumentParser(prog="bernoullinet", description="Train and serve a small yes/no neural network.")
    parser.add_argument("--version", action="version", version=f"bernoullinet {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    selected_names = COMMANDS.keys() & argv[:1]
    for name in selected_names or COMMANDS:
        module_name, summary = COMMANDS[name]
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if selected_names:
            module = import_module(f"{__name__}.{module_name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(argv or ["--help"])
