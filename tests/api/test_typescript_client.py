"""Type-checks a TypeScript client that is generated from the OpenAPI document."""

import json
import subprocess

import pytest

from bernoullinet.api.routes import create_routes
from support import ROOT, skip_missing_prerequisite

pytestmark = pytest.mark.long

MODULES = ROOT / "tests/api/typescript/node_modules"
PROGRAM = """
import createClient from "openapi-fetch";
import type { paths } from "./api.js";

const client = createClient<paths>();
const births = [{ date: "1924-04-24", time: "20:00", latitude: 48.86, longitude: 2.34 }];
const { data } = await client.POST("/predict", { body: { model: "m", births } });
export const probabilities: number[] | undefined = data?.probabilities;
export const ids: (number | string | null)[] | null | undefined = data?.ids;
export const doubtfulCount: number | undefined = data?.doubtful_times?.united_states_before_1967;
await client.POST("/predict", { body: { births: [{ utc: "1924-04-24T19:00Z", place: "Paris", id: 7, age: 36 }] } });
await client.POST("/predict", { body: { features: [{ age: 36, sex: "F", weight: null }] } });
// @ts-expect-error: a birth needs utc or date
await client.POST("/predict", { body: { births: [{ place: "Paris" }] } });
// @ts-expect-error: a cell is not a list
await client.POST("/predict", { body: { features: [{ age: [36] }] } });

await client.POST("/train", { body: { model: "m", births, labels: [1], search: { lr: [0.1] } } });
const job = await client.GET("/jobs/{id}", { params: { path: { id: "1" } } });
export const auc: number | undefined = job.data?.report?.test?.auc;
const model = await client.GET("/models/{name}", { params: { path: { name: "m" } } });
export const saved: number | undefined = model.data?.versions[0]?.report?.test?.auc;
// @ts-expect-error
export const wrong: string | undefined = job.data?.report?.test?.auc;
"""


def test_client_generated_with_openapi_typescript_defaults_compiles(tmp_path):
    if not MODULES.exists():
        skip_missing_prerequisite("`make clients` installs openapi-typescript")
    (tmp_path / "node_modules").symlink_to(MODULES)
    (tmp_path / "openapi.json").write_text(json.dumps(create_routes().openapi()))
    (tmp_path / "client.mts").write_text(PROGRAM)
    compiler = ["tsc", "--noEmit", "--strict", "--skipLibCheck", "--target", "es2022", "--module", "nodenext"]
    for tool, *arguments in (["openapi-typescript", "openapi.json", "-o", "api.ts"], [*compiler, "client.mts"]):
        result = subprocess.run([MODULES / ".bin" / tool, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
