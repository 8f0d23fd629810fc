import os
import subprocess
import sys

from bernoullinet.jit.compiler import COMPILATION_NOTICE

KERNEL_SOURCE = """
from bernoullinet.jit.compiler import jit_kernel
from toy.helper import double_value

@jit_kernel
def compute_value():
    return double_value()
"""
HELPER_SOURCE = """
from bernoullinet.jit.compiler import jit_helper
from toy import constants

@jit_helper
def double_value():
    return 2 * constants.VALUE
"""
PROGRAM = "import sys; from toy.top import compute_value; print(compute_value(), int('numba' not in sys.modules))"


def test_cache_is_invalidated_when_a_transitive_import_changes(tmp_path):
    (tmp_path / "toy").mkdir()
    for name, text in {"__init__": "", "top": KERNEL_SOURCE, "helper": HELPER_SOURCE}.items():
        (tmp_path / "toy" / f"{name}.py").write_text(text)

    def run_and_count_cache_hits(value):
        (tmp_path / "toy/constants.py").write_text(f"VALUE = {value}")
        return subprocess.check_output([sys.executable, "-B", "-c", PROGRAM], cwd=tmp_path, text=True).split()

    assert [run_and_count_cache_hits(value) for value in (1, 1, 5)] == [["2", "0"], ["2", "1"], ["10", "0"]]


def test_kernel_runs_with_unwritable_cache_directory(tmp_path):
    (tmp_path / "toy.py").write_text(
        "from bernoullinet.jit.compiler import jit_kernel\n@jit_kernel\ndef get_one():\n    return 1\n"
    )
    unwritable_path = str(tmp_path / "toy.py" / "beneath-a-file")
    command = [sys.executable, "-B", "-c", "import toy; print(toy.get_one())"]
    environment = os.environ | {"NUMBA_CACHE_DIR": unwritable_path}
    assert subprocess.check_output(command, cwd=tmp_path, env=environment) == b"1\n"


def test_compilation_notice_is_printed_once_and_only_to_a_terminal(tmp_path):
    source = "from bernoullinet.jit.compiler import jit_kernel\n@jit_kernel\ndef identity(x):\n    return x\n"
    (tmp_path / "toy.py").write_text(source)

    def count_notices(calls, on_terminal):
        reader, writer = os.openpty() if on_terminal else os.pipe()
        program = f"import sys; from toy import identity; {calls}; print('done', file=sys.stderr)"
        subprocess.run([sys.executable, "-B", "-c", program], cwd=tmp_path, stderr=writer, check=True)
        with os.fdopen(reader, "rb") as stderr_file, os.fdopen(writer, "wb"):
            lines = iter(lambda: stderr_file.readline().strip().removesuffix(b"done"), b"")
            return b"".join(lines).decode().count(COMPILATION_NOTICE)

    assert count_notices("identity(1); identity(1.5)", on_terminal=True) == 1
    assert count_notices("identity(1); identity(1.5)", on_terminal=True) == 0
    assert count_notices("identity(True)", on_terminal=False) == 0
