"""How often the evidence test and a study are right, how steady they are, and what they cost.

    python benchmarks/evidence.py               # their time, beside default training
    python benchmarks/evidence.py --runs 75     # false positives and power, on simulated labels
    python benchmarks/evidence.py --drops 20    # how far z moves when 1% of the births are dropped

All need a table of real births, such as the Open Gauquelin Database's, with the columns utc, latitude, longitude,
country, series and occupation. The test was developed on an effect of Mars, so the planted effects are other ones.
Each scenario's own count goes to the standard error stream.
"""

import argparse
import csv
import multiprocessing
import os
import sys
import time
from collections import defaultdict
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from statistics import NormalDist

import numpy as np

import bernoullinet
from bernoullinet.births.fields.dates import UNIX_EPOCH_JD
from bernoullinet.charts import Recipe, feature_names, features, read_records
from bernoullinet.datasets.controls import add_controls
from bernoullinet.datasets.dataset import Dataset
from bernoullinet.encoding.signature import Signature
from bernoullinet.evidence.cohort import Cohort
from bernoullinet.evidence.features import StandardizedFeatures
from bernoullinet.evidence.overall import SIGNIFICANCE_LEVEL, run_overall_test
from bernoullinet.evidence.replication import run_replication_test
from bernoullinet.evidence.study.result import run_study
from bernoullinet.evidence.verdict import build_evidence_report
from bernoullinet.network.formulas import sigmoid
from bernoullinet.network.monitor import Monitor
from bernoullinet.settings.training import EvidenceSettings, StudySettings
from common import ROOT, print_table, time_contenders

BIRTHS = ROOT.parent / "shared/data/gauquelin/births.csv"
BIRTH_COLUMNS = ["utc", "latitude", "longitude"]
YEAR = 365.2425
NATAL, EVENT = Recipe(name="natal"), Recipe(name="event")
MARS = ("mars_sector_1", "mars_sector_4")
PLANTED = {  # each is present in about a sixth of births
    "Jupiter in sectors 3 and 10": ("jupiter_sector_3", "jupiter_sector_10"),
    "Moon in Taurus or Scorpio": ("moon_sign_taurus", "moon_sign_scorpio"),
    "Sun trine Moon": ("sun_trine_moon",),
    "Venus in sectors 2 and 8": ("venus_sector_2", "venus_sector_8"),
}
SHARED = ("moon_sign_leo", "saturn_sector_7")  # an effect of two planets, which are never tested as a pair
ODDS_RATIO = 1.5
TRANSIT = "transit_saturn_square_sun"
CLUSTERED_ROW_COUNT = 4000
NULL = "none"  # the effect
ONE_THREAD = {"BERNOULLINET_THREADS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def standardize_features(dataset, cohort):
    return StandardizedFeatures(dataset.signature.feature_names, dataset.values, dataset.origin, cohort.rows)


def ignore_cancellation():
    pass


def has_any_feature(names, births, recipe=NATAL):
    return features(recipe, births)[:, [feature_names(recipe).index(name) for name in names]].any(axis=1)


def sample_labels(logits, rng):
    return (rng.random(len(logits)) < sigmoid(logits)).astype(np.uint8)


def build_dataset(births, y=None, recipe=NATAL, values=None):
    signature = Signature(recipe=recipe, feature_names=feature_names(recipe), labels=(0, 1))
    values = features(recipe, births) if values is None else values
    y = np.ones(len(births), np.uint8) if y is None else y
    notes = {"rows_read": len(y), "rows": len(y), "rows_dropped": 0, "dropped": {}}
    return Dataset(signature, values, np.zeros(values.shape[1]), y, births=births, notes=notes)


class OverallTest:
    """The overall test on fixed births, whose charts and design are computed once."""

    def __init__(self, births, recipe=NATAL):
        dataset = build_dataset(births, recipe=recipe)
        self.cohort = Cohort(births, dataset.y, ignore_cancellation)
        self.features = standardize_features(dataset, self.cohort)

    def compute_p_value(self, y):
        return run_overall_test(self.cohort, self.features, self.cohort.fit_labels(y[self.cohort.rows])).p_value


class BirthSample:
    """Real births, and ways to label them. The nulls use nothing but era, season, country and hour."""

    def __init__(self, path, count, rng):
        with Path(path).open(encoding="utf-8", newline="") as file:
            records = list(csv.DictReader(file))
        self.records = [records[i] for i in rng.permutation(len(records))[:count]]
        self.births = read_records([{name: record[name] for name in BIRTH_COLUMNS} for record in self.records])
        self.champion = self.has_value("series", "A1")
        self.country = np.unique([record["country"] for record in self.records], return_inverse=True)[1]
        self.year = 1970 + (self.births[:, 0] - UNIX_EPOCH_JD) / YEAR
        self.era = np.clip((self.year - 1887) / 35, -2.5, 2.5)
        self.season = self.year % 1
        self.hour = (self.births[:, 0] + 0.5 + self.births[:, 2] / 360) % 1

    def has_value(self, column, value):
        return np.array([value in record[column].split("+") for record in self.records], np.uint8)

    @cached_property
    def overall_test(self):
        return OverallTest(self.births)

    @property
    def nulls(self):
        return {
            "smooth": self.sample_smooth_logits,
            "stepped": self.sample_stepped_logits,
            "tree-fitted": self.get_tree_logits,
            "interactions": self.sample_interaction_logits,
        }

    def _sample_levels(self, rng, deviation, codes):
        codes = np.unique(np.floor(codes), return_inverse=True)[1]
        return rng.normal(0, deviation, codes.max() + 1)[codes]

    def _sample_cosine(self, rng, phase):
        return np.cos(2 * np.pi * (phase + rng.random()))

    def sample_smooth_logits(self, rng):
        waves = 0.3 * self._sample_cosine(rng, self.season) + 0.3 * self._sample_cosine(rng, self.hour)
        return (
            -0.6
            + self.era
            + 0.4 * self._sample_cosine(rng, self.year / 30)
            + waves
            + self._sample_levels(rng, 0.4, self.country)
        )

    def sample_stepped_logits(self, rng):
        steps = ((0.7, self.year / 7 + rng.random()), (0.4, self.season * 4), (0.4, self.hour * 4), (0.5, self.country))
        return -1.2 + 1.5 * (self.year > 1900) + sum(self._sample_levels(rng, *step) for step in steps)

    def get_tree_logits(self, rng):
        return self._tree_logits

    @cached_property
    def _tree_logits(self):
        from sklearn.ensemble import HistGradientBoostingClassifier

        covariates = np.column_stack([self.year, self.season, self.country, self.hour])
        trees = HistGradientBoostingClassifier(max_depth=4, early_stopping=False, class_weight="balanced")
        return trees.fit(covariates, self.champion).decision_function(covariates)

    def sample_interaction_logits(self, rng):
        season, hour = self._sample_cosine(rng, self.season), self._sample_cosine(rng, self.hour)
        by_country = (
            self._sample_levels(rng, 0.5, self.country) * self.era + self._sample_levels(rng, 0.3, self.country) * hour
        )
        return self.sample_smooth_logits(rng) + 0.4 * self.era * (season + hour) + 0.3 * season * hour + by_country

    def make_null_scenario(self, logits):
        return lambda rng: self.overall_test.compute_p_value(sample_labels(logits(rng), rng))

    def make_effect_scenario(self, names):
        effect = np.log(ODDS_RATIO) * has_any_feature(names, self.births)
        return self.make_null_scenario(lambda rng: self.sample_smooth_logits(rng) + effect)

    def make_duplicate_scenario(self, shift):
        """Random labels, where 30% of the people come again with the same label and a slightly different birth."""
        people = int(CLUSTERED_ROW_COUNT / 1.3)
        person = np.arange(CLUSTERED_ROW_COUNT) % people
        tester = OverallTest(self.births[person] + np.outer(np.arange(CLUSTERED_ROW_COUNT) >= people, shift))
        return lambda rng: tester.compute_p_value(sample_labels(np.zeros(people), rng)[person])

    def make_cohort_scenario(self, days, logits):
        """The people's places and clock times on dates close together, with logits that depend on the day."""
        births = self.births[:CLUSTERED_ROW_COUNT].copy()
        day = np.random.default_rng(days).integers(days, size=len(births))
        births[:, 0] = 2_438_000.5 + day + (births[:, 0] + 0.5) % 1
        tester = OverallTest(births)
        return lambda rng: tester.compute_p_value(sample_labels(logits(day, rng), rng))

    def make_weekend_scenario(self):
        return self.make_cohort_scenario(90, lambda day, rng: -1.0 * np.isin(day % 7, (0, 6)))  # day 0 is a Sunday

    def make_weekly_scenario(self):
        return self.make_cohort_scenario(
            730, lambda day, rng: self._sample_levels(rng, 0.5, (day + rng.integers(7)) / 7)
        )

    def run_event_test(self, ratio, rng):
        """An event that peaks at 25 and in summer, and is `ratio` times as likely in the transit."""
        births = self.births[: len(self.births) // 2].copy()  # each has a control as well
        pending = np.arange(len(births))
        while len(pending):
            days = births[pending, 0] + YEAR * (16 + rng.gamma(4, 3, len(pending)))
            births[pending, 3] = np.round(days)
            probability = 0.6 - 0.4 * np.cos(2 * np.pi * (days - UNIX_EPOCH_JD) / YEAR)
            if ratio != 1:
                in_transit = has_any_feature([TRANSIT], births[pending], Recipe(name="event", groups=["transits"]))
                probability /= np.where(in_transit, 1, ratio)
            pending = pending[rng.random(len(pending)) > probability]
        rows = add_controls(build_dataset(births, recipe=EVENT, values=np.empty((len(births), 0))))
        rows = replace(rows, values=features(EVENT, rows.births), origin=np.zeros(len(feature_names(EVENT))))
        cohort = Cohort(rows.births, rows.y, ignore_cancellation, groups=rows.groups)
        return run_overall_test(cohort, standardize_features(rows, cohort), cohort.fit_labels(cohort.y)).p_value

    def run_group_study(self, logits, rng):
        """The p-values of a group's sectors, and of Mars by name.

        Gauquelin's people have an excess of Mars in these sectors, which any group of them would inherit. So each
        birth is first moved by up to three years, at nearly the same season and the same clock time.
        """
        births = self.births[sample_labels(logits(rng) - 1, rng) == 1]
        births[:, 0] += 365 * rng.choice([-3, -2, -1, 1, 2, 3], len(births)) + rng.integers(-10, 11, len(births))
        result = run_study(build_dataset(births, values=np.empty((len(births), 0))), StudySettings(hypotheses=[MARS]))
        return min(planet["p_value"] for planet in result["sectors"]), result["p_value"]

    def make_replication_scenario(self, logits):
        """A model's score on new people, where it has learned the era from the slow planets on other ones."""
        from sklearn.linear_model import RidgeClassifier

        X = features(NATAL, self.births)
        half = len(X) // 2
        training_labels = sample_labels(logits(np.random.default_rng(0)), np.random.default_rng(1))
        score = RidgeClassifier().fit(X[:half], training_labels[:half]).decision_function(X[half:])
        test_logits = logits(np.random.default_rng(0))[half:]
        return lambda rng: run_replication_test(self.births[half:], sample_labels(test_logits, rng), score)["p_value"]


def iter_scenarios(people):
    """Each one's effect, its rows in the table, its name, and what makes it.

    What is made is a function from a generator to a p-value for each of those rows.
    """
    for name, logits in people.nulls.items():
        yield NULL, ["labels follow era, season, country and hour"], name, partial(people.make_null_scenario, logits)
    close = ["repeats, twins, weekends or weekly rates"]
    yield NULL, close, "30% entered twice, 0.001° apart", partial(people.make_duplicate_scenario, [0, 0.001, 0.001, 0])
    yield NULL, close, "30% have a twin 10 minutes later", partial(people.make_duplicate_scenario, [10 / 1440, 0, 0, 0])
    yield NULL, close, "rarer at weekends, over 90 days", people.make_weekend_scenario
    yield NULL, close, "a rate for each week, over 2 years", people.make_weekly_scenario
    yield NULL, ["events that peak at 25 and in summer"], "events", lambda: partial(people.run_event_test, 1)
    studies = ["a study's sectors", "a study of Mars by name"]
    for name, logits in people.nulls.items():
        yield NULL, studies, name, partial(partial, people.run_group_study, logits)
    for name, logits in people.nulls.items():
        yield NULL, ["a saved model on new births"], name, partial(people.make_replication_scenario, logits)
    effect = f"odds ratio {ODDS_RATIO}"
    yield effect, ["events under a transit"], TRANSIT, lambda: partial(people.run_event_test, ODDS_RATIO)
    for name, names in PLANTED.items():
        yield effect, ["two sectors, two signs or an aspect"], name, partial(people.make_effect_scenario, names)
    yield effect, ["shared between two planets"], " or ".join(SHARED), partial(people.make_effect_scenario, SHARED)


def count_detections(people, runs, seed, index):
    """For one of the scenarios: its effect and each of its rows, with how many runs detected something."""
    effect, rows, name, make = list(iter_scenarios(people))[index]
    start, run = time.process_time(), make()
    p_values = [np.atleast_1d(run(np.random.default_rng([seed, index, k]))) for k in range(runs)]
    detections = np.sum(np.array(p_values) < SIGNIFICANCE_LEVEL, axis=0).tolist()
    print(f"{rows[0]}: {name}: {detections} in {time.process_time() - start:.1f} s", file=sys.stderr)
    return [(effect, row, count) for row, count in zip(rows, detections, strict=True)]


def simulate_scenarios(people, runs, seed, mapping=map):
    """By effect and row of the table, the detections in each of the row's scenarios."""
    detections = defaultdict(list)
    for scenario in mapping(partial(count_detections, people, runs, seed), range(len(list(iter_scenarios(people))))):
        for effect, row, count in scenario:
            detections[effect, row].append(count)
    return detections


def print_error_rates(people, runs, seed):
    os.environ.update(ONE_THREAD)  # in each of the pool's processes
    with multiprocessing.get_context("spawn").Pool() as pool:
        detections = simulate_scenarios(people, runs, seed, pool.imap)
    rows = [(*case, f"{sum(counts)} of {runs * len(counts)}") for case, counts in detections.items()]
    print_table(["effect", "case", "detected"], rows)


def measure_stability(people, drops, seed):
    """For real labels: z on all of the births, and how far it moves when a random 1% are dropped.

    A list of events would move further, since some of the people would get new partners.
    """
    labelings = {f"series {name}": people.has_value("series", name) for name in ("A1", "A2", "A3", "A4", "A5", "A6")}
    labelings |= {f"{name}s": people.has_value("occupation", name) for name in ("physician", "painter")}

    def compute_z_scores(rows):
        tester = OverallTest(people.births[rows])
        return [-NormalDist().inv_cdf(tester.compute_p_value(y[rows])) for y in labelings.values()]

    rng = np.random.default_rng(seed)
    count = len(people.births)
    full_z = np.array(compute_z_scores(np.arange(count)))
    shifts = np.abs([compute_z_scores(rng.permutation(count)[count // 100 :]) - full_z for _ in range(drops)])
    for name, z, shift in zip(labelings, full_z, shifts.T, strict=True):
        yield name, f"{z:.2f}", f"{np.median(shift):.2f}", f"{shift.max():.2f}", int(np.sum(shift < 0.3))


def print_timings(path):
    """Training and the study include reading the file. The evidence test is timed apart, on the training's charts."""
    people = BirthSample(path, None, np.random.default_rng(0))
    dataset = build_dataset(people.births, people.champion)
    runs = {
        "default training": lambda: bernoullinet.train(
            path, label="series", positive_label="A1", evidence=False, device="cpu"
        ),
        "the evidence test": lambda: build_evidence_report(dataset, EvidenceSettings(), None, Monitor()),
        "a study of Mars": lambda: bernoullinet.study(path, hypotheses=[MARS]),
    }
    seconds = time_contenders(runs, rounds=3, pause=0.2)
    print_table(
        ["seconds", *seconds],
        [[f"{len(people.births):,} births", *(f"{duration:.2f}" for duration in seconds.values())]],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--births", type=Path, default=BIRTHS)
    parser.add_argument("--runs", type=int, help="Simulate each scenario this many times.")
    parser.add_argument("--drops", type=int, help="Drop 1%% of the births this many times.")
    parser.add_argument("--people", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    generator = np.random.default_rng(args.seed)
    if args.runs:
        print_error_rates(BirthSample(args.births, args.people, generator), args.runs, args.seed)
    elif args.drops:
        header = ["labels", "z", "median move", "largest move", f"under 0.3, of {args.drops}"]
        print_table(header, measure_stability(BirthSample(args.births, None, generator), args.drops, args.seed))
    else:
        print_timings(args.births)
