"""Scoring a large file with the command, beside pandas and Polars: start-up, reading and writing included.

python benchmarks/files.py [ROWS]. Needs pandas and Polars, and 1 GB of disk at the default 1,000,000 rows.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from common import format_ratio, measure_command, print_table

COLUMN_COUNT = 40
COMMAND = Path(sys.executable).with_name("bernoullinet")

# Every peer does what the command does: it reads the file, runs a network of the same shape, and writes the rows again
# with a probability and a label. The weights do not change the cost, and NumPy alone starts faster than any framework.
NETWORK = f"""
import sys, numpy as np
path, names = sys.argv[1], [f"f{{i}}" for i in range({COLUMN_COUNT})]
rng = np.random.default_rng(0)
W1, W2, W3 = (rng.normal(0, 0.1, shape).astype("f") for shape in [({COLUMN_COUNT}, 64), (64, 32), 32])
def answers(X):
    parts = np.array_split(X, 1 + len(X) // 4096)
    z = np.concatenate([np.maximum(np.maximum(part @ W1 + 0.1, 0) @ W2 + 0.1, 0) @ W3 for part in parts])
    return {{"probability": 1 / (1 + np.exp(-z)), "label": (z >= 0).astype(int)}}
"""
# Arrow is pandas' fastest reader, and writes CSV several times as fast as `to_csv`.
PANDAS = """
import pandas as pd, pyarrow.csv
from functools import partial
read = {"csv": pd.read_csv, "jsonl": partial(pd.read_json, lines=True), "parquet": pd.read_parquet}[path.split(".")[-1]]
frame = read(path, engine="pyarrow")
frame = pd.concat([frame, pd.DataFrame(answers(frame[names].to_numpy("f")))], axis=1)
if path.endswith(".parquet"):
    frame.to_parquet(sys.argv[2])
else:
    pyarrow.csv.write_csv(pyarrow.table(frame), sys.argv[2])
"""
# Polars streams. CSV cells stay text, which keeps them as they were written and saves printing them again.
POLARS = """
import polars as pl
from functools import partial
scan = {"csv": partial(pl.scan_csv, infer_schema=False), "jsonl": pl.scan_ndjson, "parquet": pl.scan_parquet}
rows = scan[path.split(".")[-1]](path)
scored = rows.map_batches(
    lambda frame: frame.with_columns(**answers(frame.select(names).cast(pl.Float32).to_numpy())),
    schema={**rows.collect_schema(), "probability": pl.Float32, "label": pl.Int64},
    streamable=True,
)
(scored.sink_parquet if path.endswith(".parquet") else scored.sink_csv)(sys.argv[2])
"""


def make_dataset(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(COLUMN_COUNT, rows)).round(4)
    y = X[0] * X[1] + X[2] + rng.normal(size=rows) > 0
    return pl.DataFrame({f"f{i}": column for i, column in enumerate(X)} | {"y": y.astype(int)})


def compare_commands(path, model):
    """The seconds, peak MB and output MB of the command, of pandas and of Polars, each in its fastest run."""
    scored = path.with_name("scored.parquet" if path.suffix == ".parquet" else "scored.csv")
    commands = [[COMMAND, "predict", path, "-o", scored, *model]]
    commands += [[sys.executable, "-c", NETWORK + peer, path, scored] for peer in (PANDAS, POLARS)]
    runs = [[] for _ in commands]
    for _ in range(5 if path.stat().st_size < 2**20 else 2):
        for command, results in zip(commands, runs, strict=True):
            results.append((*measure_command(*command), scored.stat().st_size / 1e6))
            scored.unlink()
    return list(map(min, runs))


def main(directory, row_count):
    frame = make_dataset(row_count)
    small = directory / "small.csv"
    frame[:1000].write_csv(small)
    frame.write_csv(directory / "rows.csv")
    frame[: row_count // 4].write_ndjson(directory / "rows.jsonl")
    frame.write_parquet(directory / "rows.parquet")
    model = ["--model", "bench", "--models", directory / "models", "--device", "cpu"]
    measure_command(
        COMMAND, "train", small, *model, "--label", "y", "--hidden-dims", "64,32", "--epochs", "2", "--no-population"
    )
    measure_command(COMMAND, "predict", small, *model)  # it may have to compile

    files = {
        "1,000, CSV": small,
        f"{row_count:,}, CSV": directory / "rows.csv",
        f"{row_count // 4:,}, JSON Lines to CSV": directory / "rows.jsonl",
        f"{row_count:,}, Parquet": directory / "rows.parquet",
    }
    lines = []
    for name, path in files.items():
        results = compare_commands(path, model)
        (seconds, memory, _), *peers = results
        cells = [f"{format_ratio(peer[0] / seconds)} ({peer[1]:,.0f} MB)" for peer in peers]
        output_sizes = ", ".join(f"{size:.3g}" for _, _, size in results)
        lines.append([name, f"{seconds:.1f} s ({memory:,.0f} MB)", *cells, output_sizes])
    header = ["`bernoullinet predict`", "over pandas", "over Polars", "their outputs, MB"]
    print_table([f"rows of {COLUMN_COUNT} numbers", *header], lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
