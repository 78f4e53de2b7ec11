import httpx
import pytest

from fl_core.errors import InputError
from shieldwall.remote import Remote, UnreachableError
from tests.deployed.harness import eventually
from tests.support import job_document, make_job


@pytest.fixture
def http(federation):
    with httpx.Client(base_url=f"http://{federation.folder.settings.http}", trust_env=False) as client:
        yield client


@pytest.fixture
def operator(federation, http):
    http.headers["Authorization"] = f"Bearer {federation.folder.operator_token()}"
    return http


def test_every_route_but_the_health_checks_needs_the_token(http):
    routes = [
        (method, path) for path, methods in http.get("/openapi.json").json()["paths"].items() for method in methods
    ]
    assert len(routes) >= 12
    for method, path in routes:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer"}):
            expected = 200 if path in ("/healthz", "/readyz") else 401
            assert http.request(method, path, headers=headers).status_code == expected


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (b"{", 422, "not valid JSON"),
        (b"[" * 100_000, 422, "not valid JSON"),
        (b"{}", 422, "rounds"),
        (b" " * (1 << 20) + b"{}", 413, "limit"),
    ],
    ids=["cut", "deep", "empty", "large"],
)
def test_a_bad_body_is_refused_and_nothing_is_queued(operator, content, status, words):
    response = operator.post("/api/v1/jobs", content=content)
    assert (response.status_code, words in response.json()["detail"]) == (status, True)
    assert operator.get("/api/v1/jobs").json() == []


def test_the_api_refuses_what_job_check_would(operator):
    job = job_document(aggregation={"rule": "trimmed_mean", "trim": 3}, clients={"minimum": 12})
    assert "too few groups" in operator.post("/api/v1/jobs", json=job).json()["detail"]


def test_a_key_repeated_in_json_is_refused(operator):
    content = make_job().to_json()[:-1] + ', "secure_aggregation": null}'
    assert "repeated" in operator.post("/api/v1/jobs", content=content).json()["detail"]


def test_jobs_queue_say_what_they_wait_for_and_can_be_cancelled(federation):
    remote = federation.remote
    first, second = remote.submit(make_job()).id, remote.submit(make_job()).id
    eventually(lambda: remote.job(first).waiting_for == "4 clients; 0 available")
    assert (remote.job(second).status, first in remote.job(second).waiting_for) == ("waiting", True)
    assert remote.cancel(first).status == "cancelled"
    eventually(lambda: remote.job(second).waiting_for == "4 clients; 0 available")
    for call, words in [(remote.cancel, "cancelled already"), (remote.model, "not committed a round")]:
        with pytest.raises(InputError, match=words):
            call(first)
    with pytest.raises(InputError, match="There is no job"):
        remote.job("nothing")


def test_the_token_is_not_sent_while_the_folders_coordinator_is_stopped(federation, tmp_path):
    (tmp_path / "stopped").mkdir()
    settings, token = federation.folder.settings, federation.folder.operator_token()
    with pytest.raises(UnreachableError, match="is stopped"):
        Remote(f"http://{settings.http}", token, folder=tmp_path / "stopped", patience_seconds=0).get("/jobs")


def test_the_token_is_not_sent_in_the_clear_beyond_loopback():
    with pytest.raises(InputError, match="use https"):
        Remote("http://coordinator.invalid", "token")
