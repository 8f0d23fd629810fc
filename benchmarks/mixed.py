"""What a chart costs a model of the user's columns, and how much of a planted chart effect that model learns.

    python benchmarks/mixed.py [--runs 4] [--verdict-runs 100]

The births are real, and the columns and labels are simulated. Losses are expected values on births not trained on.
"""

import argparse
import csv

import numpy as np

import bernoullinet
from bernoullinet.charts import read_records
from bernoullinet.network.formulas import sigmoid
from common import print_table
from evidence import BIRTH_COLUMNS, BIRTHS, PLANTED, YEAR, has_any_feature, sample_labels

ROW_COUNTS = (3000, 6000, 12_000)
TEST_ROW_COUNT = 5000
ODDS_RATIOS = (1, 2)
COLUMNS = ["age", "sex", "weight", "smoker", "region"]


class Simulation:
    def __init__(self):
        with BIRTHS.open(encoding="utf-8") as file:
            self.records = [{name: row[name] for name in BIRTH_COLUMNS} for row in csv.DictReader(file) if row["utc"]]
        self.births = read_records(self.records)

    def sample_rows(self, row_count, rng):
        """Return births with columns, their array, and their logits. Age follows the era, as the slow planets do."""
        indices = rng.permutation(len(self.births))[:row_count]
        years = self.births[indices, 0] / YEAR
        age = 55 - 10 * (years - years.mean()) / years.std() + rng.normal(0, 8, row_count)
        is_male, is_smoker = rng.random((2, row_count)) < [[0.5], [0.3]]
        weight, region = rng.normal(70 + 10 * is_male, 12), rng.integers(5, size=row_count)
        logits = (age - 55) / 14 + 0.5 * is_male + is_smoker * (0.3 + 0.8 * (age > 60)) + ((weight - 72) / 25) ** 2
        logits += 0.2 * region - 1.8
        values = [age.round(), np.where(is_male, "M", "F"), weight.round(), 1 * is_smoker, np.array([*"ABCDE"])[region]]
        columns = {name: [self.records[index][name] for index in indices] for name in BIRTH_COLUMNS}
        columns = {name: np.array(cells) for name, cells in (columns | dict(zip(COLUMNS, values, strict=True))).items()}
        return columns, self.births[indices], logits

    def compare_models(self, row_count, odds_ratio, seed):
        """Return the mixed model's loss relative to the columns-only model's, and the log odds ratio that it learns."""
        rng = np.random.default_rng([seed, row_count])
        columns, births, logits = self.sample_rows(row_count + TEST_ROW_COUNT, rng)
        is_exposed = has_any_feature(list(PLANTED.values())[seed % len(PLANTED)], births)
        logits += np.log(odds_ratio) * is_exposed
        train, test = slice(row_count), slice(row_count, None)
        y, p = sample_labels(logits[train], rng), sigmoid(logits[test])
        losses, z = [], []
        for names, settings in ((COLUMNS, {}), (list(columns), {"recipe": "natal"})):
            rows = {name: columns[name][train] for name in names}
            model = bernoullinet.train(rows, y, columns=COLUMNS, evidence=False, seed=seed, device="cpu", **settings)
            p_hat = bernoullinet.predict(model, {name: columns[name][test] for name in names}).probabilities
            p_hat = p_hat.astype(np.float64).clip(1e-7, 1 - 1e-7)
            losses.append(-np.mean(p * np.log(p_hat) + (1 - p) * np.log1p(-p_hat)))
            z.append(np.log(p_hat) - np.log1p(-p_hat))
        chart_logits = z[1] - z[0]
        return losses[1] / losses[0], chart_logits[is_exposed[test]].mean() - chart_logits[~is_exposed[test]].mean()

    def is_verdict_false(self, row_count, seed):
        rng = np.random.default_rng([seed, 1])
        columns, _, logits = self.sample_rows(row_count, rng)
        settings = {"recipe": "natal", "columns": COLUMNS, "population": False, "epochs": 1, "device": "cpu"}
        model = bernoullinet.train(columns, sample_labels(logits, rng), **settings)  # the verdict ignores the network
        return model.report["evidence"]["verdict"] == "detected"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--verdict-runs", type=int, default=100)
    arguments = parser.parse_args()
    simulation, rows = Simulation(), []
    for row_count in ROW_COUNTS:
        for odds_ratio in ODDS_RATIOS:
            results = [simulation.compare_models(row_count, odds_ratio, seed) for seed in range(arguments.runs)]
            ratios, effects = np.array(results).T
            learned = f"{effects.mean() / np.log(odds_ratio):.0%}" if odds_ratio != 1 else ""
            rows.append(
                [f"{row_count:,}", odds_ratio, f"{ratios.mean() - 1:+.2%}", f"{ratios.max() - 1:+.2%}", learned]
            )
    header = ["births", "planted odds ratio", "log-loss against columns alone", "in the worst run", "effect learned"]
    print_table(header, rows)
    false_count = sum(simulation.is_verdict_false(ROW_COUNTS[0], seed) for seed in range(arguments.verdict_runs))
    print(f"With labels that follow only the columns, {false_count} of {arguments.verdict_runs} verdicts are false.")


if __name__ == "__main__":
    main()
