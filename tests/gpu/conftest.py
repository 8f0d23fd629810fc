import shutil
import sys

import pytest

from bernoullinet.network import devices
from support import skip_missing_prerequisite
from support.cuda import HAS_GPU, cupy


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    if not HAS_GPU:
        if sys.platform != "linux" or not shutil.which("g++"):
            skip_missing_prerequisite("without a GPU, the kernels need Linux and g++")
        monkeypatch.setattr(devices, "_diagnose_packages", lambda: None)
        monkeypatch.setattr(devices, "_diagnose_gpu", lambda: None)
        monkeypatch.setattr(devices, "_fatal_error", None)
        cupy.device_state.launch_log.clear()
