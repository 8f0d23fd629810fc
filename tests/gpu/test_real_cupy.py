"""The real CuPy package without a usable GPU. `make clients` installs it in a separate directory, without nvmath."""

import os
import subprocess
import sys

import pytest

from support import ROOT, skip_missing_prerequisite

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CuPy is installed on Linux only")

CUPY_DIRECTORY = ROOT / ".peers/cupy"
PREDICT_PROGRAM = """
import numpy as np
from bernoullinet import BernoulliError, load_model
from bernoullinet.network.devices import resolve_device
model = load_model("models/example/1.safetensors")
model.predictor.warm_up()
print(resolve_device("auto"), len(model.predict_probability(np.ones((2, 8)))))
try:
    resolve_device("cuda")
except BernoulliError as error:
    print(error)
"""


def run_with_cupy(program, *directories, **variables):
    if not CUPY_DIRECTORY.exists():
        skip_missing_prerequisite("`make clients` installs CuPy")
    path = os.pathsep.join(map(str, [CUPY_DIRECTORY, *directories, *sys.path]))
    environment = os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""} | variables
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def nvmath_directory(tmp_path):
    """A directory with an empty `nvmath` package, so that device detection proceeds to import CuPy."""
    (tmp_path / "nvmath").mkdir()
    return tmp_path


def test_auto_selects_cpu_when_nvmath_is_missing():
    mock_gpu_prelude = (
        "import sys; sys.modules['nvmath'] = None; import cupy; cupy.cuda.runtime.getDeviceCount = lambda: 1\n"
    )
    output = run_with_cupy(mock_gpu_prelude + PREDICT_PROGRAM)
    assert output.startswith("cpu 2") and "nvmath" in output and "`cuda12`" in output


def test_auto_selects_cpu_when_cupy_cache_is_unwritable(nvmath_directory):
    output = run_with_cupy(PREDICT_PROGRAM, nvmath_directory, CUPY_CACHE_DIR=f"{__file__}/beneath-a-file")
    assert output.startswith("cpu 2") and "CUPY_CACHE_DIR" in output


def test_small_workload_does_not_initialize_cuda_so_fork_stays_safe(nvmath_directory):
    program = """
import sys
import numpy as np
import bernoullinet
X = np.random.default_rng(0).random((2, 60))
bernoullinet.BernoulliNet(2, [3], device="cuda")
net = bernoullinet.BernoulliNet(2, [3], epochs=1)
net.train(X, X[:1] > 0.5)
net.predict_label(X)
bernoullinet.train(X.T, X[0] > 0.5).predict_label(X.T)
print(net.device, "cupy" in sys.modules)
"""
    assert run_with_cupy(program, nvmath_directory) == "auto False\n"
