"""Held-out metrics must generalize to new people and, with `split_by`, to later rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bernoullinet
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.datasets.splits import split_rows
from bernoullinet.settings.training import TrainSettings
from bernoullinet.tables.memory import wrap_columns
from bernoullinet.training.folds import plan_folds
from bernoullinet.training.trials import build_validation_folds
from support.births import make_births
from support.errors import raises_error

# A large, unregularized network memorizes its training rows, so any leakage inflates the test metrics.
OVERFIT_SETTINGS = {
    "label": "y",
    "hidden_dims": [64],
    "epochs": 40,
    "lr": 0.01,
    "l1": 0,
    "l2": 0,
    "early_stopping": False,
}
SMALL_SETTINGS = {"label": "y", "hidden_dims": [6], "epochs": 15, "lr": 0.02}


def split_columns(columns, /, **options):
    settings = TrainSettings(label="y", **options)
    table = wrap_columns([np.asarray(cells) for cells in columns.values()], list(columns), None)
    dataset = build_dataset(table, settings)
    return dataset, split_rows(dataset, settings)


def to_named_columns(matrix):
    return {f"f{k}": column for k, column in enumerate(matrix.T)}


def count_leaked_groups(split, people):
    return len(np.intersect1d(people[split.test], people[split.train]))


def test_equal_rows_of_few_discrete_columns_are_not_duplicates(interface):
    sizes, rates = [94, 76, 144, 122, 108, 347], np.array([0.97, 0.92, 0.5, 0.37, 0.16, 0.14])
    cells = {"sex": np.repeat(["female", "male"], 3), "class": np.tile([1, 2, 3], 2)}
    y = np.concatenate([np.arange(size) < size * rate for size, rate in zip(sizes, rates, strict=True)])
    model = interface.train({name: np.repeat(cell, sizes) for name, cell in cells.items()} | {"y": y * 1}, label="y")
    np.testing.assert_allclose(interface.predict(cells).probabilities, rates, atol=0.08)
    assert 0.76 < model.report["test"]["auc"] < 0.9


@given(st.integers(0, 999))
def test_correlated_one_hot_columns_do_not_imply_duplicates(seed):
    rng = np.random.default_rng(seed)
    sign = rng.integers(0, 12, 300)
    columns = to_named_columns(np.c_[np.eye(12)[sign], np.eye(4)[sign % 4], np.eye(3)[sign % 3]])
    _, split = split_columns(columns | {"y": rng.integers(0, 2, 300)})
    assert len(np.unique(split.groups)) == 300


@pytest.mark.parametrize(
    "make_records",
    [
        lambda rng: rng.normal(size=(100, 1)),
        lambda rng: rng.normal(size=(20, 4)),
        lambda rng: rng.integers(0, 2, (100, 40)),
    ],
)
@pytest.mark.parametrize("repeat_count", [2, 40])
def test_improbably_equal_rows_are_duplicates(make_records, repeat_count):
    rng = np.random.default_rng(0)
    records = make_records(rng)
    record = np.tile(np.arange(len(records)), repeat_count)
    _, split = split_columns(to_named_columns(records[record]) | {"y": record % 2})
    assert not count_leaked_groups(split, record)


def test_all_zero_rows_in_sparse_table_are_not_duplicates():
    rng = np.random.default_rng(0)
    X = rng.random((1000, 4)) * (rng.random((1000, 4)) < 0.15)
    _, split = split_columns(to_named_columns(X) | {"y": X.sum(axis=1) > 0.5})
    assert np.bincount(split.groups).max() == 1


def test_rows_with_missing_age_are_not_one_group():
    rng = np.random.default_rng(0)
    cabin = rng.choice(["first", "second", "third"], 900)
    age = np.where((cabin == "third") & (rng.random(900) < 0.5), np.nan, rng.integers(1, 80, 900))
    columns = {"sex": rng.choice(["f", "m"], 900), "cabin": cabin, "deck": np.char.upper(cabin), "age": age}
    _, split = split_columns(columns | {"y": rng.integers(0, 2, 900)})
    assert np.bincount(split.groups).max() < 10


def make_repeated_people():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(150), 10)
    X = rng.normal(size=(150, 8))[person] + 0.05 * rng.normal(size=(1500, 8))
    return person, to_named_columns(X.round(4)) | {"y": rng.integers(0, 2, 150)[person]}


def test_repeated_identifier_is_one_group(interface):
    person, columns = make_repeated_people()
    report = interface.train({"person_id": 1000 + person} | columns, **OVERFIT_SETTINGS).report
    low, high = report["test"]["auc_interval"]
    assert low < 0.5 < high and report["data"]["grouped_by"] == ["person_id"]


@pytest.mark.parametrize(
    ("name", "id_format", "options"),
    [
        ("patient", "P-{:03}", {}),
        ("who", "someone {}", {}),
        ("id", "{}", {"ignore": "id"}),
        ("userId", "9007199254740993{:03}", {"columns": "f0"}),
    ],
)
def test_identifiers_of_any_format_group_rows_and_are_not_features(name, id_format, options):
    person, columns = make_repeated_people()
    dataset, split = split_columns({name: list(map(id_format.format, person))} | columns, **options)
    assert not count_leaked_groups(split, person) and name not in [column.name for column in dataset.signature.inputs]


@pytest.mark.parametrize("id_format", ["{}", "S{}"])
def test_few_subjects_with_many_rows_are_grouped(id_format):
    person = np.repeat(np.arange(16), 30)
    columns = {"subject": list(map(id_format.format, person)), "x": np.arange(480) / 7, "y": person % 2}
    dataset, split = split_columns(columns)
    assert not count_leaked_groups(split, person) and dataset.signature.feature_names == ("x",)


def test_id_column_groups_rows_regardless_of_labels():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(40), 5)
    _, split = split_columns({"ID": [f"X{k}" for k in person], "x": rng.random(200), "y": rng.integers(0, 2, 200)})
    assert not count_leaked_groups(split, person)


@pytest.mark.parametrize("values", [(0, 1, None), ("kept", "lost", "")])
def test_label_copy_with_empty_cells_is_detected(values):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 200)
    status = np.array(values)[np.where(rng.random(200) < 0.3, 2, y)]
    dataset, _ = split_columns({"status": status, "x": rng.random(200), "y": y})
    assert dataset.notes["columns_left_out"] == {"status": "is a copy of the label"}


def test_numeric_column_with_constant_label_per_value_groups_rows():
    person, columns = make_repeated_people()
    dataset, split = split_columns({"mrn": 70_000 + 13 * person} | columns)
    assert dataset.notes["grouped_by"] == ["mrn"] and not count_leaked_groups(split, person)


def test_thresholded_score_is_not_an_identifier():
    rng = np.random.default_rng(0)
    score = rng.integers(0, 100, 1000)
    dataset, _ = split_columns({"score": score, "x": rng.random(1000), "y": score >= 60})
    assert dataset.groups is None


def test_identifier_that_connects_all_rows_is_not_used_for_grouping():
    person, columns = make_repeated_people()
    product = np.random.default_rng(1).integers(0, 400, len(person))
    dataset, split = split_columns({"product_id": product, "customer_id": person} | columns)
    assert dataset.notes["grouped_by"] == ["customer_id"] and not count_leaked_groups(split, person)


def test_placeholder_identifier_does_not_group_rows():
    person, columns = make_repeated_people()
    _, split = split_columns({"person_id": np.where(person < 50, -1, person)} | columns)
    assert len(np.unique(split.groups)) == 500 + 100


def test_duplicated_birth_is_one_group(interface):
    records, _ = make_births(700)
    source = np.r_[np.arange(700), np.arange(210)]
    columns = {name: [records[k][name] for k in source] for name in records[0]}
    columns["latitude"] = np.add(columns["latitude"], 0.001 * (np.arange(910) >= 700))
    y = np.random.default_rng(1).integers(0, 2, 700)[source]
    report = interface.train(columns | {"y": y}, **OVERFIT_SETTINGS, evidence=False).report
    assert report["test"]["auc"] < 0.6


def test_distinct_births_with_precomputed_signs_get_a_verdict(interface):
    records, _ = make_births(600)
    rng = np.random.default_rng(0)
    signs = {f"moon_sign_{k + 1}": column for k, column in enumerate(np.eye(12)[rng.integers(0, 12, 600)].T)}
    births = {name: [record[name] for record in records] for name in records[0]}
    report = interface.train(births | signs | {"y": rng.integers(0, 2, 600)}, **SMALL_SETTINGS).report
    assert report["evidence"]["verdict"] == "not_detected"


def test_time_split_reports_performance_on_later_rows(interface):
    rng = np.random.default_rng(0)
    day, x = rng.integers(0, 360, 1000), rng.normal(size=1000).round(3)
    y = (np.where(day < 288, x, -x) + 0.5 * rng.normal(size=1000) > 0) * 1
    columns = {"flown": np.datetime64("2023-01-01") + day, "x": x, "y": y}
    model = interface.train(columns, label="y", split_by="flown")
    assert model.signature.feature_names == ("x",) and model.report["test"]["auc"] < 0.2


@pytest.mark.parametrize(
    "format_day",
    [
        lambda day: day.toordinal() / 7,
        lambda day: f"{day:%d/%m/%Y}",
        lambda day: f"{day:%m/%d/%Y} 7:30 pm",
        lambda day: f"{day:%d %B %Y}",
        lambda day: f"{day}T23:00-05:00",
        lambda day: f"{day:%Y-%m}",
        lambda day: f"{day.month}/{day.day}/{day:%y} 19:30",
        lambda day: f"{day:%d-%b-%y}",
        lambda day: f"{day:%b-%y}",
        lambda day: f"{day:%B %Y}",
        lambda day: f"{day:%m/%Y}",
    ],
)
def test_latest_rows_are_test_rows_in_any_date_format(format_day):
    rng = np.random.default_rng(0)
    days = np.datetime64("2022-06-01") + rng.integers(0, 600, 300)
    cells = np.array([format_day(day) for day in days.tolist()])
    _, split = split_columns({"when": cells, "x": rng.random(300), "y": rng.integers(0, 2, 300)}, split_by="when")
    assert days[split.train].max() < days[split.validation].min()
    assert days[split.validation].max() < days[split.test].min()
    assert not count_leaked_groups(split, cells) and abs(len(split.test) - 60) < 12


@pytest.mark.parametrize(
    ("cells", "code", "values"),
    [
        (["2024-01-01"] * 39 + ["soon"], "invalid_date", ["row 40, column 'when'", "'soon'"]),
        (["2024-01-01"] * 39 + [""], "missing_value", ["row 40, column 'when'"]),
        (["01/02/2024", "02/01/2024"] * 20, "ambiguous_date", ["'when'", "`date_order`"]),
        (["23/01/24", "24/01/23"] * 20, "ambiguous_date", ["'when'", "`date_order`"]),
        ([5] * 40, "single_class", ["test rows", "no rows"]),
        ([k % 2 for k in range(40)], "single_class", ["20 rows", "labelled 1"]),
    ],
)
def test_invalid_split_by_column_is_rejected(cells, code, values):
    with raises_error(code, *values):
        split_columns({"when": cells, "x": np.arange(40) / 7, "y": np.arange(40) % 2}, split_by="when")


@pytest.mark.parametrize(("order", "last"), [("day_first", "01/05/2024"), ("month_first", "05/01/2024")])
def test_date_order_resolves_ambiguous_dates(order, last):
    cells = np.repeat([f"0{day}/0{6 - day}/2024" for day in range(1, 6)], 10)
    columns = {"when": cells, "x": np.arange(50) / 7, "y": np.arange(50) % 2}
    assert set(cells[split_columns(columns, split_by="when", date_order=order)[1].test]) == {last}


@pytest.mark.parametrize(
    "date_format", ["%m/%d/%y", "%d.%m.%y", "%y-%m-%d", "%d-%b-%y", "%Y-%m", "%b %Y", "%b-%y", "Q1 %Y"]
)
def test_dates_and_months_are_not_categorical(date_format):
    days = np.datetime64("2022-06-01") + 31 * (np.arange(200) % 20)
    columns = {
        "when": [day.strftime(date_format) for day in days.tolist()],
        "age": ["10-12", "1.2.10", "5-Star", "May"] * 50,
    }
    dataset, _ = split_columns(columns | {"y": np.arange(200) % 3 == 0})
    kinds = {spec.name: spec.kind for spec in dataset.signature.inputs}
    is_ambiguous = date_format in ("%m/%d/%y", "%d.%m.%y", "%y-%m-%d")  # no day is above 12
    assert kinds == {"age": "category"} | ({} if is_ambiguous else {"when": "timestamp"})


def test_early_stopping_and_cross_validation_respect_time_order():
    rng = np.random.default_rng(0)
    week = rng.integers(0, 52, 400)
    dataset, split = split_columns({"week": week, "x": rng.random(400), "y": rng.integers(0, 2, 400)}, split_by="week")
    folds = plan_folds(dataset.y, TrainSettings(folds=4), split, 1)
    pairs = [(fold.train, fold.validation) for fold in folds] + [(fold.validation, fold.test) for fold in folds]
    for earlier, later in pairs + build_validation_folds(dataset.y, split, 5, 0):
        assert week[earlier].max() < week[later].min()
    assert sum(len(fold.test) for fold in folds) == pytest.approx(320, abs=10)


def test_time_split_does_not_hold_out_parent_training_rows():
    rng = np.random.default_rng(0)
    rows = {"week": np.arange(200), "x": rng.random(200), "y": rng.integers(0, 2, 200)}
    parent = bernoullinet.train(rows, **SMALL_SETTINGS, ignore="week", test_fraction=0)
    child = bernoullinet.train(rows, label="y", epochs=1, split_by="week", continue_from=parent)
    assert child.report["test"] is None and any("no test partition" in line for line in child.report["warnings"])
