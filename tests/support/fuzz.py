"""A mutation fuzzer: sends corrupted requests and files to a memory-limited server that it starts."""

import copy
import gzip
import io
import json
import random
import re
import resource
import time
import zipfile
from collections import Counter
from itertools import count

import httpx
import numpy as np
import psutil

from bernoullinet.store.model_file import save_model
from bernoullinet.store.model_store import Store
from support import astrodatabank, models
from support.server import Server
from support.tables import SERIALIZERS

MEMORY_HEADROOM, TIMEOUT_SECONDS = 2**31, 60
JSON_HEADERS = {"Content-Type": "application/json"}
FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=between-the-parts"}
BINARY_TYPE, COORDINATES = "application/octet-stream", {"latitude": 48.85, "longitude": 2.35}
EDGE_VALUES = [None, True, 0, -1, 1, 2, 0.5, 2**31, 2**63, 10**30, 1e308, -1e-320, float("nan"), [], [[]], {}, [None]]
EDGE_VALUES += ["", " ", "x", "../x", "\0", "\ud800", "é" * 300, "1e999", "9999-99-99", "0001-01-01", "BYTES", [1] * 40]
EDGE_BYTES = [
    b"\0",
    b"\xff" * 4,
    b"\xff\xff\xff\x7f",
    b'"',
    b"\n",
    b"\r",
    b",",
    b";",
    b"[" * 2000,
    b"9" * 30,
    b"\xef\xbb\xbf",
]


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        edge_offset = int(rng.expovariate(0.01)) * rng.choice([1, -1]) % (len(data) + 1)  # in a header or footer
        offset, length = rng.choice([rng.randint(0, len(data)), edge_offset]), rng.choice([1, 1, 2, 4, 8, 64])
        match rng.randrange(6):
            case 0:
                del data[offset : rng.choice([offset + length, offset + length, None])]
            case 1:
                data[offset:offset] = data[offset : offset + length] * rng.choice([1, 100])
            case 2:
                data[offset:offset] = rng.choice(EDGE_BYTES)
            case 3:
                replacement = rng.choice(EDGE_BYTES)
                data[offset : offset + len(replacement)] = replacement
            case 4 if number := re.compile(rb"\d+").search(data, offset):
                data[number.start() : number.end()] = b"%d" % rng.choice([0, 1, 61, 2**31, 10**12])
            case _:
                data[offset : offset + length] = rng.randbytes(length)
    return bytes(data)


def mutate_value(rng, value):
    """Replace or delete one random element of the nested list or dict `value`, in place."""
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], dict | list) and value[key] and rng.random() < 0.75:
        mutate_value(rng, value[key])
    elif rng.random() < 0.2:
        del value[key]
    else:
        value[key] = copy.deepcopy(rng.choice(EDGE_VALUES))


def mutate_json(rng, document):
    if rng.random() < 0.3:
        return mutate_bytes(rng, json.dumps(document).encode())
    mutate_value(rng, document := copy.deepcopy(document))
    return json.dumps(document).encode()


class Fuzzer:
    def __init__(self, directory, seed=0):
        self.server, self.seed = Server(directory, train=False), seed
        self.temp_path = directory.with_name("model.safetensors")
        self.models_by_type = {
            input_type: models.train_cached_model(input_type) for input_type in ("numbers", "records", "births")
        }
        for input_type, model in self.models_by_type.items():
            Store(directory).publish(input_type, model)
        self.rows = {
            "numbers": models.make_numeric_rows(40).tolist(),
            "records": models.make_records(40),
            "births": models.make_birth_records(40),
        }
        self.files = [("births", astrodatabank.build_export(*map(astrodatabank.build_entry, range(5))))]
        for input_type in ("records", "births"):
            names = [*self.rows[input_type][0], "label"]
            rows = [[*row.values(), index % 2] for index, row in enumerate(self.rows[input_type])]
            self.files += [(input_type, write(names, rows)) for write in SERIALIZERS]
        np.save(array := io.BytesIO(), models.make_numeric_rows(40))
        self.files += [("numbers", array.getvalue()), ("records", gzip.compress(self.files[1][1], mtime=0))]
        self.files = [(input_type, data if isinstance(data, bytes) else data.read()) for input_type, data in self.files]

    def run(self, seconds=None, cases=None):
        """Return each target's status counts, and the cases that caused a 5xx, a crash or a timeout."""
        targets = {
            "request": self.fuzz_json_request,
            "V2": self.fuzz_v2_request,
            "table": self.fuzz_table_file,
            "model file": self.fuzz_model_file,
        }
        statuses, failures, start = {name: Counter() for name in targets}, [], time.monotonic()
        with self.server as server:
            self._limit_memory()
            for case in count() if cases is None else range(cases):
                if seconds is not None and time.monotonic() - start > seconds:
                    break
                name = list(targets)[case % len(targets)]
                try:
                    response = targets[name](random.Random(f"{self.seed} {case}"))
                except httpx.TransportError as error:
                    failures.append((case, name, repr(error)))
                    server.kill()
                    server.start()
                    self._limit_memory()
                    continue
                statuses[name][response.status_code] += 1
                if response.status_code >= 500:
                    failures.append((case, name, f"{response.url.path}: {response.text}"))
                elif response.status_code == 202:
                    server.post(f"/jobs/{response.json()['id']}/cancel")
        return statuses, failures

    def fuzz_json_request(self, rng):
        input_type = rng.choice(list(self.rows))
        field, rows = "births" if input_type == "births" else "features", self.rows[input_type]
        settings = {"hidden_dims": [4], "epochs": 2, "test_fraction": 0.2, "seed": 1, "missing": "drop"}
        path, document = rng.choice(
            [
                ("/predict", {"model": input_type, "version": 1, "threshold": 0.5, field: rows[:3]}),
                ("/train", {"model": "new", field: rows, "labels": [0, 1] * 20, "weights": [1] * 40, **settings}),
                (
                    "/charts",
                    {"births": [{"date": "1950-06-01", "time": "12:30", "zone": "Europe/Paris", **COORDINATES}]},
                ),
            ]
        )
        return self._post(path, content=mutate_json(rng, document), headers=JSON_HEADERS)

    def fuzz_v2_request(self, rng):
        X, headers, tail = models.make_numeric_rows(2), {}, b""
        input_type, inputs = "numbers", [{"name": "features", "shape": [2, 8], "datatype": "FP64", "data": X.tolist()}]
        if rng.random() < 0.4:
            input_type, row = "records", self.rows["records"][0]
            types = {name: "BYTES" if isinstance(value, str) else "FP64" for name, value in row.items()}
            inputs = [{"name": name, "shape": [1], "datatype": types[name], "data": [row[name]]} for name in row]
        if rng.random() < 0.5:
            for tensor in inputs:
                data = tensor.pop("data")
                data = b"\4\0\0\0Lyon" if tensor["datatype"] == "BYTES" else np.array(data).tobytes()
                tensor["parameters"], tail = {"binary_data_size": len(data)}, tail + data
        document = {"id": "1", "inputs": inputs, "outputs": [{"name": "labels", "parameters": {"binary_data": True}}]}
        if tail and rng.random() < 0.4:
            head, tail = json.dumps(document).encode(), mutate_bytes(rng, tail)
        else:
            head = mutate_json(rng, document)
        headers, body = {"Inference-Header-Content-Length": str(len(head))} if tail else {}, head + tail
        if rng.random() < 0.2:
            headers["Content-Encoding"], body = "gzip", gzip.compress(body, mtime=0)
            body = rng.choice([body, mutate_bytes(rng, body)])
        return self._post(f"/v2/models/{input_type}/infer", content=body, headers=headers)

    def fuzz_table_file(self, rng):
        (input_type, data), path = rng.choice(self.files), rng.choice(["/predict", "/predict", "/train", "/preview"])
        mutate_member = data.startswith(b"PK") and rng.random() < 0.7
        data = mutate_zip_member(rng, data) if mutate_member else mutate_bytes(rng, data)
        fields = {} if path == "/preview" else {"model": input_type, "missing": rng.choice(["refuse", "drop"])}
        headers = {"Accept": rng.choice(["text/csv", "application/json"])}
        form = httpx.Request("POST", self.server.url, files={"file": ("rows", data)}, data=fields, headers=FORM_HEADERS)
        body = mutate_bytes(rng, form.read()) if rng.random() < 0.15 else form.read()
        return self._post(path, content=body, headers=headers | FORM_HEADERS)

    def fuzz_model_file(self, rng):
        """Upload a corrupted model file, half the time with a valid checksum. An accepted file must be usable."""
        input_type = rng.choice(list(self.models_by_type))
        if rng.random() < 0.5:
            models.save_mutated_model(
                self.models_by_type[input_type], self.temp_path, lambda description, _: mutate_value(rng, description)
            )
            data = self.temp_path.read_bytes()
        else:
            save_model(self.models_by_type[input_type], self.temp_path)
            data = mutate_bytes(rng, self.temp_path.read_bytes())
        name = f"upload-{input_type}"
        response = self._post(f"/models/{name}/versions", content=data, headers={"Content-Type": BINARY_TYPE})
        if not response.is_success:
            return response
        version = response.json()["version"]
        rows = {"births" if input_type == "births" else "features": self.rows[input_type][:2]}
        responses = [response, self._post("/predict", json={"model": name, "version": version, **rows})]
        responses += map(self.server.get, (f"/models/{name}", f"/v2/models/{name}/versions/{version}"))
        responses.append(self.server.delete(f"/models/{name}/versions/{version}"))
        return next((candidate for candidate in responses if candidate.status_code >= 500), response)

    def _post(self, path, **request):
        return self.server.post(path, timeout=TIMEOUT_SECONDS, **request)

    def _limit_memory(self):
        process = psutil.Process(self.server.process.pid)
        if hasattr(process, "rlimit"):  # macOS cannot limit another process
            process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + MEMORY_HEADROOM,) * 2)


def mutate_zip_member(rng, data):
    """Return the workbook `data` as a valid ZIP archive with one corrupted member."""
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(result := io.BytesIO(), "w") as target:
        member_name = rng.choice([name for name in source.namelist() if name.startswith("xl/") and "theme" not in name])
        for name in source.namelist():
            target.writestr(name, mutate_bytes(rng, source.read(name)) if name == member_name else source.read(name))
    return result.getvalue()
