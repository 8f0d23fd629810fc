import pytest

from support.interfaces import make_interface


@pytest.fixture(params=["library", "http", "cli"])
def interface(request, tmp_path, capfd):
    return make_interface(request, tmp_path, capfd)
