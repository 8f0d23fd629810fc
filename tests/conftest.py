from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from bernoullinet import Store
from support import skip_missing_prerequisite
from support.jobs import QUICK_REQUEST, train_reference_model
from support.models import train_cached_model
from support.postgres import Postgres, find_postgres_binaries
from support.server import Server, copy_example_model

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A shared server with the example model, for tests that neither stop it nor need other settings."""
    with Server(copy_example_model(tmp_path_factory.mktemp("shared") / "models")) as server:
        yield server


BACKENDS = ["filesystem", pytest.param("postgres", marks=pytest.mark.long)]
_database_ids = count()


@pytest.fixture(scope="session")
def postgres():
    if not find_postgres_binaries():
        skip_missing_prerequisite("PostgreSQL is not installed")
    with Postgres() as database:
        yield database


def make_store_location(request, tmp_path_factory):
    if request.param == "filesystem":
        return str(tmp_path_factory.mktemp("store") / "50%25 off? models")  # corrupted if it is parsed as a URL
    return request.getfixturevalue("postgres").get_url(f"store{next(_database_ids)}")


@pytest.fixture(params=BACKENDS)
def store_location(request, tmp_path_factory):
    """An unused directory path or database URL, for each storage backend."""
    return make_store_location(request, tmp_path_factory)


@pytest.fixture(scope="module", params=BACKENDS)
def module_store_location(request, tmp_path_factory):
    return make_store_location(request, tmp_path_factory)


@pytest.fixture(scope="session")
def model():
    return train_reference_model(QUICK_REQUEST)


@pytest.fixture(scope="session")
def multi_model_server(tmp_path_factory):
    """A server with one model for each input type, and low size limits."""
    directory = copy_example_model(tmp_path_factory.mktemp("multi-model") / "models")
    for input_type in ("numbers", "days", "records", "births"):
        Store(directory).publish(input_type, train_cached_model(input_type))
    limits = {"max_predict_bytes": 2**22, "max_train_bytes": 2**21, "max_parameters": 5000}
    with Server(directory, local_predict=True, **limits) as server:
        yield server
