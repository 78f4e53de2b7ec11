import pytest

from tests.deployed.harness import Federation


@pytest.fixture
def stopped(tmp_path):
    with Federation(tmp_path) as federation:
        yield federation


@pytest.fixture
def federation(stopped):
    return stopped.serve_in_thread()
