"""Environment variables and manifests of container platforms."""

import os
import re
import subprocess
import sys

import pytest

from bernoullinet.settings.server import ServerConfig
from support import ROOT, skip_missing_prerequisite


def test_service_url_injected_by_kubernetes_is_ignored_as_a_port(monkeypatch):
    monkeypatch.setenv("BERNOULLINET_PORT", "tcp://10.96.0.7:80")
    assert (ServerConfig().port, ServerConfig(port=9000).port) == (8000, 9000)


@pytest.mark.parametrize(("threads", "expected"), [("3", "3 3"), ("none", "'none'")])
def test_thread_count_is_configurable_and_propagates_to_openmp(tmp_path, threads, expected):
    program = """
import os, sys
from bernoullinet.cli import main
if not main(["models"]):
    print(sys.modules["bernoullinet.jit.thread_pool"].THREAD_COUNT, os.environ["OMP_NUM_THREADS"])
"""
    environment = os.environ | {"BERNOULLINET_THREADS": threads, "OMP_NUM_THREADS": ""}
    del environment["OMP_NUM_THREADS"]
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert expected in result.stdout + result.stderr


@pytest.mark.long
def test_the_kubernetes_manifest_follows_its_schema(tmp_path):
    validator, manifest = ROOT / ".peers/clients/bin/kubernetes-validate", ROOT / "docker/kubernetes.yaml"
    if not validator.exists():
        skip_missing_prerequisite("`make clients` installs kubernetes-validate")
    misspelt = tmp_path / "misspelt.yaml"
    misspelt.write_text(manifest.read_text().replace("readinessProbe", "readynessProbe"))
    results = [subprocess.run([validator, "--strict", path], capture_output=True) for path in (manifest, misspelt)]
    assert [result.returncode for result in results] == [0, 1], results


def test_compose_passes_every_setting_that_the_container_does_not_fix():
    shared_settings = (ROOT / "docker-compose.yml").read_text().partition("\nservices:")[0]
    names = {name.lower() for name in re.findall(r"^    BERNOULLINET_(\w+):", shared_settings, re.MULTILINE)}
    assert names == set(ServerConfig.model_fields) - {"models", "host", "port"}


@pytest.mark.parametrize(
    ("missing_flag", "expected"), [("", "x86-64-v3"), ("avx2", "generic"), ("fma", "generic"), ("bmi2", "generic")]
)
def test_image_uses_only_instructions_that_the_cpu_has(tmp_path, missing_flag, expected):
    flags = {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "fma4", "abm", "movbe", "xsave"} - {missing_flag}
    (tmp_path / "cpuinfo").write_text(f"flags\t\t: {' '.join(flags)}\n")
    script = (ROOT / "docker/entrypoint.sh").read_text().replace("/proc/cpuinfo", "cpuinfo")
    command = ["sh", "-c", script, "entrypoint", "printenv", "NUMBA_CPU_NAME"]
    assert subprocess.check_output(command, cwd=tmp_path, env={"PATH": os.defpath}, text=True).strip() == expected
