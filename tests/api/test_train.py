import numpy as np
import pytest

from support import get_reference_file
from support.errors import assert_problem
from support.server import make_toy_dataset

X = np.random.default_rng(0).random((120, 3))
IS_POSITIVE = X[:, 0] > 0.5


@pytest.mark.parametrize(
    ("negative", "positive", "settings"),
    [
        (1, 2, {}),
        ("no", "yes", {}),
        (False, True, {}),
        ("sick", "well", {"positive_label": "well"}),
        (1, 0, {"positive_label": 0}),
    ],
)
def test_predictions_return_the_users_own_labels(server, negative, positive, settings):
    name = f"labels-{negative}-{positive}"
    job = server.train(
        model=name, features=X.tolist(), labels=[positive if y else negative for y in IS_POSITIVE], **settings
    )
    assert job["positive_label"] == job["report"]["positive_label"] == positive
    response = server.predict(model=name, features=[[0.95, 0.5, 0.5], [0.05, 0.5, 0.5]])
    assert [(type(label), label) for label in response["labels"]] == [
        (type(positive), positive),
        (type(negative), negative),
    ]
    assert response["probabilities"][0] > 0.5


def test_objects_of_numbers_keep_integer_labels_and_categories(server):
    rows = [{"a": a, "zip": 75001 + k % 2, "won": 1 + k % 2} for k, a in enumerate(X[:, 0].tolist())]
    server.train(model="objects", features=rows, label="won", categories=["zip"])
    response = server.predict(model="objects", features=rows[:2])
    assert (repr(response["labels"]), response.get("unusual")) == ("[1, 2]", None)
    evaluation = server.post("/evaluate", json={"model": "objects", "features": rows})
    assert evaluation.status_code == 200, evaluation.text


@pytest.mark.parametrize(
    ("change", "code", "values"),
    [
        ({"labels": [1] * 200}, "single_class", [200]),
        ({"labels": [0, 1] * 101}, "wrong_shape", [200, 202]),
        ({"labels": "yes"}, "wrong_type", ["labels"]),
        ({"features": [], "labels": []}, "no_rows", []),
        ({"features": [[1], [2]], "labels": [0, 1]}, "too_few_rows", [6]),
        ({"features": [[1, 2]] * 199 + [[1, "soon"]]}, "not_a_number", ["row 200", "column 2"]),
        ({"feature_names": ["a"]}, "wrong_shape", ["feature_names"]),
        ({"batch_size": -1}, "invalid_value", ["batch_size", -1]),
        ({"hidden_dims": [4000, 4000]}, "too_large", ["10,000,000"]),
        ({"learning_rate": 1}, "unknown_field", ["learning_rate"]),
        ({"model": "../x"}, "invalid_value", ["model", "../x"]),
    ],
)
def test_invalid_data_is_rejected_before_it_is_queued(server, change, code, values):
    job_count = len(server.get("/jobs").json())
    response = server.post("/train", json={"model": "rejected", **make_toy_dataset()} | change)
    assert_problem(response, 422, code, *values)
    assert len(server.get("/jobs").json()) == job_count
    assert not (server.directory / "rejected").exists()


def test_a_form_trains_the_same_model_as_json(server):
    lines = [
        "a;b;c;won",
        *(";".join([*map(repr, row), str(y)]) for row, y in zip(X.tolist(), IS_POSITIVE, strict=True)),
    ]
    fields = {"model": "from-form", "label": "won", "hidden_dims": "[5, 3]", "epochs": "4", "early_stopping": "false"}
    response = server.post("/train", data=fields, files={"file": ("t.csv", "\r\n".join(lines))})
    assert (response.status_code, response.headers["location"]) == (202, f"/jobs/{response.json()['id']}")
    assert server.wait(response.json()["id"])["state"] == "succeeded"
    settings = {"hidden_dims": [5, 3], "epochs": 4, "early_stopping": False}
    server.train(model="from-json", features=X.tolist(), labels=IS_POSITIVE.tolist(), **settings)
    from_form, from_json = (server.predict(model=name, features=X.tolist()) for name in ("from-form", "from-json"))
    assert from_form["probabilities"] == from_json["probabilities"]


def test_versions_are_listed_promoted_and_deleted(server):
    for activate in (True, False):
        job = server.train(model="kept", **make_toy_dataset(), activate=activate)
    assert (job["version"], job["activated"], job["activation"]) == (2, False, "activate is false")
    description = server.get("/models/kept").json()
    assert (description["live"], [version["version"] for version in description["versions"]]) == (1, [1, 2])
    assert description["versions"][1]["report"] == job["report"]
    assert description in server.get("/models?reports=true").json()
    assert server.put("/models/kept/live", json={"version": 3}).status_code == 404
    assert [server.delete(f"/models/kept/versions/{v}").status_code for v in (1, 2, 2, 1)] == [409, 204, 404, 204]
    assert server.post("/predict", json={"model": "kept", "features": [[0] * 8]}).status_code == 404
    assert server.train(model="kept", **make_toy_dataset())["version"] == 3


@pytest.mark.long
def test_the_champions_features_reach_their_auc(server):
    table = np.loadtxt(get_reference_file("data/gauquelin/champions-features.csv"), delimiter=",", skiprows=1)
    data = {"features": table[:, :40].tolist(), "labels": table[:, 40].astype(int).tolist()}
    jobs = [server.train(model="champions", **data, seed=seed) for seed in range(5)]
    assert np.mean([job["report"]["test"]["auc"] for job in jobs]) >= 0.92
