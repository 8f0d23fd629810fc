"""A stale or corrupt entry in the kernel cache is recompiled, never executed."""

import importlib.util
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from bernoullinet.jit import codegen, machine_code


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    """Return a function that imports a kernel returning `value`, and returns its result and whether it was cached."""
    path = tmp_path / "cached_kernel.py"
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(codegen, "compile_function", compile_function := Mock(wraps=codegen.compile_function))

    def import_and_run(value):
        source = f"from bernoullinet.jit.compiler import jit_kernel\n@jit_kernel\ndef get_value():\n return {value}\n"
        path.write_text(source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, path.stem, module)
        machine_code._hash_sources.cache_clear()
        compile_function.reset_mock()
        spec.loader.exec_module(module)
        return module.get_value(), not compile_function.called

    return import_and_run


def test_failed_write_does_not_revive_a_stale_kernel(run_kernel, monkeypatch):
    assert run_kernel(1) == (1, False)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", Mock(side_effect=OSError(28, "No space left on device")))
        assert run_kernel(1000) == (1000, False)
    assert [run_kernel(1000), run_kernel(1000)] == [(1000, False), (1000, True)]


@pytest.mark.parametrize("length", [0, 200, None])
def test_corrupt_or_truncated_cache_file_is_replaced(run_kernel, tmp_path, length):
    value = 0x1122334455667788
    assert run_kernel(value) == (value, False)
    (path,) = tmp_path.glob("*.kernel")
    path.write_bytes(path.read_bytes().replace(value.to_bytes(8, "little"), bytes(8))[:length])
    assert [run_kernel(value), run_kernel(value)] == [(value, False), (value, True)]


@pytest.mark.parametrize("changed_function", ["_describe_target", "_hash_compiler"])
def test_kernel_for_another_cpu_or_compiler_is_not_loaded(run_kernel, monkeypatch, changed_function):
    assert run_kernel(1) == (1, False)
    monkeypatch.setattr(machine_code, changed_function, lambda: "another")
    assert [run_kernel(1), run_kernel(1)] == [(1, False), (1, True)]


def test_user_cache_directory_replaces_an_unwritable_one_beside_the_source(run_kernel, tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    (tmp_path / "__pycache__").touch()
    assert [run_kernel(1), run_kernel(1)] == [(1, False), (1, True)]
    assert len(list(tmp_path.glob("user/bernoullinet/*.kernel"))) == 1
