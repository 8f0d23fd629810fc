import json
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save

import bernoullinet
from bernoullinet import BernoulliNet, Model, Store, load_model, save_model
from bernoullinet.cli import main
from bernoullinet.errors import CorruptModelError
from bernoullinet.reports.text import format_report
from bernoullinet.store import model_file
from bernoullinet.store.description import parse_metadata
from bernoullinet.store.files import read_arrays
from bernoullinet.store.model_file import read_model_metadata
from bernoullinet.store.promotion import decide_promotion
from support.errors import assert_problem, raises_error
from support.models import QUICK_SETTINGS, make_birth_records, make_numeric_rows, save_mutated_model, train_cached_model


def upload_model(server, name, content, **query):
    return server.post(f"/models/{name}/versions", content=content, params=query)


def download_model(server, name):
    return server.get(f"/models/{name}/versions/1/file").content


def test_downloaded_version_predicts_identically_on_another_server_and_in_the_library(
    multi_model_server, server, tmp_path
):
    rows, path = make_birth_records(4, 1), tmp_path / "births.safetensors"
    path.write_bytes(download_model(multi_model_server, "births"))
    response = upload_model(server, "moved", path.read_bytes())
    assert (response.status_code, response.json()["version"], response.json()["activated"]) == (201, 1, True)
    assert server.get(response.headers["location"]).status_code == 200
    expected = multi_model_server.predict(model="births", births=rows)
    assert server.predict(model="moved", births=rows) == expected | {"model": "moved"}
    assert server.get("/models/moved").json()["versions"] == multi_model_server.get("/models/births").json()["versions"]
    assert bernoullinet.predict(load_model(path), rows).probabilities.tolist() == expected["probabilities"]
    assert server.delete("/models/moved/versions/1").status_code == 204


def test_upload_is_activated_by_the_same_rules_as_a_trained_version(multi_model_server):
    same, other = download_model(multi_model_server, "numbers"), download_model(multi_model_server, "days")
    responses = [
        multi_model_server.post("/models/rules/versions", files={"file": ("m.safetensors", same)}),
        upload_model(multi_model_server, "rules", same),
        upload_model(multi_model_server, "rules", same, activate="false"),
        upload_model(multi_model_server, "rules", other),
    ]
    assert [response.json()["activated"] for response in responses] == [True, True, False, False]
    assert multi_model_server.predict(model="rules", features=[[0.5] * 8])["version"] == 2
    assert upload_model(multi_model_server, "rules", same, activte="false").status_code == 422
    assert (
        multi_model_server.post("/models/rules/versions", files={"file": same}, data={"activate": "false"}).status_code
        == 422
    )


def test_corrupt_foreign_and_oversized_uploads_store_nothing(multi_model_server, tmp_path):
    valid, net = download_model(multi_model_server, "numbers"), BernoulliNet(100, [100], seed=0)
    save_model(Model.from_weights(net.W, net.b), tmp_path / "large")
    future_format = valid.replace(b'"format_version":"2"', b'"format_version":"9"')
    for content, status, code, values in (
        (b"", 422, "corrupt_model", ["safetensors"]),
        (valid[:-9], 422, "corrupt_model", ["truncated"]),
        (valid[:-1] + bytes([valid[-1] ^ 1]), 422, "corrupt_model", ["checksum"]),
        (multi_model_server.get("/models/numbers/versions/1/onnx").content, 422, "corrupt_model", ["safetensors"]),
        (save({"weight": np.ones(3)}), 422, "corrupt_model", ["BernoulliNet"]),
        (future_format, 422, "unsupported_format_version", ["format_version", 3, 9]),
        ((tmp_path / "large").read_bytes(), 422, "too_large", ["5,000", "10,201"]),
        (iter([valid] * (2**21 // len(valid) + 1)), 413, "too_large", ["2,097,152"]),
    ):
        assert_problem(upload_model(multi_model_server, "rejected", content), status, code, *values)
    assert upload_model(multi_model_server, ".state", valid).status_code == 422
    assert not (multi_model_server.directory / "rejected").exists()


@pytest.mark.parametrize(
    ("input_type", "mutate", "expected_text"),
    [
        ("numbers", lambda metadata, _: metadata["signature"]["feature_names"].reverse(), "feature_names"),
        ("numbers", lambda metadata, _: metadata["signature"].update(inputs=[]), "usual.ranges: 'x1'"),
        ("births", lambda metadata, _: metadata["signature"].update(recipe=None), "neither"),
        ("numbers", lambda metadata, _: metadata["usual"]["ranges"].update(x1=[1, 0]), "[1, 0]"),
        ("numbers", lambda metadata, _: metadata["signature"].update(labels=[1, 1]), "labels"),
        ("numbers", lambda metadata, _: metadata["signature"].update(labels=[0, 2**70]), "64 bits"),
        ("numbers", lambda metadata, _: metadata["signature"]["inputs"][0].update(categories=["a", "b"]), "category"),
        ("numbers", lambda metadata, _: metadata.update(dims=[8, 7, 1]), "array 'W.0'"),
        ("numbers", lambda _, arrays: arrays["W.1"].fill(np.inf), "'W.1'"),
        ("numbers", lambda _, arrays: arrays["scale"].fill(0), "'scale'"),
        ("numbers", lambda _, arrays: arrays.pop("ramps.low"), "ramps.low"),
        ("numbers", lambda metadata, _: metadata["settings"].update(label_separator=5), "label_separator"),
        ("births", lambda metadata, _: metadata["signature"]["recipe"].update(version=99), "upgrade"),
        ("births", lambda metadata, _: metadata["signature"]["recipe"].update(groups=["tarot"]), "groups"),
        ("births", lambda metadata, _: metadata["signature"]["recipe"].update(groups=["signs"]), "feature_names"),
    ],
)
def test_inconsistent_model_file_is_rejected(tmp_path, input_type, mutate, expected_text):
    with raises_error("corrupt_model", expected_text):
        load_model(save_mutated_model(train_cached_model(input_type), tmp_path / "m", mutate))


@given(st.integers(0, 10**6), st.integers(1, 255))
def test_any_changed_byte_is_detected(tmp_path, position, bits):
    save_model(train_cached_model("records"), path := tmp_path / "m")
    content = bytearray(path.read_bytes())
    content[position % len(content)] ^= bits
    path.write_bytes(content)
    with pytest.raises(CorruptModelError):
        load_model(path)


def iter_paths(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 1)):
            yield (*path, key)
            yield from iter_paths(value[key], (*path, key))


@pytest.mark.long
def test_report_of_any_shape_is_rejected_or_usable(tmp_path):
    """Code that reads another field of a saved report must add it to store/description.py."""
    sections = {"hypotheses": ["moon_sign_aries"], "simulations": 2, "folds": 2, "search": {"l1": [0, 0.01]}}
    valid = bernoullinet.train(
        make_birth_records(400), np.arange(400) % 2, feature_groups=["signs"], **QUICK_SETTINGS | sections
    )
    absent = object()
    save_model(valid, tmp_path / "m")
    text, outcomes = read_model_metadata(tmp_path / "m").model_dump_json(), set()
    for *parents, key in iter_paths(valid.report, ("report",)):
        for replacement in (absent, None, "a\x7f", 2**70, 1.5, float("nan"), [], [None], {}, {"a": []}):
            metadata = json.loads(text)
            container = reduce(getitem, parents, metadata)
            container.pop(key) if replacement is absent else container.__setitem__(key, replacement)
            try:
                model = replace(valid, report=parse_metadata(json.dumps(metadata)).report)
            except ValueError:
                outcomes.add("rejected")
                continue
            outcomes.add("read")
            assert decide_promotion(valid, model).reason and decide_promotion(model, valid).reason
            assert format_report(model.report) and orjson.dumps(model.report)
            assert all(notice.isprintable() for notice in model.notices.values())
    assert outcomes == {"rejected", "read"}


def test_export_and_import_commands_move_a_model_between_directories(multi_model_server, tmp_path, capsys):
    file, target_flags = str(tmp_path / "out.safetensors"), ["--models", str(tmp_path / "models")]
    assert main(["export", "records", "-o", file, "--models", str(multi_model_server.directory)]) == 0
    assert main(["import", file, "--model", "copy", *target_flags]) == 0
    assert main(["import", file, "--model", "copy", "--no-activate", "--json", *target_flags]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["activated"] is False
    assert np.array_equal(Store(tmp_path / "models").load("copy", 2).theta, train_cached_model("records").theta)
    assert main(["import", __file__, "--model", "copy", *target_flags]) == 1
    assert Path(__file__).name in capsys.readouterr().err


def test_a_job_continues_from_a_stored_version_and_holds_out_only_new_rows(multi_model_server):
    X = np.vstack([make_numeric_rows(400), make_numeric_rows(200, 1)])
    request = {"model": "continued", "features": X.tolist(), "labels": (X[:, 0] + X[:, 3] > 1).tolist(), "epochs": 2}
    Store(multi_model_server.directory).publish("continued", train_cached_model("numbers"))
    job = multi_model_server.train(**request, continue_from=1)
    parent, child = (Store(multi_model_server.directory).load("continued", version) for version in (1, job["version"]))
    assert child.dims == parent.dims and np.array_equal(child.scaling.mean, parent.scaling.mean)
    assert np.corrcoef(child.theta, parent.theta)[0, 1] > 0.99 and not np.array_equal(child.theta, parent.theta)
    unseen_count = len(X) - len(np.union1d(parent.row_hashes.keys, child.row_hashes.keys))
    assert job["report"]["test"]["rows"] == unseen_count > 0


def test_imported_weights_are_served_and_their_descendants_report_no_test_metrics(multi_model_server, tmp_path, capsys):
    X, net = make_numeric_rows(200), BernoulliNet(8, [5], lr=0.1, epochs=20, seed=0)
    y = (X[:, 0] > 0.5).astype(int)
    net.train(X.T, y, verbose=False)
    save_model(Model.from_weights(net.W, net.b), tmp_path / "m")
    assert upload_model(multi_model_server, "imported", (tmp_path / "m").read_bytes()).status_code == 201
    probabilities = multi_model_server.predict(model="imported", features=X.tolist())["probabilities"]
    assert np.abs(probabilities - net.predict_probability(X.T)[0]).max() < 1e-6
    assert main(["models", "imported", "--models", str(multi_model_server.directory)]) == 0
    assert "no training report" in capsys.readouterr().out
    for parent in (1, 2):
        job = multi_model_server.train(
            model="imported", features=X.tolist(), labels=y.tolist(), epochs=2, continue_from=parent
        )
        assert job["report"]["test"] is None and job["report"]["warnings"]


def test_jobs_take_row_and_class_weights(multi_model_server):
    """With uninformative features, the network predicts the weighted positive rate, which is 0.75."""
    X, y = make_numeric_rows(600, 2), np.arange(600) % 2
    request = {"model": "weighted", "labels": y.tolist(), "hidden_dims": [], "epochs": 30, "lr": 0.02}
    named_weights = {"features": np.c_[X, 1 + 2 * y].tolist(), "feature_names": [*"abcdefgh", "w"], "weight": "w"}
    for fields in ({"weights": (1 + 2 * y).tolist()}, {"class_weight": {"1": 3}}, named_weights):
        version = multi_model_server.train(**request | {"features": X.tolist()} | fields)["version"]
        p_hat = multi_model_server.predict(model="weighted", version=version, features=X.tolist())["probabilities"]
        assert np.mean(p_hat) == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize("depth", [150, 5000])
def test_deeply_nested_records_never_break_the_listing(multi_model_server, tmp_path, depth):
    path = save_mutated_model(
        train_cached_model("numbers"), tmp_path / "m", lambda description, _: description["settings"].update(odd="HERE")
    )
    arrays, metadata = read_arrays(path)
    text = metadata["model"].replace('"HERE"', "[" * depth + "NaN" + "]" * depth)
    content = save(arrays, metadata | {"model": text, "sha256": model_file._compute_checksum(text, arrays)})
    assert upload_model(multi_model_server, "deep", content).status_code == (201 if depth == 150 else 422)
    assert multi_model_server.get("/models").status_code == 200
