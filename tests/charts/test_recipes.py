import hashlib

import numpy as np
import pytest

from bernoullinet.births.fields.dates import END_JD, START_JD
from bernoullinet.charts import (
    Recipe,
    compute_charts,
    direction_arcs,
    feature_names,
    features,
    read_records,
    return_days,
)
from bernoullinet.charts.feature_groups import GROUPS_V1
from bernoullinet.charts.recipes import make_recipe
from bernoullinet.charts.timing import RAYS
from bernoullinet.settings.births import BODIES, RecipeOptions
from support.errors import raises_error

FULL_RECIPE = Recipe(name="event", groups=tuple(GROUPS_V1), outer_planets=True)


def make_birth_array(n, max_latitude=60):
    rng = np.random.default_rng(5)
    birth_jd = rng.uniform(START_JD, END_JD - 36525, n)
    return np.column_stack(
        [
            birth_jd,
            rng.uniform(-max_latitude, max_latitude, n),
            rng.uniform(-180, 180, n),
            birth_jd + rng.uniform(0, 36525, n),
        ]
    )


def compute_named_features(recipe, births):
    return dict(zip(feature_names(recipe), features(recipe, births).T, strict=True))


def compute_separation(a, b):
    return np.abs((a - b + 180) % 360 - 180)


@pytest.mark.parametrize(("body", "period"), [("sun", 365.26), ("moon", 27.7)])
def test_return_is_latest_crossing_of_natal_longitude(body, period):
    births = make_birth_array(3000)
    natal = compute_charts(births)
    days = return_days(natal, births[:, 3], body)
    returns = compute_charts(np.column_stack([days, births[:, 1:]]))
    assert compute_separation(returns.longitudes, natal.longitudes)[:, BODIES.index(body)].max() * 3600 < 0.01
    assert (days <= births[:, 3]).all() and (births[:, 3] - days < period).all()
    assert np.abs(return_days(natal, days + 0.001, body) - days).max() < 1e-6
    assert (days - return_days(natal, days - 0.001, body) > period * 0.97).all()


def compute_horizon_vector(longitude, latitude, meridian, obliquity, geographic_latitude):
    """Return the north, east and up components, computed by explicit rotations."""
    lon, lat, m, e, phi = map(np.radians, (longitude, latitude, meridian, obliquity, geographic_latitude))
    x, y, z = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
    y, z = y * np.cos(e) - z * np.sin(e), y * np.sin(e) + z * np.cos(e)
    x, east = x * np.cos(m) + y * np.sin(m), y * np.cos(m) - x * np.sin(m)
    return z * np.cos(phi) - x * np.sin(phi), east, z * np.sin(phi) + x * np.cos(phi)


@pytest.mark.parametrize("max_latitude", [55, 85])
def test_rotation_by_arc_puts_promissor_on_significator_house_circle(max_latitude):
    births = make_birth_array(300, max_latitude)
    natal = compute_charts(births)
    arcs = direction_arcs(natal)
    meridian, obliquity, geographic_latitude = (v[:, None, None, None] for v in (*natal.points[:, 3:5].T, births[:, 1]))

    def compute_circle_angle(longitude, latitude, rotation):
        """House circles meet at the north and south points, so the angle about that axis identifies a half-circle."""
        _, east, up = compute_horizon_vector(longitude, latitude, meridian + rotation, obliquity, geographic_latitude)
        return np.degrees(np.arctan2(up, east))

    planets = compute_circle_angle(natal.longitudes[:, None, None, :7], natal.latitudes[:, None, None, :7], 0)
    significators = np.concatenate([planets, np.broadcast_to([0.0, 90.0], (300, 1, 1, 2))], axis=3)
    longitude = natal.longitudes[:, :7, None, None] + RAYS[:, None]
    latitude = natal.latitudes[:, :7, None, None] * (RAYS[:, None] == 0)
    assert np.nanmax(compute_separation(compute_circle_angle(longitude, latitude, arcs), significators)) * 3600 < 0.01
    assert max_latitude > 60 or np.isnan(arcs).sum() == 300 * 7  # NaN only for a planet directed to itself


def test_direction_is_active_within_180_days_of_naibod_date():
    birth = read_records([{"utc": "1924-04-24T19:00:00Z", "latitude": 48.86, "longitude": 2.34}])
    exact = birth[0, 0] + direction_arcs(compute_charts(birth))[0, 4, :, 8].min() / (360 / 365.24) * 365.24
    events = np.array([[*birth[0, :3], exact + days] for days in (-181, -179, 0, 179, 181)])
    assert compute_named_features(Recipe(name="event"), events)["direction_mars_to_midheaven"].tolist() == [
        0,
        1,
        1,
        1,
        0,
    ]


def test_feature_names_match_their_columns():
    births = make_birth_array(700)
    actual, natal = compute_named_features(FULL_RECIPE, births), compute_charts(births)
    transit = compute_charts(births[:, [3, 1, 2, 3]]).longitudes
    lunar = compute_charts(np.column_stack([return_days(natal, births[:, 3], "moon"), births[:, 1:]]))
    expected = {
        "pluto_longitude_cos": np.cos(np.radians(natal.longitudes[:, 9])),
        "midheaven_longitude_sin": np.sin(np.radians(natal.midheaven)),
        "moon_sign_leo": natal.longitudes[:, 1] // 30 == 4,
        "ascendant_sign_pisces": natal.ascendant >= 330,
        "venus_house_12": natal.house_positions[:, 3] >= 12,
        "sun_house_sin": np.sin(np.radians(30 * natal.house_positions[:, 0] - 30)),
        "mars_sector_4": (natal.sectors[:, 4] >= 10) & (natal.sectors[:, 4] < 13),
        "mercury_speed": natal.speeds[:, 2],
        "moon_trine_saturn": abs(compute_separation(natal.longitudes[:, 1], natal.longitudes[:, 6]) - 120) <= 9.5,
        "transit_saturn_square_sun": abs(compute_separation(transit[:, 6], natal.longitudes[:, 0]) - 90) <= 12.5,
        "transit_jupiter_opposite_midheaven": compute_separation(transit[:, 5], natal.midheaven) >= 176,
        "lunar_return_mars_angular": np.isin(lunar.house_positions[:, 4] // 1, (1, 4, 7, 10)),
        "lunar_return_ascendant_shift_cos": np.cos(np.radians(lunar.ascendant - natal.ascendant)),
    }
    for name, values in expected.items():
        assert values.std() > 0
        np.testing.assert_allclose(actual[name], values, atol=2e-6, err_msg=name)


def test_features_are_independent_of_batch():
    births = make_birth_array(600, max_latitude=89)
    batch_features = features(FULL_RECIPE, births)
    assert np.isfinite(batch_features).all()
    for row in (0, 255, 256, 599):
        assert np.array_equal(features(FULL_RECIPE, births[row : row + 1])[0], batch_features[row])


VERSION_1_FINGERPRINTS = [
    (Recipe(name="natal", version=1), 341, "0b26269c85f2", 8.02911),
    (Recipe(name="event", version=1), 354, "99609de538e3", 93.70822),
    (FULL_RECIPE.model_copy(update={"houses": "placidus", "version": 1}), 1380, "54497eb532e1", 1.69872),
]


def compute_fingerprint(recipe):
    n = np.arange(40.0)
    birth_jd = START_JD + 100 + 4700.37 * n
    values = features(recipe, np.column_stack([birth_jd, 3.1 * n - 60, 8.9 * n - 175, birth_jd + 700.5 * n + 9]))
    weights = np.sin(np.arange(values.size) * 1.7).reshape(values.shape)
    names = feature_names(recipe)
    return len(names), hashlib.sha256(" ".join(names).encode()).hexdigest()[:12], (values * weights).sum()


@pytest.mark.parametrize(("recipe", "width", "names", "total"), VERSION_1_FINGERPRINTS)
def test_version_1_is_frozen(recipe, width, names, total):
    """Saved models depend on these values. Changing them requires a new recipe version."""
    assert compute_fingerprint(recipe) == (width, names, pytest.approx(total, abs=1e-4))


def test_recipe_groups_have_canonical_order():
    assert Recipe(name="natal", groups=("speeds", "signs", "speeds")).groups == ("signs", "speeds")
    assert Recipe(name="event").model_dump()["groups"] == ("transits", "solar_return", "lunar_return", "directions")


def test_uncomputable_recipes_are_rejected():
    with raises_error("unsupported_format_version", "version 2", "upgrade"):
        features(Recipe(name="natal", version=2), make_birth_array(1))
    with raises_error("conflicting_settings", "transits", "event_date", field="feature_groups"):
        make_recipe(RecipeOptions(feature_groups=("transits",)), has_events=False)
    with raises_error("out_of_range", row=1, column="event_date"):
        features(Recipe(name="event"), np.array([[2451545, 0, 0, np.nan]]))
