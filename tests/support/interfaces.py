"""One driver API over the library, HTTP and the CLI, so that a test is written once and runs through each."""

import json
import re
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest

import bernoullinet
from bernoullinet.cli import main
from bernoullinet.errors import InvalidInput, Remedy
from support.errors import assert_names, raises_error
from support.tables import as_csv


@dataclass
class PredictionResult:
    probabilities: np.ndarray
    outliers: list  # (row, column) pairs
    caveat: str | None


class CommandError(Exception):
    """A nonzero exit status. The message is the command's stderr."""


class Interface:
    """Trains and scores one model, from a file path or from a dict of columns that it writes as CSV."""

    has_error_attributes = True

    def __init__(self, store_directory, temp_directory):
        self.directory, self.name, self._temp_directory = store_directory, f"m{uuid.uuid4().hex}", temp_directory
        self.store = bernoullinet.Store(store_directory)

    def train(self, data, **settings):
        """Train a new version, and return it as loaded from the store."""
        self._train(self._to_path(data), settings)
        return self.store.load(self.name, self.store.list_versions(self.name)[-1], "cpu")

    def predict(self, data, **options):
        """Score `data` with the live version."""
        return self._predict(self._to_path(data), options)

    def raises_error(self, code, *values, **attributes):
        """Expect an error as `support.errors.raises_error` does. The CLI exposes only `values`."""
        return raises_error(code, *values, **attributes)

    @property
    def live_version(self):
        return self.store.get_live_version(self.name)

    def _to_path(self, data):
        if not isinstance(data, dict):
            return data
        path = self._temp_directory / "ward 7 patients.csv"
        path.write_bytes(as_csv(list(data), list(zip(*data.values(), strict=True))))
        return path


class LibraryInterface(Interface):
    def _train(self, path, settings):
        if "continue_from" in settings:
            settings["continue_from"] = self.store.load(self.name, settings["continue_from"])
        self.store.publish(self.name, bernoullinet.train(path, device="cpu", **settings))

    def _predict(self, path, options):
        result = bernoullinet.predict(self.store.load(self.name, device="cpu"), path, **options)
        outliers = [(outlier["row"], outlier["column"]) for outlier in result.unusual]
        return PredictionResult(result.probabilities, outliers, result.caveat)


class HttpInterface(Interface):
    def __init__(self, server, temp_directory):
        super().__init__(server.directory, temp_directory)
        self._server = server

    def _train(self, path, settings):
        job = self._server.wait(self._post("/train", path, settings)["id"])
        assert job["state"] == "succeeded", job["error"]

    def _predict(self, path, options):
        body = self._post("/predict", path, options | {"version": self.live_version})
        outliers = [(outlier["row"], outlier["column"]) for outlier in body.get("unusual", ())]
        return PredictionResult(np.array(body["probabilities"]), outliers, body.get("caveat"))

    def _post(self, route, path, fields):
        form = {name: value if isinstance(value, str) else json.dumps(value) for name, value in fields.items()}
        response = self._server.post(
            route, data=form | {"model": self.name}, files={"file": (path.name, path.read_bytes())}
        )
        if response.status_code == 422:
            problem = response.json()
            raise InvalidInput(
                problem["detail"],
                remedies=[Remedy(**remedy) for remedy in problem.get("remedies", ())],
                **{
                    key: problem[key]
                    for key in problem.keys() & {"code", "field", "row", "column", "reasons", "faults"}
                },
            )
        assert response.is_success, response.text
        return response.json()


class CliInterface(Interface):
    has_error_attributes = False

    def __init__(self, temp_directory, capfd):
        super().__init__(temp_directory / "models", temp_directory)
        self._capfd = capfd

    @contextmanager
    def raises_error(self, code, *values, **attributes):
        with pytest.raises(CommandError) as raised:
            yield raised
        assert_names(str(raised.value), *values)

    def _train(self, path, settings):
        self._run_command("train", path, settings)

    def _predict(self, path, options):
        output_path = self._temp_directory / "scored.jsonl"
        stderr = self._run_command("predict", path, options, "-o", str(output_path))
        probabilities = [json.loads(line)["probability"] for line in output_path.read_bytes().splitlines()]
        outliers = [(int(row), column) for row, column in re.findall(r"^  row (\d+), column '(.*?)'", stderr, re.M)]
        caveat = re.search(r"^Caveat: (.*)", stderr, re.M)
        return PredictionResult(np.array(probabilities), outliers, caveat and caveat[1])

    def _run_command(self, command, path, settings, *flags):
        """Run `command` with `settings` as flags, and return its stderr."""
        argv = [command, str(path), "--model", self.name, "--models", str(self.directory), "--device", "cpu", *flags]
        for name, value in settings.items():
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                argv.append(f"--{flag}" if value else f"--no-{flag}")
            else:
                argv += [f"--{flag}", ",".join(map(str, value)) if isinstance(value, list) else str(value)]
        status = main(argv)
        stderr = self._capfd.readouterr().err
        if status:
            raise CommandError(stderr)
        return stderr


def make_interface(request, tmp_path, capfd):
    """Return the interface that the fixture parameter names: "library", "http" or "cli"."""
    if request.param == "http":
        return HttpInterface(request.getfixturevalue("server"), tmp_path)
    return CliInterface(tmp_path, capfd) if request.param == "cli" else LibraryInterface(tmp_path / "models", tmp_path)
