import json
import os
import pty
import shutil
import signal
import stat
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import httpx
import pytest

from support.errors import assert_names, assert_problem
from support.server import (
    BIN_DIRECTORY,
    UVICORN_COMMAND,
    Server,
    copy_example_model,
    find_free_port,
    make_toy_dataset,
    wait_until,
)

PREDICT_REQUEST = {"model": "example", "features": [[0.5] * 8]}
ORIGIN = "https://front.example"


@pytest.fixture(scope="module")
def strict_server(tmp_path_factory):
    """Started as `uvicorn bernoullinet.api:app`, with low limits, a generated key and a truncated model."""
    directory = copy_example_model(tmp_path_factory.mktemp("strict") / "models")
    shutil.copytree(directory / "example", directory / "broken")
    os.truncate(directory / "broken/1.safetensors", 900)
    settings = {"api_key": "", "cors_origins": f"{ORIGIN}/, http://other.example", "default_model": "example"}
    limits = {"max_predict_bytes": 2000, "max_train_bytes": 50_000}
    with Server(directory, command=UVICORN_COMMAND, **settings, **limits) as active_server:
        active_server.key = (directory / ".state/key").read_text().strip()
        active_server.client.headers["Authorization"] = f"Bearer {active_server.key}"
        yield active_server


def test_every_route_requires_the_key_as_openapi_declares(server):
    protected_paths = set()
    for path, operations in httpx.get(f"{server.url}/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            url = server.url + path.replace("{", "").replace("}", "")
            for headers in ({}, {"Authorization": "Bearer wrong"}):
                response = httpx.request(method, url, headers=headers | {"Host": "public.example"})
                assert (response.status_code == 401) == bool(operation["security"]), (method, path)
            protected_paths |= {path} if operation["security"] else set()
    assert protected_paths >= {"/predict", "/charts", "/train", "/jobs", "/models", "/metrics"}
    assert not protected_paths & {"/health/live", "/health/ready"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]"}, 200),
        ({"Host": "localhost.rebound.example"}, 401),
        ({"Host": "127.0.0.1.rebound.example"}, 401),
        ({"X-Forwarded-For": "127.0.0.1"}, 401),
    ],
)
def test_only_a_local_client_predicts_without_the_key(server, headers, status):
    assert httpx.post(f"{server.url}/predict", json=PREDICT_REQUEST, headers=headers).status_code == status
    assert httpx.get(f"{server.url}/models", headers=headers).headers["www-authenticate"] == "Bearer"


def test_public_predict_does_not_expose_training(tmp_path):
    with (
        Server(copy_example_model(tmp_path / "models"), "--no-train", public_predict=True) as server,
        httpx.Client(base_url=server.url, headers={"Host": "public.example"}) as client,
    ):
        assert client.post("/predict", json=PREDICT_REQUEST).status_code == 200
        assert client.post("/train", json={"model": "a", **make_toy_dataset()}).status_code == 401


def test_generated_key_is_private_and_never_logged(strict_server):
    assert strict_server.get("/models").status_code == 200
    assert stat.S_IMODE((strict_server.directory / ".state").stat().st_mode) == 0o700
    assert stat.S_IMODE((strict_server.directory / ".state/key").stat().st_mode) == 0o600
    assert ".state/key" in strict_server.log.read_text()
    assert strict_server.key not in strict_server.log.read_text()


def test_preflight_needs_no_key_and_errors_have_cors_headers(strict_server):
    preflight_headers = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-type",
    }
    responses = [
        httpx.options(f"{strict_server.url}/train", headers=preflight_headers | {"Origin": ORIGIN}),
        httpx.get(f"{strict_server.url}/models", headers={"Origin": ORIGIN}),
        strict_server.post("/predict", json={}, headers={"Origin": ORIGIN}),
    ]
    assert [response.status_code for response in responses] == [200, 401, 422]
    assert {response.headers["access-control-allow-origin"] for response in responses} == {ORIGIN}
    assert responses[2].headers["access-control-expose-headers"] == "*"
    unlisted_response = strict_server.post(
        "/predict", json=PREDICT_REQUEST, headers={"Origin": "https://stranger.example"}
    )
    assert "access-control-allow-origin" not in unlisted_response.headers


def test_rejected_preflight_names_the_setting_in_response_and_log(server, strict_server):
    preflight_headers = {"Access-Control-Request-Method": "POST", "Origin": "http://localhost:5173"}
    for active_server in (server, strict_server):
        response = httpx.options(f"{active_server.url}/predict", headers=preflight_headers)
        assert_problem(response, 403, "forbidden", "--cors-origins", "http://localhost:5173")
        assert "access-control-allow-origin" not in response.headers
        assert response.json()["detail"] in active_server.log.read_text()


def test_oversized_body_is_rejected_with_or_without_content_length(strict_server):
    body, headers = json.dumps({"features": [[0.5] * 8] * 100}).encode(), {"Content-Type": "application/json"}
    for content in (body, iter([body[:1500], body[1500:]])):
        response = strict_server.post("/predict", content=content, headers=headers)
        assert_problem(response, 413, "too_large", "2,000")
    assert strict_server.post("/train", json={"model": "big", **make_toy_dataset(1000)}).status_code == 413
    assert strict_server.post("/train", data={"model": "big"}, files={"file": b"1" * 60_000}).status_code == 413


def test_full_prediction_queue_rejects_excess_requests_and_recovers(tmp_path):
    with (
        Server(copy_example_model(tmp_path / "models"), "--no-train", max_waiting_predictions=2) as active_server,
        ExitStack() as stack,
    ):
        connections = [stack.enter_context(closing(HTTPConnection("127.0.0.1", active_server.port))) for _ in range(8)]
        for connection in connections:
            connection.request("GET", "/health/live")
            connection.getresponse().read()
        headers = {"Content-Type": "application/json", **active_server.client.headers}
        active_server.process.send_signal(signal.SIGSTOP)  # so that the requests arrive together
        os.waitpid(active_server.process.pid, os.WUNTRACED)
        for connection in connections:
            connection.request("POST", "/predict", json.dumps(PREDICT_REQUEST), headers)
        active_server.process.send_signal(signal.SIGCONT)
        responses = [connection.getresponse() for connection in connections]
        assert {(response.status, response.getheader("Retry-After")) for response in responses} == {
            (200, None),
            (429, "1"),
        }
        assert active_server.predict(**PREDICT_REQUEST)["version"] == 1


def test_a_truncated_model_is_reported_and_the_others_serve(strict_server):
    assert strict_server.predict(features=[[0.5] * 8])["model"] == "example"
    assert strict_server.get("/health/ready").json() == {"status": "ready", "models": 1, "damaged": 1}
    broken = strict_server.get("/models/broken").json()
    assert (broken["ready"], "1.safetensors" in broken["error"]) == (False, True)
    assert strict_server.post("/predict", json=PREDICT_REQUEST | {"model": "broken"}).status_code == 503


@pytest.mark.parametrize("path", ["/health/live", "/health/ready"])
def test_health_probes_accept_head(server, path):
    response = httpx.head(server.url + path)
    assert (response.status_code, response.content) == (200, b"")


def test_uvicorn_starts_the_worker_too(strict_server):
    assert strict_server.train(model="fresh", **make_toy_dataset(), population=False)["version"] == 1


def test_page_link_is_printed_only_after_binding_the_port(server, tmp_path):
    master_fd, slave_fd = pty.openpty()
    with os.fdopen(master_fd, "rb", 0) as output, os.fdopen(slave_fd, "wb", 0) as stdout:
        command = [BIN_DIRECTORY / "bernoullinet", "serve", "--no-train", "--device", "cpu"]
        command += ["--models", tmp_path, "--port"]
        result = subprocess.run([*command, str(server.port)], stdout=stdout, stderr=subprocess.PIPE, text=True)
        assert result.returncode != 0
        assert "in use" in result.stderr
        with subprocess.Popen([*command, str(port := find_free_port())], stdout=stdout, stderr=stdout) as process:
            lines = [output.readline().decode().strip()]
            while " ready " not in lines[-1]:
                lines.append(output.readline().decode().strip())
            process.kill()
    key = (tmp_path / ".state/key").read_text().strip()
    assert f"Page: http://127.0.0.1:{port}/#key={key}" in lines
    assert not any(line.startswith("{") for line in lines)


def test_cuda_without_a_gpu_fails_at_startup(tmp_path):
    command = [BIN_DIRECTORY / "bernoullinet", "serve", "--device", "cuda"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert result.returncode == 1
    assert_names(result.stderr, "device", "cuda", "cpu")
    assert "Traceback" not in result.stderr


@pytest.mark.long
def test_openapi_examples_succeed_and_docs_need_no_external_host(server):
    document, tested_paths = server.get("/openapi.json").json(), set()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            content = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            for example in content.get("examples", {}).values():
                if path == "/forecast":  # its example names a model of events
                    sample = server.get("/samples/transit").content
                    form = {"model": example["value"]["model"], "epochs": 1, "population": False, "evidence": False}
                    job = server.post("/train", data=form, files={"file": sample}).json()
                    assert server.wait(job["id"])["state"] == "succeeded"
                response = server.client.request(method, path.format(name="example", version=1), json=example["value"])
                assert response.is_success, response.text
                if response.status_code == 202:
                    assert server.wait(response.json()["id"])["state"] == "succeeded"
                tested_paths.add(path)
    assert tested_paths >= {"/predict", "/train", "/models/{name}/live", "/charts"}
    references = {part.partition('"')[0] for part in json.dumps(document).split("#/components/schemas/")[1:]}
    assert references <= document["components"]["schemas"].keys()
    page = httpx.get(f"{server.url}/docs").text
    assert "://" not in page
    assert httpx.get(f"{server.url}/docs/files/swagger-ui-bundle.js").status_code == 200


def test_every_log_line_is_json(server):
    server.get("/absent%0A")
    wait_until(lambda: "/absent\\n" in server.log.read_text())  # a request is logged after its response
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert any(line.get("status") == 404 and line["path"] == "/absent\n" for line in lines)
