"""Simulated cohorts with a known hazard, censoring and delayed entry."""

import numpy as np
import pandas as pd

from bernoullinet.charts import compute_charts

UNIX_EPOCH_NOON = 2440588
YEAR = 365.2425
TRANSIT = "transit_jupiter_conjunct_sun"
TRANSIT_ORB = 13
OWN_COLUMNS = ["sex", "score"]
SUN, JUPITER = 0, 5


def make_people(count, seed):
    rng = np.random.default_rng([seed, 1])
    minutes = rng.integers(int(-45 * YEAR * 1440), 0, count)
    return pd.DataFrame(
        {
            "utc": [f"{timestamp}Z" for timestamp in minutes.astype("datetime64[m]")],
            "latitude": rng.uniform(43, 53, count).round(2),
            "longitude": 7.5,
            "sex": rng.choice(["f", "m"], count),
            "score": rng.normal(size=count).clip(-2.5, 2.5).round(2),
        }
    )


def get_birth_days(people):
    """Return each birth in days since 1970."""
    return np.array([text[:-1] for text in people["utc"]], "datetime64[m]").astype(np.int64) / 1440


def compute_longitudes(julian_days, body):
    return compute_charts(np.column_stack([julian_days, np.zeros((len(julian_days), 3))])).longitudes[:, body]


def detect_transits(people, days):
    """Return whether Jupiter is conjunct each person's Sun on `days` [people x D], in days since 1970."""
    first_day = days.min()
    jupiter = compute_longitudes(np.arange(first_day, days.max() + 1.0) + UNIX_EPOCH_NOON, JUPITER)[days - first_day]
    sun = compute_longitudes(get_birth_days(people) + UNIX_EPOCH_NOON - 0.5, SUN)
    return np.abs((jupiter - sun[:, None] + 180) % 360 - 180) <= TRANSIT_ORB


def compute_hazards(people, days, hazard_ratio=1):
    """Return the true daily hazard on `days` [people x D]. It rises with age, and by `hazard_ratio` in the transit."""
    ages = (days - get_birth_days(people)[:, None]) / YEAR
    own_terms = (0.4 * (people["sex"] == "m") + 0.3 * people["score"]).to_numpy()[:, None]
    hazards = 0.025 / YEAR * np.exp(0.04 * (ages - 55) + own_terms)
    return hazards if hazard_ratio == 1 else hazards * np.where(detect_transits(people, days), hazard_ratio, 1)


def simulate_cohort(count, seed=0, hazard_ratio=1):
    """People enter from 1990 to 2005, and are observed for up to 25 years. Events are drawn by thinning."""
    people, rng = make_people(count, seed), np.random.default_rng([seed, 2])
    entry = rng.integers(int(20 * YEAR), int(35 * YEAR), count)
    last = entry + rng.integers(30, int(25 * YEAR), count)
    max_hazards = hazard_ratio * compute_hazards(people, last[:, None])
    candidates = entry[:, None] + (rng.exponential(size=(count, 120)).cumsum(axis=1) / max_hazards).astype(np.int64)
    days = np.minimum(candidates, last[:, None])
    is_event = (days == candidates) & (
        rng.random(days.shape) * max_hazards < compute_hazards(people, days, hazard_ratio)
    )
    events = days[np.arange(count), is_event.argmax(axis=1)]
    return people.assign(
        observed_from=entry.astype("datetime64[D]").astype(str),
        observed_until=last.astype("datetime64[D]").astype(str),
        event_date=np.where(is_event.any(axis=1), events.astype("datetime64[D]").astype(str), ""),
    )


def list_days(people, start, end):
    days = np.arange(np.datetime64(start), np.datetime64(end) + np.timedelta64(1, "D")).astype(np.int64)
    return np.tile(days, (len(people), 1))
