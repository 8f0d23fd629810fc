"""The job routes, on each storage backend."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bernoullinet.store.backends import make_bytes_writer
from support.errors import assert_names
from support.jobs import (
    ENDLESS_REQUEST,
    QUICK_REQUEST,
    SLOW_REQUEST,
    Worker,
    list_job_files,
    load_job_weights,
    open_server_store,
    stream_events,
    train_reference_model,
)
from support.server import Server, make_toy_dataset, wait_until

ROW = [[0.5] * 8]


@pytest.fixture(scope="module")
def server(module_store_location, tmp_path_factory):
    with (
        Server(tmp_path_factory.mktemp("jobs") / "models", models=module_store_location, train=False) as server,
        Worker(server, "only"),
    ):
        yield server


def test_job_publishes_the_same_weights_as_the_library_and_removes_its_data(server):
    response = server.post("/train", json=QUICK_REQUEST | {"model": "jobs-plain"})
    assert (response.status_code, response.headers["location"]) == (202, f"/jobs/{response.json()['id']}")
    job = server.wait(response.json()["id"])
    assert (job["state"], job["version"], job["activated"]) == ("succeeded", 1, True)
    assert server.predict(model="jobs-plain", features=ROW)["version"] == 1
    assert np.array_equal(load_job_weights(server, job), train_reference_model(QUICK_REQUEST).theta)
    wait_until(lambda: not list_job_files(server, job["id"]))


def test_jobs_are_listed_newest_first_and_never_share_a_version(server):
    ids = [server.submit(model="jobs-many", **QUICK_REQUEST) for _ in range(5)]
    assert [server.wait(job_id)["version"] for job_id in ids] == [1, 2, 3, 4, 5]
    assert [job["id"] for job in server.get("/jobs?limit=3&offset=1").json()] == ids[::-1][1:4]


def test_interrupted_event_stream_resumes_without_a_gap(server):
    job_id, losses = server.submit(model="jobs-events", **SLOW_REQUEST | {"epochs": 200}), []
    for last_event_id, job in stream_events(server, job_id):  # noqa: B007
        losses += job["losses"]
        if losses:
            break
    remaining_events = [job for _, job in stream_events(server, job_id, last_event_id)]
    losses += [epoch for job in remaining_events for epoch in job["losses"]]
    assert remaining_events[-1]["state"] == "succeeded"
    assert [epoch for epoch, *_ in losses] == list(range(1, 201))
    ((_, replay),) = stream_events(server, job_id)
    assert replay["losses"] == losses


def test_short_job_has_the_report_of_its_version_and_streams_every_loss(server):
    job = server.train(model="jobs-brief", **QUICK_REQUEST | {"epochs": 3, "population": False})
    version = server.get("/models/jobs-brief/versions/1").json()
    assert (job["report"], job["settings"]) == (version["report"], version["settings"])
    ((_, replay),) = stream_events(server, job["id"])
    history = job["report"]["history"]
    assert replay["losses"] == [
        *map(list, zip((1, 2, 3), history["train_loss"], history["validation_loss"], strict=True))
    ]


def test_cancelling_stops_a_running_and_a_queued_job(server):
    running, queued = (server.submit(model="jobs-cancel", **ENDLESS_REQUEST) for _ in range(2))
    wait_until(lambda: server.get_job(running)["progress"]["epoch"])
    short_job = server.train(model="jobs-short", **QUICK_REQUEST)  # not queued behind the long jobs
    listed_ids = [job["id"] for job in server.get("/jobs?state=running&state=queued").json()]
    assert listed_ids == [queued, running]
    assert [job["id"] for job in server.get("/jobs?state=running&limit=1").json()] == [running]
    assert server.get("/jobs?state=succeeded&limit=1").json() == [short_job | {"report": None}]
    assert server.get("/jobs?limit=1&reports=true").json() == [short_job]
    for job_id in (queued, running, running):
        assert server.post(f"/jobs/{job_id}/cancel").json()["state"] == "cancelled"
    next_job_id = server.submit(model="jobs-cancel", **ENDLESS_REQUEST)
    wait_until(lambda: server.get_job(next_job_id)["progress"]["epoch"])  # the long-job slot is free again
    server.post(f"/jobs/{next_job_id}/cancel")
    assert open_server_store(server).list_versions("jobs-cancel") == []
    assert (server.get_job(queued)["progress"]["epoch"], server.get_job(queued)["device"]) == (0, None)
    wait_until(lambda: not list_job_files(server, running) + list_job_files(server, queued))
    assert [job["state"] for _, job in stream_events(server, running)] == ["cancelled"]
    assert server.post(f"/jobs/{short_job['id']}/cancel").status_code == 409


def test_failed_job_does_not_change_the_live_model(server):
    server.train(model="jobs-fail", **QUICK_REQUEST)
    before = server.predict(model="jobs-fail", features=ROW)
    divergent_settings = {
        "features": (np.array(QUICK_REQUEST["features"]) * 1e30).tolist(),
        "standardize": False,
        "optimizer": "sgd",
    }
    job = server.wait(server.submit(model="jobs-fail", **QUICK_REQUEST | divergent_settings, lr=1e6))
    assert (job["state"], job["code"], job["version"]) == ("failed", "training_diverged", None)
    assert server.predict(model="jobs-fail", features=ROW) == before
    wait_until(lambda: not list_job_files(server, job["id"]))


LEARNABLE_DATASET = make_toy_dataset(3000)
NOISE = np.random.default_rng(1).random(3000)


@pytest.mark.parametrize(
    ("change", "live", "reason"),
    [
        ({"seed": 0}, 2, "not clearly worse"),
        ({"activate": False}, 1, "activate is false"),
        ({"feature_names": list("abcdefgh")}, 1, "inputs differ"),
        ({"labels": [["no", "yes"][label] for label in LEARNABLE_DATASET["labels"]]}, 1, "label values differ"),
        ({"positive_label": 0}, 1, "positive label differs"),
        ({"labels": (NOISE < 0.5).astype(int).tolist()}, 1, "base rate"),
        ({"labels": (np.array(LEARNABLE_DATASET["labels"]) ^ (NOISE < 0.15)).tolist()}, 2, "held out from both"),
        ({"labels": [1 - label for label in LEARNABLE_DATASET["labels"]]}, 1, "opposite order"),
        ({"population": False, "epochs": 2}, 1, "paired test"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.long
def test_version_is_activated_only_if_it_can_replace_the_live_one(server, change, live, reason):
    request = LEARNABLE_DATASET | {"model": f"jobs-{reason.replace(' ', '-')}", "epochs": 20}
    assert server.train(**request, activate=False)["activated"]  # version 1 is always activated
    job = server.train(**request | change)
    assert (job["version"], job["activated"]) == (2, live == 2)
    assert_names(job["activation"], reason)
    assert server.predict(model=request["model"], features=ROW)["version"] == live


def test_retries_with_one_idempotency_key_create_one_job(server):
    def post_training(seed=0, key="once"):
        request = QUICK_REQUEST | {"model": "jobs-once", "seed": seed}
        return server.post("/train", json=request, headers={"Idempotency-Key": key})

    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(post_training, [0] * 6))
    assert {response.status_code for response in responses} == {202}
    (job_id,) = {response.json()["id"] for response in responses}
    server.wait(job_id)
    assert (post_training().json()["id"], post_training().json()["state"]) == (job_id, "succeeded")
    assert len(server.get("/models/jobs-once").json()["versions"]) == 1
    assert post_training(key='"once"').json()["id"] == job_id
    assert post_training(seed=1).status_code == 409


def test_job_with_corrupt_data_fails(server):
    blocking_job_id, job_id = (server.submit(model="jobs-corrupt", **ENDLESS_REQUEST) for _ in range(2))
    open_server_store(server).backend.write_file(
        f".state/jobs/{job_id}/data.safetensors", make_bytes_writer(b"invalid")
    )
    server.post(f"/jobs/{blocking_job_id}/cancel")
    assert server.wait(job_id)["code"] == "corrupt_data"


def test_version_lists_omit_reports_and_stale_delete_is_rejected(server, model):
    for _ in range(3):
        open_server_store(server).publish("jobs-listed", model)
    promoted = server.put("/models/jobs-listed/live", json={"version": 2}).json()
    assert promoted in server.get("/models").json()
    assert not any("report" in version for version in promoted["versions"])
    page = server.get("/models/jobs-listed?limit=1&offset=2").json()
    assert (page["total"], page["versions"]) == (3, [server.get("/models/jobs-listed/versions/1").json()])
    assert page["versions"][0]["report"]["rows"] == model.report["rows"]
    assert [server.delete(f"/models/jobs-listed/versions/1?live={live}").status_code for live in (3, 2)] == [409, 204]


@pytest.mark.parametrize("job_id", ["0" * 32, "nonsense", "..%2Fkey"])
def test_an_unknown_job_is_not_found(server, job_id):
    responses = (
        server.get(f"/jobs/{job_id}"),
        server.get(f"/jobs/{job_id}/events"),
        server.post(f"/jobs/{job_id}/cancel"),
    )
    assert [response.status_code for response in responses] == [404] * 3
