"""The rule that decides whether a table holds births, and the warnings that follow from it."""

import io

import pytest

from bernoullinet.births.user_files import read_table
from bernoullinet.charts.recipes import make_recipe
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.errors import InvalidInput
from bernoullinet.settings.training import TrainSettings
from support import get_reference_file
from support.errors import assert_names, raises_error

CELL_GENERATORS = {
    "date dob geburtsdatum order_date event_date": lambda n: f"{1970 + n % 3}-{1 + n % 12:02}-{1 + n % 27:02}",
    "utc born timestamp when": lambda n: f"{1950 + n % 3}-{1 + n % 12:02}-{1 + n % 27:02} {5 + n % 18:02}:15",
    "time tob call_time": lambda n: f"{5 + n % 18}:15",
    "city": lambda n: ["Leeds", "Lyon", "Madrid"][n % 3],
    "location": lambda n: ["Xyzzy aisle", "Plugh aisle"][n % 2],
    "lat": lambda n: f"48.{n % 7}5",
    "lon": lambda n: f"2.{n % 5}5",
    "amount": lambda n: f"{n * 7 % 31}.5",
    "name surname": lambda n: f"Person {n}",
    "order_id": lambda n: str(5000 + n),
    "year": lambda n: str(1970 + n % 3),
    "month day hour": lambda n: str(3 + n % 7),
    "label": lambda n: str(n // 3 % 2),
}


def make_table(header):
    """Return a table whose cells suit its headers. Any other header gets a categorical column."""
    generators = {name: generate for names, generate in CELL_GENERATORS.items() for name in names.split()}
    names = [*header.split(","), "label"]
    rows = [[generators.get(name, lambda n: f"k{n % 2}")(n) for name in names] for n in range(40)]
    return read_table(io.BytesIO("\n".join(map(",".join, [names, *rows])).encode()), name="table.csv")


def classify(table, **options):
    try:
        dataset = build_dataset(table, TrainSettings(**options))
    except InvalidInput as error:
        return error.code
    if dataset.signature.recipe:
        return "births"
    warning_count = sum("recipe=natal" in warning for warning in dataset.warnings)
    return "table" + " with baseline" * (dataset.births is not None) + " and warning" * warning_count


@pytest.mark.parametrize(
    ("header", "options", "expected"),
    [
        ("dob,tob,lat,lon,amount", {"recipe": "none"}, "table"),
        ("utc,lat,lon", {"recipe": "none"}, "table"),
        ("utc,lat,lon,amount", {"recipe": "none"}, "table with baseline"),
        ("when,lat,lon,amount", {"recipe": "none", "utc_column": "when"}, "table with baseline"),
        ("dob,tob,lat,lon,amount", {"columns": "amount"}, "table with baseline"),
        ("utc,lat,lon,amount", {"columns": "lat,amount"}, "table"),
        ("date,time,city,plan", {"categories": "city"}, "table"),
        ("date,time,city,amount", {"recipe": "natal"}, "births"),
        ("date,time,city,amount", {"houses": "equal"}, "births"),
        ("date,city,amount", {"birth_times": "unknown"}, "births"),
        ("when,lat,lon,amount", {"utc_column": "when"}, "births"),
        ("date,amount", {"recipe": "natal"}, "missing_column"),
        ("date,amount", {"date_order": "day_first"}, "table"),
        ("dob,time,city,amount", {}, "births"),
        ("time,geburtsdatum,lat,lon,plan", {}, "births"),
        ("born,lat,lon,amount", {}, "births"),
        ("order_date,dob,plan,tob,city,amount", {}, "births"),
        ("dob,order_date,time,city,amount", {}, "table and warning"),
        ("dob,call_time,city,amount", {}, "table and warning"),
        ("timestamp,dob,lat,lon,amount", {}, "table and warning"),
        ("utc,lat,lon,plan", {}, "births"),
        ("utc,lat,lon,amount", {}, "table with baseline and warning"),
        ("date,time,city", {}, "births"),
        ("order_id,name,surname,date,time,lat,lon", {}, "births"),
        ("date,time,city,plan", {"covariates": "plan"}, "births"),
        ("date,time,lat,lon,amount", {}, "table and warning"),
        ("name,year,month,day,hour,lat,lon,amount", {}, "table and warning"),
        ("name,year,month,day,hour,lat,lon", {}, "ambiguous_table"),
        ("name,date,time,city,sex", {}, "ambiguous_table"),
        ("timestamp,lat,lon", {}, "ambiguous_table"),
        ("date,lat,lon,amount", {}, "table"),
        ("date,city,plan", {}, "table"),
        ("dob,time,plan", {}, "table"),
    ],
)
def test_first_matching_condition_decides(header, options, expected):
    assert classify(make_table(header), **options) == expected


def test_each_remedy_resolves_an_ambiguous_table():
    table = make_table("date,time,city,plan")
    with raises_error("ambiguous_table", "'date', 'time', 'city'", field="recipe") as raised:
        build_dataset(table, TrainSettings())
    assert [remedy.settings for remedy in raised.value.remedies] == [{"recipe": "natal"}, {"recipe": "none"}]
    assert [classify(table, **remedy.settings) for remedy in raised.value.remedies] == ["births", "table"]


def test_unknown_town_in_inferred_births_has_a_remedy():
    table = make_table("date,time,location")
    with raises_error("unknown_town") as raised:
        build_dataset(table, TrainSettings())
    assert classify(table, **raised.value.remedies[0].settings) == "table"


def test_recipe_none_is_rejected_where_chart_features_are_required():
    with raises_error("conflicting_settings", field="recipe"):
        make_recipe(TrainSettings(recipe="none"), has_events=False)


def test_one_warning_names_every_unused_column():
    unused = [f"field{letter}" for letter in "abcdefghijkl"]
    table = make_table(",".join(["dob", "tob", "lat", "lon", "amount", "plan", "sex", *unused]))
    (warning,) = build_dataset(table, TrainSettings(ignore="plan", covariates="sex")).warnings
    assert_names(warning, "'amount'", *unused, "recipe=natal", "`columns`")
    assert "plan" not in warning and "sex" not in warning


@pytest.mark.parametrize(
    ("name", "label", "expected"),
    [
        ("tables/earthquakes.csv", "felt", "ambiguous_table"),
        ("tables/orders.csv", "returned", "ambiguous_table"),
        ("tables/card-payments.csv", "is_fraud", "table and warning"),
        ("births/unrelated-columns.csv", "label", "births"),
        ("births/unused-columns.csv", "label", "births"),
    ],
)
def test_reference_files_are_classified(name, label, expected):
    assert classify(read_table(get_reference_file(f"cases/{name}")), label=label) == expected
