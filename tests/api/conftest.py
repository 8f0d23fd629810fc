import pytest

from support.server import UVICORN_COMMAND, Server, copy_example_model


@pytest.fixture(scope="session", params=["serve", pytest.param("uvicorn", marks=pytest.mark.long)])
def launched_server(request, tmp_path_factory):
    """A server from each launcher, `bernoullinet serve` and `uvicorn`. Their responses must be identical."""
    command = {"command": UVICORN_COMMAND} if request.param == "uvicorn" else {}
    with Server(copy_example_model(tmp_path_factory.mktemp("launched") / "models"), **command) as server:
        yield server
