import contextlib
import csv
import errno
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bernoullinet.cli import main
from bernoullinet.cli.common.interrupts import SignalGuard
from bernoullinet.store.model_store import Store
from support import get_reference_file
from support.errors import assert_names
from support.server import BIN_DIRECTORY, wait_until
from support.tables import as_csv, as_german_csv, as_parquet, as_xlsx

COMMAND = BIN_DIRECTORY / "bernoullinet"
NAMES = ["name", "x", "colour", "label"]
_rng = np.random.default_rng(0)
ROWS = [
    [f"person {i}", x, str(_rng.choice(["red", "blue"])), "yes" if x + 0.3 * _rng.normal() > 0 else "no"]
    for i, x in enumerate(_rng.normal(size=300).round(4).tolist())
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BERNOULLINET_MODELS", "saved")
    monkeypatch.setenv("BERNOULLINET_DEVICE", "cpu")
    Path("people.csv").write_bytes(as_csv(NAMES, ROWS))


@pytest.fixture
def run_command(capfd):
    def run_command(line, status=0):
        actual_status = main(line.split())
        out, err = capfd.readouterr()
        assert actual_status == status, err
        return err if status else out

    return run_command


@pytest.fixture
def training_output(run_command):
    return run_command("train people.csv --model m --epochs 20")


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_training_ends_with_a_readable_report(training_output):
    for expected in ("held-out rows", "AUC", "positive 'yes'", "Warning: Column 'name'", "version 1 of m", "is live"):
        assert expected in training_output


def test_json_flag_prints_only_json(run_command):
    result = json.loads(run_command("train people.csv --label LABEL --model m --epochs 20 --json"))
    assert (result["model"], result["version"], result["activated"]) == ("m", 1, True)
    assert result["report"]["test"]["auc"] > 0.9
    assert result["report"]["data"]["rows_read"] == len(ROWS)


def test_predict_matches_columns_by_name_and_passes_others_through(run_command, training_output):
    Path("new.csv").write_text('Note,COLOUR,x\n=1+1,Red,-2.5\n"a, b",blue,2.50\n')
    low, high = parse_csv(run_command("predict new.csv --model m"))
    assert list(low) == ["Note", "COLOUR", "x", "probability", "label"]
    assert [low[key] for key in ("Note", "x", "label")] == ["'=1+1", "-2.5", "no"]
    assert [high[key] for key in ("Note", "x", "label")] == ["a, b", "2.50", "yes"]
    expected = Store("saved").load("m").predict_probability([[-2.5, 0, 1], [2.5, 1, 0]])
    assert [np.float32(row["probability"]) for row in (low, high)] == expected.tolist()


def test_predict_keeps_every_row_and_the_users_own_label_column(run_command, training_output):
    scored = parse_csv(run_command("predict people.csv --model m --threshold 0"))
    assert [[row["name"], float(row["x"]), row["colour"], row["input_label"]] for row in scored] == ROWS
    assert {row["label"] for row in scored} == {"yes"}


def test_failed_prediction_does_not_modify_the_output_file(run_command, training_output):
    Path("new.csv").write_text("x,colour\n1,red\n2,pink\ntall,red\n")
    Path("out.csv").write_text("earlier")
    assert "row 4, column 'x'" in run_command("predict new.csv --model m -o out.csv", 1)
    assert Path("out.csv").read_text() == "earlier"
    assert not list(Path().glob(".*"))
    run_command("predict new.csv --model m -o out.csv --missing drop")
    assert [row["x"] for row in parse_csv(Path("out.csv").read_text())] == ["1", "2"]


def test_model_trained_with_missing_fill_accepts_empty_cells(run_command):
    run_command("train people.csv --model m --epochs 2 --missing fill")
    Path("new.csv").write_text("x,colour\n,red\n1,\n")
    assert [0 < float(row["probability"]) < 1 for row in parse_csv(run_command("predict new.csv --model m"))] == [
        True,
        True,
    ]


def test_an_array_trains_and_predicts_by_position(run_command):
    data = np.array([[row[1], i % 7, row[3] == "yes"] for i, row in enumerate(ROWS)])
    np.save("all.npy", data), np.save("features.npy", data[:, :2])
    run_command("train all.npy --label x3 --model m --epochs 2")
    with_label, without_label = (
        parse_csv(run_command(f"predict {name}.npy --model m")) for name in ("all", "features")
    )
    assert [row["probability"] for row in with_label] == [row["probability"] for row in without_label]


def test_training_continues_on_rows_with_different_case_and_order(run_command, training_output):
    rows = [[label.upper(), colour.title(), x] for _, x, colour, label in reversed(ROWS) if colour == "red"]
    Path("more.csv").write_bytes(as_csv(["label", "Colour", "X"], rows))
    run_command("train more.csv --model m --continue-from 1 --epochs 2")
    first, second = (Store("saved").load("m", version) for version in (1, 2))
    assert second.signature == first.signature
    assert np.isin(second.row_hashes.keys, first.row_hashes.keys).mean() > 0.9  # the rows are recognised
    Path("more.csv").write_bytes(as_csv(["label", "colour", "x"], [*rows, ["no", "pink", 1]]))
    output = run_command("train more.csv --model m --continue-from 1 --epochs 2")
    assert f"row {len(rows) + 2}" in " ".join(output.split())


def test_running_server_loads_the_model_and_scores_the_file_identically(run_command, server):
    run_command(f"train people.csv --model from-the-shell --epochs 5 --models {server.directory}")
    form = {"data": {"model": "from-the-shell"}, "files": {"file": ("people.csv", as_csv(NAMES, ROWS))}}
    response = wait_until(
        lambda: (r := server.post("/predict", headers={"Accept": "text/csv"}, **form)).is_success and r
    )
    assert response.text == run_command(f"predict people.csv --model from-the-shell --models {server.directory}")


def test_models_lists_promotes_and_deletes(run_command, training_output):
    assert "not live" in run_command("train people.csv --model m --epochs 1 --no-activate")
    assert "1 (live)" in run_command("models")
    assert "2 (live)" in run_command("models m --promote 2")
    assert "is live" in run_command("models m --delete 2", 1)
    run_command("models m --delete 1")
    (model,) = json.loads(run_command("models --json"))["models"]
    assert (model["live"], [version["version"] for version in model["versions"]]) == (2, [2])
    Path("saved/m/3.safetensors").write_bytes(b"invalid")
    assert_names(run_command("models"), "m/3.safetensors")


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("train absent.csv --model m", ["absent.csv", os.strerror(errno.ENOENT)]),
        ("train . --model m", [os.strerror(errno.EISDIR)]),
        ("train people.csv --model ../m", ["model:", "'../m'"]),
        ("train people.csv --model m --label colur", ["'colur'", "'colour'"]),
        ("train people.csv --model m --epochs 0", ["epochs:", "'0'"]),
        ("train people.csv --model m --models people.csv", ["people.csv", "directory"]),
        ("predict people.csv --model m", ["model:", "'m'"]),
        ("models m", ["model:", "'m'"]),
    ],
)
def test_error_is_one_line_and_saves_nothing(run_command, line, values):
    error = run_command(line, 1)
    assert_names(error, *values)
    assert error.count("\n") == 1
    assert not Path("saved").exists()


def test_predict_reads_a_pipe(run_command, training_output):
    piped = subprocess.run([COMMAND, "predict", "-", "--model", "m"], input=as_csv(NAMES, ROWS), capture_output=True)
    assert piped.stdout.decode() == run_command("predict people.csv --model m")


@pytest.fixture
def default_sigint_handler():
    """A shell starts a background job with SIGINT ignored, and its children inherit that."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def test_terminal_shows_progress_and_sigint_saves_nothing(default_sigint_handler):
    pty = pytest.importorskip("pty")
    master_fd, slave_fd = pty.openpty()
    arguments = "train people.csv --model m --epochs 100000 --hidden-dims 256,256 --no-early-stopping"
    with (
        subprocess.Popen([COMMAND, *arguments.split()], stderr=slave_fd) as process,
        os.fdopen(master_fd, "rb", 0) as output,
    ):
        os.close(slave_fd)
        received = b""
        while received.count(b"of 100000") < 2:
            received += output.read(4096)
        process.send_signal(signal.SIGINT)
        while b"interrupted" not in received:
            received += output.read(4096)
        process.wait()  # before its terminal closes
    assert process.returncode == 130
    assert b"Traceback" not in received
    assert not Path("saved").exists()


def test_sigint_suppressed_by_a_library_still_interrupts(default_sigint_handler):
    with pytest.raises(KeyboardInterrupt), SignalGuard() as interrupts:
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        interrupts.ignore_sigint()
        Path("saved").mkdir()
    assert not Path("saved").exists()


@pytest.mark.parametrize("arguments", [[], ["train"], ["predict"], ["models"]])
def test_help_imports_no_large_library(arguments):
    program = (
        "import atexit, sys; from bernoullinet.cli import main\n"
        "atexit.register(lambda: print({'numpy', 'numba', 'pyarrow', 'fastapi'} & set(sys.modules))); main()"
    )
    result = subprocess.run([sys.executable, "-c", program, *arguments, "--help"], capture_output=True, text=True)
    assert result.stdout.startswith("usage:") and result.stdout.endswith("set()\n")


@pytest.mark.long
def test_champions_train_the_same_model_from_every_format(run_command):
    with get_reference_file("data/gauquelin/champions-features.csv").open() as file:
        names, *rows = csv.reader(file)
    rows = [[*map(float, row[:-1]), int(row[-1])] for row in rows]
    models = []
    for serialize in (as_csv, as_german_csv, as_xlsx, as_parquet):
        Path("champions").write_bytes(serialize(names, rows))
        run_command("train champions --label champion --model m --epochs 3")
        models.append(Store("saved").load("m", len(models) + 1))
    for model in models[1:]:
        assert (model.signature, model.report["test"]) == (models[0].signature, models[0].report["test"])
        np.testing.assert_array_equal(model.theta, models[0].theta)


def test_the_output_never_replaces_the_input(run_command, training_output):
    before = Path("people.csv").read_bytes()
    assert_names(run_command("predict people.csv --model m -o ./people.csv", 1), "--output", "people.csv")
    assert_names(run_command("chart people.csv -o people.csv", 1), "--output", "people.csv")
    assert_names(run_command("predict people.csv --model m -o scored.xlsx", 1), "--output", ".xlsx")
    assert Path("people.csv").read_bytes() == before
