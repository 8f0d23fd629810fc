"""schemathesis against the server's own OpenAPI description. BERNOULLINET_TEST_EXAMPLES makes the run longer."""

import os
import shutil
import subprocess

import pytest

from support.overload import count_server_errors
from support.server import API_KEY, BIN_DIRECTORY, Server, copy_example_model

pytestmark = pytest.mark.long

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_requests_generated_from_openapi_cause_no_server_error(tmp_path):
    examples = os.environ.get("BERNOULLINET_TEST_EXAMPLES")
    phases = ["--phases", "examples,coverage,fuzzing" if examples else "examples,fuzzing"]
    directory = copy_example_model(tmp_path / "models")
    # The example of DELETE removes version 1.
    shutil.copy(directory / "example/1.safetensors", directory / "example/2.safetensors")
    # No worker, so that generated jobs use no CPU. Their event streams would never end, so that route is excluded.
    with Server(directory, train=False) as server:
        command = [BIN_DIRECTORY / "schemathesis", "run", f"{server.url}/openapi.json"]
        command += ["-H", f"Authorization: Bearer {API_KEY}"]
        command += ["--checks", CHECKS, "--mode", "all", "--seed", "1", "--max-examples", examples or "5", *phases]
        command += ["--exclude-path", "/jobs/{id}/events", "--request-timeout", "60", "--max-redirects", "0"]
        command += ["--generation-database", "none", "--suppress-health-check", "all", "--no-shrink", "--no-color"]
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        print(result.stdout)
        assert result.returncode == 0, result.stderr
        assert count_server_errors(server) == 0
        assert server.log.read_text().count('"status":4') > 20
