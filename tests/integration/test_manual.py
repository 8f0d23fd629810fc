"""Runs the examples in the README and the manual, in order, against a real server."""

import json
import os
import re
import subprocess
import sys
from typing import get_args

import pytest

from bernoullinet import Store, train
from bernoullinet.api.routes import create_routes
from bernoullinet.errors import ErrorCode
from bernoullinet.settings.server import ServerConfig
from bernoullinet.settings.training import PredictOptions, TrainSettings
from support import ROOT, astrodatabank
from support.server import API_KEY, BIN_DIRECTORY, Server, copy_example_model, make_toy_dataset

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE_PAGES = sorted((ROOT / "docs/reference").glob("*.md"))
GUIDE = ROOT / "docs/guide.md"
CLIENTS = ROOT / ".peers/clients/bin/python"
# Examples that install, start a server, or need other machines.
SKIPPED_COMMANDS = re.compile(
    r"^(make|scripts/check_gpu|docker|npm|rsync|pip|python -m venv|python benchmarks|bernoullinet (serve|worker))", re.M
)
DECIMAL = r"\d+\.\d+(?:e-\d+)?"
STRICT = 'set -euo pipefail\ncurl() { command curl --silent --show-error --fail "$@"; }\n'


def find_code_blocks(page, language):
    matches = re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.M | re.S)
    return [block for block in matches if not SKIPPED_COMMANDS.search(block)]


@pytest.fixture(scope="module")
def example_server(tmp_path_factory):
    """A server in a directory that has the guide's files and models, and an Astro-Databank export."""
    directory = tmp_path_factory.mktemp("examples")
    categories = ["Vocation : Law : Attorney", "Vocation : Art : Painter"]
    entries = [
        astrodatabank.build_entry(
            k, 2423900.3 + 31.7 * k, category=categories[k % 2], events=astrodatabank.build_event(year=1950 + k)
        )
        for k in range(40)
    ]
    (directory / "export.xml").write_bytes(astrodatabank.build_export(*entries))
    with Server(copy_example_model(directory / "models")) as server:
        for name in ("era", "mars", "transit"):
            (directory / f"{name}.csv").write_bytes(server.get(f"/samples/{name}").content)
        store = Store(server.directory)
        store.publish("era", train(directory / "era.csv", label="athlete", epochs=1))
        store.publish("weddings", train(directory / "transit.csv", columns=["sex"], epochs=1))
        server.some_job = server.train(model="some", **make_toy_dataset(), epochs=1)["id"]
        yield server


def run_script(server, program, script):
    script = script.replace("localhost:8000", f"localhost:{server.port}")
    environment = server.environment | {"PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        [program, "-c", script], cwd=server.directory.parent, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, f"{script}\n{result.stderr}"
    return result.stdout


def assert_output_matches(excerpt, output):
    """`...` stands for any text. Decimals need only be close, since each machine trains a slightly different model."""
    pattern, expected_numbers = "", []
    for part in re.split(rf"( ?\.\.\. ?|{DECIMAL})", " ".join(excerpt.split())):
        if re.fullmatch(DECIMAL, part):
            pattern += f"({DECIMAL})"
            expected_numbers.append(float(part))
        else:
            pattern += ".*?" if part.strip() == "..." else re.escape(part)
    matches = re.search(pattern, " ".join(output.split()))
    assert matches, f"expected\n{excerpt}\nin\n{output}"
    assert list(map(float, matches.groups())) == pytest.approx(expected_numbers, abs=0.03)


@pytest.mark.long
def test_guide_runs_verbatim_in_an_empty_directory(tmp_path):
    server = Server(tmp_path / "models")
    del server.environment["BERNOULLINET_API_KEY"], server.environment["BERNOULLINET_MODELS"]
    with server:
        outputs = run_script(server, "bash", STRICT + "printf '\\f'\n".join(find_code_blocks(GUIDE, "sh"))).split("\f")
    for excerpt, output in zip(find_code_blocks(GUIDE, "text"), outputs, strict=True):
        assert_output_matches(excerpt, output)


@pytest.mark.long
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if p != GUIDE and (find_code_blocks(p, "sh") or find_code_blocks(p, "python"))],
    ids=lambda p: p.name,
)
def test_examples_run(example_server, page):
    for block in find_code_blocks(page, "sh"):
        run_script(
            example_server,
            "bash",
            f"{STRICT}KEY={API_KEY}\n" + block.replace("/jobs/ID", f"/jobs/{example_server.some_job}"),
        )
    local_blocks = [block for block in find_code_blocks(page, "python") if "tritonclient" not in block]
    run_script(example_server, sys.executable, "\n".join(local_blocks))
    for block in set(find_code_blocks(page, "python")) - set(local_blocks) if CLIENTS.exists() else ():
        run_script(example_server, CLIENTS, block)


def test_readme_shows_the_actual_response(example_server):
    (request,), (response,) = find_code_blocks(PAGES[0], "sh"), find_code_blocks(PAGES[0], "json")
    expected = json.loads(response)
    expected["probabilities"] = pytest.approx(expected["probabilities"], abs=1e-4)
    assert json.loads(run_script(example_server, "bash", STRICT + request)) == expected


@pytest.mark.parametrize("page", [*PAGES, *REFERENCE_PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^) ]+)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.long
def test_reference_is_up_to_date():
    command = [sys.executable, ROOT / "scripts/generate_reference.py", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_reference_lists_every_error_code():
    codes = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/reference/errors.md").read_text(), re.M)
    assert codes == list(get_args(ErrorCode))


def test_the_manual_names_every_setting_and_route():
    """A name counts only as a whole word in code, so that `lr` is not found in "already"."""
    manual = "".join(page.read_text() for page in [*PAGES, *REFERENCE_PAGES])
    code = " ".join(re.findall(r"```.*?```|`[^`\n]+`", manual, re.S))
    words = {word.lstrip("-").replace("-", "_") for word in re.findall(r"[\w-]+", code)}
    settings = [*ServerConfig.model_fields, *TrainSettings.model_fields, *PredictOptions.model_fields]
    assert [name for name in settings if name not in words] == []
    last_parts = {path.rpartition("/")[2] for path in create_routes().openapi()["paths"]}
    assert [part for part in last_parts if "{" not in part and not re.search(rf"/{part}(?!\w)", code)] == []
