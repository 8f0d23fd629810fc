import re

import numpy as np
import pytest

import bernoullinet
from bernoullinet.charts import Recipe, compute_charts, feature_names, features, read_records
from support.errors import raises_error
from support.models import QUICK_SETTINGS

NATAL = Recipe(name="natal", birth_times="unknown")
MELBOURNE = {"latitude": -37.81, "longitude": 144.96}
DAYS = [str(np.datetime64("1980-01-01") + np.timedelta64(11 * n, "D")) for n in range(300)]


@pytest.mark.parametrize("name", ["natal", "event"])
def test_no_feature_depends_on_birth_time(name):
    names = feature_names(Recipe(name=name, birth_times="unknown", outer_planets=True))
    assert names and not [
        feature for feature in names if re.search("house|sector|ascendant|midheaven|return|direction", feature)
    ]
    assert all(re.match("moon_(sign|longitude)", feature) for feature in names if "moon" in feature)


def test_feature_group_that_requires_time_is_rejected():
    with raises_error("conflicting_settings", "sectors", "birth_times", field="feature_groups"):
        bernoullinet.train(
            [{"date": day} for day in DAYS], np.arange(300) % 2, birth_times="unknown", feature_groups=["sectors"]
        )


def test_recorded_time_is_ignored():
    variants = [
        {"date": "1980-01-10"},
        {"date": "1980-01-10", "time": "00:05"},
        {"date": "1980-01-10 23:55", "zone": "+11:00"},
        {"date": "1980-01-10", "time": "about noon"},
        {"utc": "1980-01-09T13:05:00Z"},
        {"utc": "1980-01-10"},
    ]
    births = read_records([MELBOURNE | variant for variant in variants], NATAL)
    assert (births[:, :3] == births[0, :3]).all()
    timed = read_records([MELBOURNE | {"date": "1980-01-10", "time": "18:00"}])
    assert features(NATAL, timed) == pytest.approx(features(NATAL, births[:1]), abs=1e-6)


def test_moon_sign_is_set_only_if_constant_all_day():
    births = read_records([MELBOURNE | {"date": day} for day in DAYS], NATAL)
    columns = [n for n, name in enumerate(feature_names(NATAL)) if name.startswith("moon_sign")]
    signs = features(NATAL, births)[:, columns]
    first, last = (compute_charts(births + np.array([shift, 0, 0, 0])).longitudes[:, 1] // 30 for shift in (-0.5, 0.5))
    has_sign = signs.any(axis=1)
    assert np.mean(has_sign == (first == last)) > 0.99 and 0.4 < has_sign.mean() < 0.7
    assert np.array_equal(signs.argmax(axis=1)[has_sign], compute_charts(births).longitudes[has_sign, 1] // 30)


def test_missing_time_remedy_trains_on_dates_only(tmp_path):
    people = [MELBOURNE | {"date": day, "time": "10:00" if n % 2 else None} for n, day in enumerate(DAYS)]
    labels = np.arange(len(DAYS)) % 2
    with raises_error("missing_time", "birth_times") as raised:
        bernoullinet.train(people, labels)
    model = bernoullinet.train(people, labels, zodiac="lahiri", **raised.value.remedies[0].settings, **QUICK_SETTINGS)
    bernoullinet.save_model(model, path := tmp_path / "model.safetensors")
    loaded = bernoullinet.load_model(path)
    assert loaded.signature.recipe == Recipe(name="natal", birth_times="unknown", zodiac="lahiri")
    assert len(bernoullinet.predict(loaded, [{"date": day} for day in DAYS[:3]]).probabilities) == 3


def test_local_midnight_written_in_utc_keeps_its_date():
    recipe, place = Recipe(name="natal", birth_times="unknown"), {"latitude": 48.86, "longitude": 2.34}
    births = read_records([place | {"date": date} for date in ("1980-01-19T23:00:00.000Z", "1980-01-20")], recipe)
    assert births[0, 0] == births[1, 0]
