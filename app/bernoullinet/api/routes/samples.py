"""GET /samples/{name}: synthetic births for trying the service."""

from functools import cache
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Path
from starlette.responses import Response

from bernoullinet.api.http.responses import build_download_response
from bernoullinet.api.openapi import declare_responses
from bernoullinet.births.fields.dates import UNIX_EPOCH_JD
from bernoullinet.births.parsing import read_records
from bernoullinet.settings.births import BODIES, Recipe

ROW_COUNT = 3000
MARS_ODDS_RATIO = 5
TRANSIT_FEATURE, TRANSIT_HAZARD_RATIO = "transit_jupiter_conjunct_venus", 3
_TOWNS = {
    "Paris": (48.85, 2.35),
    "Lyon": (45.75, 4.85),
    "Brussels": (50.85, 4.35),
    "Milan": (45.46, 9.19),
    "Madrid": (40.42, -3.70),
    "Vienna": (48.21, 16.37),
}

SampleName = Literal["era", "mars", "transit"]

router = APIRouter(tags=["train"])


@router.get(
    "/samples/{name}",
    name="sample",
    response_class=Response,
    responses=declare_responses(None, 422, media_type="text/csv"),
)
def download_sample(name: Annotated[SampleName, Path(description="The effect that generated the labels.")]) -> Response:
    """A CSV file of synthetic births, with `athlete` labelled yes or no.

    In `era`, athletes have later birth dates and the chart has no effect. In `mars`, the only effect is an odds ratio
    of 5 for Mars in sector 1 or 4 of 12.

    `transit` is instead a cohort, with each person's wedding as `event_date`. The hazard depends on age and `sex`, and
    triples while Jupiter is conjunct the natal Venus.
    """
    text = generate_cohort_csv() if name == "transit" else generate_births_csv(name)
    return build_download_response(text, f"invented-{name}.csv", "text/csv")


def generate_births_csv(name: SampleName) -> str:
    rng = np.random.default_rng(1)
    era_fraction = rng.random(ROW_COUNT)  # 0 for the earliest births (1900) to 1 for the latest (1980)
    timestamps = np.datetime64("1900-01-01T00:00") + (era_fraction * 80 * 525_960).astype("timedelta64[m]")
    towns = rng.choice(list(_TOWNS), ROW_COUNT).tolist()
    births = [
        {"utc": f"{timestamp}Z", "latitude": _TOWNS[town][0], "longitude": _TOWNS[town][1]}
        for timestamp, town in zip(timestamps, towns, strict=True)
    ]
    if name == "era":
        logit = 9 * (era_fraction - 0.55)
    else:
        from bernoullinet.charts.compute import compute_charts

        sector = (compute_charts(read_records(births)).sectors[:, BODIES.index("mars")] + 2) // 3
        logit = np.log(MARS_ODDS_RATIO) * np.isin(sector, (1, 4)) - 0.8
    labels = np.where(rng.logistic(size=ROW_COUNT) < logit, "yes", "no")
    rows = ([town, *birth.values(), label] for town, birth, label in zip(towns, births, labels, strict=True))
    return "town,utc,latitude,longitude,athlete\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


@cache
def generate_cohort_csv() -> str:
    from bernoullinet.charts.recipes import feature_names, features

    rng = np.random.default_rng(2)
    timestamps = np.datetime64("1960-01-01T00:00") + rng.integers(0, 45 * 525_960, ROW_COUNT)
    towns, sexes = rng.choice(list(_TOWNS), ROW_COUNT).tolist(), rng.choice(["f", "m"], ROW_COUNT)
    coordinates = np.array([_TOWNS[town] for town in towns])
    birth_dates, last_date = timestamps.astype("datetime64[D]"), np.datetime64("2026-12-31")
    observed_until = np.minimum(birth_dates + rng.integers(22 * 365, 60 * 365, ROW_COUNT), last_date)

    # Thinning: draw candidate dates at the maximum hazard, and accept each in proportion to its actual hazard.
    peak_hazard = 0.08  # per year
    ages = rng.exponential(1 / (peak_hazard * TRANSIT_HAZARD_RATIO), (ROW_COUNT, 30)).cumsum(axis=1)
    dates = birth_dates[:, None] + (ages * 365.25).astype(int)
    age_factors = np.exp(-0.5 * ((ages - np.where(sexes == "f", 29, 32)[:, None]) / 6) ** 2) * (ages >= 18)
    thresholds = rng.random(ages.shape) * TRANSIT_HAZARD_RATIO
    people, candidates = np.nonzero(
        (dates <= observed_until[:, None]) & (thresholds < age_factors * TRANSIT_HAZARD_RATIO)
    )
    birth_days = UNIX_EPOCH_JD + timestamps.astype(np.int64) / 1440
    event_days = UNIX_EPOCH_JD + 0.5 + dates[people, candidates].astype(np.int64)
    recipe = Recipe(name="event", groups=("transits",))
    X = features(recipe, np.column_stack([birth_days[people], coordinates[people], event_days]))
    in_transit = X[:, feature_names(recipe).index(TRANSIT_FEATURE)] == 1
    is_accepted = in_transit | (thresholds < age_factors)[people, candidates]
    married, first_indices = np.unique(people[is_accepted], return_index=True)
    event_dates = np.full(ROW_COUNT, "", object)
    event_dates[married] = dates[people, candidates][is_accepted][first_indices].astype(str)
    rows = zip(timestamps, *coordinates.T, sexes, event_dates, observed_until, strict=True)
    return "utc,latitude,longitude,sex,event_date,observed_until\n" + "".join(
        "{}Z,{},{},{},{},{}\n".format(*row) for row in rows
    )
