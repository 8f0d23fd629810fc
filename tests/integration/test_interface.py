"""Snapshots of the names that users' programs hold. UPDATE_SNAPSHOTS=1 rewrites them after an intended change."""

import inspect
import json
import os
import re
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import bernoullinet
from bernoullinet.cli import COMMANDS
from support.server import Server, copy_example_model

DOCUMENTED_MEMBERS = {
    "bernoullinet": [*bernoullinet.__all__, "BernoulliClassifier"],
    "bernoullinet:BernoulliNet": ["train", "predict_probability", "predict_label", "forward", "backward", "loss"],
    "bernoullinet:Model": ["from_weights", "predict_probability", "predict_label"],
    "bernoullinet:Store": ["load", "publish"],
    "bernoullinet.charts": [
        "Recipe",
        "compute_charts",
        "direction_arcs",
        "feature_names",
        "features",
        "parse_births",
        "read_records",
        "return_days",
    ],
    "bernoullinet.html_report": ["model_page", "study_page"],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(copy_example_model(tmp_path_factory.mktemp("interface") / "models"), train=False) as server:
        yield server


def assert_matches_snapshot(name, actual):
    path = Path(__file__).with_name("snapshots") / f"{name}.json"
    text = json.dumps(actual, indent=1, sort_keys=True, default=str) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text)
    assert json.loads(text) == json.loads(path.read_text())


def remove_descriptions(node):
    if isinstance(node, list):
        return list(map(remove_descriptions, node))
    if isinstance(node, dict):
        return {k: remove_descriptions(v) for k, v in node.items() if not (k == "description" and isinstance(v, str))}
    return node


def test_openapi_document(server):
    document = server.get("/openapi.json").json()
    del document["info"]["version"]
    assert_matches_snapshot("openapi", remove_descriptions(document))


def test_metric_names_and_labels(server):
    server.predict(model="example", features=[[0.5] * 8])
    server.get("/jobs")
    labels = {
        f"{family.name} ({family.type})": sorted({label for sample in family.samples for label in sample.labels})
        for family in text_string_to_metric_families(server.get("/metrics").text)
    }
    assert_matches_snapshot("metrics", {name: labels[name] for name in labels if name.startswith("bernoullinet")})


def test_command_line_flags():
    flags = {}
    for command, (module_name, _) in COMMANDS.items():
        parser = ArgumentParser(prog=command)
        import_module(f"bernoullinet.cli.{module_name}").add_arguments(parser)
        flags[command] = sorted(set(re.findall(r"(?<=[\[( ])--?[a-z][\w-]*", parser.format_usage())))
    assert_matches_snapshot("flags", flags)


def test_public_python_names():
    signatures = {}
    for path, names in DOCUMENTED_MEMBERS.items():
        module_name, _, class_name = path.partition(":")
        owner = getattr(import_module(module_name), class_name) if class_name else import_module(module_name)
        for name in names:
            member = getattr(owner, name)
            has_parameters = callable(member) and name not in ("BernoulliError", "InvalidInput", "Model", "Recipe")
            parameters = inspect.signature(member).parameters.values() if has_parameters else ()
            signatures[f"{path}.{name}"] = ", ".join(str(p.replace(annotation=p.empty)) for p in parameters)
    assert_matches_snapshot("python", signatures)
