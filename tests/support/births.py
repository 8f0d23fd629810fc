"""Synthetic births, and the features on which tests inject effects."""

import numpy as np

from bernoullinet.charts import Recipe, feature_names, features, read_records

COORDINATES = [(48.85, 2.35), (41.9, 12.5), (52.5, 13.4), (40.7, -74.0), (45.76, 4.84)]
MARS_FEATURES = ["mars_sector_1", "mars_sector_4"]


def make_births(count, seed=0, years=100):
    """Return records for the `births` field, and each one's fractional year."""
    rng = np.random.default_rng(seed)
    year = 1880 + years * rng.random(count)
    timestamps = ((year - 1970) * 365.2425 * 86400).astype("datetime64[s]")
    coordinates = [COORDINATES[k] for k in rng.integers(len(COORDINATES), size=count)]
    records = [
        {"utc": f"{timestamp}Z", "latitude": latitude, "longitude": longitude}
        for timestamp, (latitude, longitude) in zip(timestamps, coordinates, strict=True)
    ]
    return records, year


def add_events(records, year, rng):
    """Return `records` with an `event_date` at about age 25."""
    days = ((year + 20 + rng.gamma(2, 3, len(year)) - 1970) * 365.2425).astype("datetime64[D]")
    return [record | {"event_date": str(day)} for record, day in zip(records, days, strict=True)]


def compute_natal_features(records, names):
    recipe = Recipe(name="natal")
    return features(recipe, read_records(records))[:, [feature_names(recipe).index(name) for name in names]]


def sample_labels(logits, seed=0):
    return (np.random.default_rng([seed, 99]).random(len(logits)) < 1 / (1 + np.exp(-logits))).astype(int)
