"""Third-party software in front of the server: Java's HTTP client, and nginx with a path prefix."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

from support import skip_missing_prerequisite
from support.proxy import run_proxy
from support.server import API_KEY, UVICORN_COMMAND, Server, copy_example_model, make_toy_dataset, wait_until

pytestmark = pytest.mark.long

TRAIN_REQUEST = {"model": "own", **make_toy_dataset(), "population": False, "epochs": 3}
PREDICT_REQUEST = {"model": "own", "features": [[0.5] * 8]}


@pytest.fixture(scope="module", params=["serve", "uvicorn"])
def prefixed_server(request, tmp_path_factory):
    command = {"command": UVICORN_COMMAND} if request.param == "uvicorn" else {}
    with Server(
        copy_example_model(tmp_path_factory.mktemp("prefix") / "models"), root_path="ml/v1/", **command
    ) as server:
        yield server


def test_java_trains_and_predicts(server, tmp_path):
    java = shutil.which("java") or skip_missing_prerequisite("needs a Java development kit")
    bodies = tmp_path / "train.json", tmp_path / "predict.json"
    for path, body in zip(bodies, (TRAIN_REQUEST, PREDICT_REQUEST), strict=True):
        path.write_text(json.dumps(body | {"model": "java"}))
    source = Path(__file__).with_name("java") / "Client.java"
    result = subprocess.run([java, source, server.url, API_KEY, *bodies], capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == server.predict(**PREDICT_REQUEST | {"model": "java"})


def test_nginx_with_prefix_trains_predicts_and_requires_the_key(prefixed_server, tmp_path):
    with (
        run_proxy(tmp_path, prefixed_server, "/ml/v1") as url,
        httpx.Client(headers=prefixed_server.client.headers) as client,
    ):
        response = client.post(f"{url}/train", json=TRAIN_REQUEST)
        job_url = response.url.join(response.headers["location"])
        wait_until(lambda: client.get(job_url).json()["state"] == "succeeded")
        assert client.post(f"{url}/predict", json=PREDICT_REQUEST).json() == prefixed_server.predict(**PREDICT_REQUEST)
        assert httpx.post(f"{url}/predict", json=PREDICT_REQUEST).status_code == 401

        links = re.findall(r"""["'](/[^"']+\.(?:js|css|json))["']""", httpx.get(f"{url}/docs").text)
        assert [httpx.get(job_url.join(link)).status_code for link in links] == [200] * 3
        assert httpx.get(f"{url}/openapi.json").json()["servers"] == [{"url": "/ml/v1"}]


def test_proxy_may_forward_the_prefix(prefixed_server):
    request = PREDICT_REQUEST | {"model": "example"}
    assert prefixed_server.post("/ml/v1/predict", json=request).json() == prefixed_server.predict(**request)
    assert prefixed_server.get("/ml/v1/static/icon.svg").status_code == 200
    assert prefixed_server.get("/ml/v1").headers["location"] == "/ml/v1/"
    assert httpx.get(f"{prefixed_server.url}/ml/v1/models").status_code == 401


@pytest.mark.parametrize(
    ("trusted_proxies", "expected_address"), [("127.0.0.0/8", "192.0.2.7"), ("10.0.0.1", "127.0.0.1")]
)
def test_forwarded_address_is_logged_only_from_a_trusted_proxy(tmp_path, trusted_proxies, expected_address):
    with Server(tmp_path / "models", "--no-train", trusted_proxies=trusted_proxies) as server:
        server.get("/absent", headers={"X-Forwarded-For": "198.51.100.1, 192.0.2.7"})
        wait_until(lambda: f'"client":"{expected_address}"' in server.log.read_text())
