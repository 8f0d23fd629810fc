import numpy as np
import pytest

from bernoullinet.charts import Recipe, compute_charts, feature_names, features, read_records
from bernoullinet.charts.timing import direction_arcs, return_days
from support.births import make_births
from support.errors import raises_error

ARCSECOND = 1 / 3600
# Swiss Ephemeris 2.10 at 0h UT on 1 January: (Lahiri ayanamsa, Fagan-Bradley ayanamsa, Lahiri longitude of the Sun).
SWISS_EPHEMERIS_VALUES = {
    1850: (21.759989, 22.643197, 258.52781),
    1900: (22.465373, 23.348581, 257.68799),
    1950: (23.157808, 24.041015, 256.84705),
    2000: (23.853203, 24.736411, 256.00601),
    2025: (24.206398, 25.089606, 256.60721),
}
BIRTHS = read_records(make_births(200)[0])


@pytest.mark.parametrize("year", SWISS_EPHEMERIS_VALUES)
def test_sidereal_longitudes_match_swiss_ephemeris(year):
    births = read_records([{"utc": f"{year}-01-01T00:00:00Z", "latitude": 19, "longitude": 73}])
    tropical = compute_charts(births)
    lahiri, fagan_bradley, sun = SWISS_EPHEMERIS_VALUES[year]
    for zodiac, ayanamsa in (("lahiri", lahiri), ("fagan_bradley", fagan_bradley)):
        sidereal = compute_charts(births, zodiac=zodiac)
        for part in ("longitudes", "cusps", "ascendant", "midheaven", "mean_node"):
            assert (getattr(tropical, part) - getattr(sidereal, part)) % 360 == pytest.approx(ayanamsa, abs=ARCSECOND)
    assert compute_charts(births, zodiac="lahiri").longitudes[0, 0] == pytest.approx(sun, abs=ARCSECOND)


def test_whole_sign_houses_are_the_sidereal_signs():
    charts = compute_charts(BIRTHS, "whole_sign", "lahiri")
    rising = charts.ascendant // 30
    assert np.array_equal(charts.cusps[:, 0], rising * 30)
    assert np.array_equal(charts.house_positions // 1, (charts.longitudes // 30 - rising[:, None]) % 12 + 1)


def test_horizon_quantities_are_independent_of_zodiac():
    tropical = compute_charts(BIRTHS, "placidus")
    sidereal = compute_charts(BIRTHS, "placidus", "lahiri")
    assert sidereal.house_positions == pytest.approx(tropical.house_positions)
    assert np.array_equal(sidereal.sectors, tropical.sectors)
    assert direction_arcs(sidereal) == pytest.approx(direction_arcs(tropical), abs=1e-6, nan_ok=True)


def test_sidereal_return_matches_natal_sidereal_longitude():
    natal = compute_charts(BIRTHS, zodiac="lahiri")
    returns = np.column_stack([return_days(natal, BIRTHS[:, 0] + 15_000, "sun"), BIRTHS[:, 1:]])
    assert compute_charts(returns, zodiac="lahiri").longitudes[:, 0] == pytest.approx(natal.longitudes[:, 0], abs=1e-5)


def test_recipe_signs_use_its_zodiac():
    recipe = Recipe(name="natal", groups=["signs"], zodiac="lahiri")
    births = read_records([{"utc": "2000-01-01T00:00:00Z", "latitude": 19, "longitude": 73}])
    assert features(recipe, births)[0, feature_names(recipe).index("sun_sign_sagittarius")] == 1
    with raises_error("invalid_value", "lahiri", "'vedic'", field="zodiac"):
        compute_charts(births, zodiac="vedic")


def test_recipe_saved_without_zodiac_uses_default():
    saved = '{"name":"natal","version":1,"groups":["signs"],"houses":"equal","outer_planets":false}'
    assert Recipe.model_validate_json(saved) == Recipe(name="natal", groups=["signs"], houses="equal")
