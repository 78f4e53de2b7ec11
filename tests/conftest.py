import gc
import os

import httpx
import pytest
from hypothesis import settings

from testbed.federation import Federation

# Tests import ONNX Runtime themselves, and nothing of theirs may leave loopback.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The libraries are imported by now. Every full collection would otherwise walk their millions of objects."""
    gc.freeze()


@pytest.fixture
def stopped(tmp_path):
    with Federation(tmp_path) as federation:
        yield federation


@pytest.fixture
def federation(stopped):
    return stopped.serve_in_thread()


@pytest.fixture
def http(federation):
    with httpx.Client(base_url=f"http://{federation.folder.settings.http}", trust_env=False) as client:
        yield client


@pytest.fixture
def operator(federation, http):
    http.headers["Authorization"] = f"Bearer {federation.folder.operator_token()}"
    return http


@pytest.fixture(scope="session")
def published_models(tmp_path_factory):
    from testbed import hub

    cache = tmp_path_factory.mktemp("hub")
    for kind in hub.TEXT_MODELS | hub.IMAGE_MODELS:
        hub.publish(cache, kind)
    return cache


@pytest.fixture
def model_hub(published_models, monkeypatch):
    from testbed import hub

    hub.use_only(published_models, monkeypatch)
    return published_models
