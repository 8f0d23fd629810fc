import pytest

from bernoullinet import train
from support import cohorts


@pytest.fixture(scope="session")
def cohort():
    return cohorts.simulate_cohort(1500, hazard_ratio=4)


@pytest.fixture(scope="session")
def hazard_model(cohort):
    return train(cohort, columns=cohorts.OWN_COLUMNS, feature_groups=["transits"])


@pytest.fixture(scope="session")
def events(cohort):
    return cohort[cohort["event_date"] != ""][["utc", "latitude", "longitude", "event_date"]]


@pytest.fixture(scope="session")
def event_model(events):
    return train(events, epochs=5, hypotheses=[cohorts.TRANSIT])
