"""Each entry point imports only the large libraries that its work needs, once the kernels are cached."""

import os
import re
import subprocess
import sys

import pytest

from bernoullinet import Store
from support.server import BIN_DIRECTORY, Server, copy_example_model, make_toy_dataset

pytestmark = pytest.mark.long

LARGE_LIBRARIES = {"numpy", "llvmlite", "numba", "scipy", "sklearn", "pandas", "polars", "pyarrow", "onnx", "cupy"}
LARGE_LIBRARIES |= {"pydantic", "fastapi", "uvicorn", "prometheus_client", "dbos", "sqlalchemy", "psycopg", "filelock"}
KERNEL_LIBRARIES = {"numpy", "llvmlite", "pydantic"}
TRACE_IMPORTS = {"PYTHONPROFILEIMPORTTIME": "1"}


def parse_large_imports(log):
    """Match only submodules, because the log also names a package whose import failed."""
    return LARGE_LIBRARIES.intersection(re.findall(r"^import time:.*\| +(\w+)\.", log, re.MULTILINE))


def trace_command(command, directory):
    for _ in range(2):  # the first run may compile
        environment = os.environ | TRACE_IMPORTS | {"BERNOULLINET_DEVICE": "cpu"}
        process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=True)
    return parse_large_imports(process.stderr)


@pytest.fixture
def directory(tmp_path, model):
    """A working directory with the model `toy`, and `rows.csv` for it."""
    Store(copy_example_model(tmp_path / "models")).publish("toy", model)
    data = make_toy_dataset(feature_count=model.dims[0])
    rows = [[*row, label] for row, label in zip(data["features"], data["labels"], strict=True)]
    lines = [",".join(map(str, row)) for row in [[*model.signature.feature_names, "y"], *rows]]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    return tmp_path


def test_package_imports_no_large_library(tmp_path):
    assert trace_command([sys.executable, "-c", "import bernoullinet, bernoullinet.charts"], tmp_path) == set()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--version", set()),
        ("chart --date 1946-01-01 --time 5:00 --latitude 48.86 --longitude 2.34 --zone Europe/Paris", KERNEL_LIBRARIES),
        ("predict rows.csv --model toy", KERNEL_LIBRARIES),
        ("evaluate rows.csv --model toy --label y", KERNEL_LIBRARIES),
        ("train rows.csv --model new --label y --epochs 1 --no-population", KERNEL_LIBRARIES | {"filelock"}),
    ],
)
def test_command_imports_only_what_it_needs(directory, arguments, expected):
    assert trace_command([BIN_DIRECTORY / "bernoullinet", *arguments.split()], directory) == expected


def test_server_is_ready_before_it_imports_the_routes_or_the_job_queue(directory):
    for _ in range(2):  # the first run may compile
        server = Server(directory / "models", train=False)
        server.environment |= TRACE_IMPORTS
        with server:
            startup_log, is_ready, _ = server.log.read_text().partition('"ready"')
    assert is_ready and parse_large_imports(startup_log) == KERNEL_LIBRARIES | {"uvicorn"}
