import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fl_core.base.errors import InputError
from fl_server.store.folder import ServerFolder
from shieldwall.remote import Remote, UnreachableError
from testbed.federation import eventually
from testbed.toy import RECORD_DP, job_document, make_job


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
    stopped = ServerFolder.create(tmp_path / "stopped", advertise="127.0.0.1:1")
    settings, token = federation.folder.settings, federation.folder.operator_token()
    with pytest.raises(UnreachableError, match="is stopped"):
        Remote(f"http://{settings.http}", token, folder=stopped, patience_seconds=0).get("/jobs")


def test_the_token_is_not_sent_in_the_clear_beyond_loopback():
    with pytest.raises(InputError, match="use https"):
        Remote("http://coordinator.invalid", "token")


def test_lists_come_in_pages(federation):
    remote = federation.remote
    ids = [remote.submit(make_job()).id for _ in range(3)]
    assert [job["id"] for job in remote.get("/jobs", offset=1, limit=1)] == ids[1:2]
    assert remote.get("/jobs", offset=3) == []
    with pytest.raises(InputError, match="limit: Input should be less than or equal to 1000"):
        remote.get("/jobs", limit=1001)


def test_a_check_takes_the_file_as_it_is_and_queues_nothing(operator):
    content = yaml.safe_dump(job_document(rounds=3)).replace("rounds", "Rounds").encode("utf-16")
    check = operator.post("/api/v1/checks?clients=8", content=content, headers={"Content-Type": "application/yaml"})
    findings = {finding["topic"]: finding["words"] for finding in check.json()["findings"]}
    assert findings["Groups"].startswith("2, each of 4 clients")
    assert findings["Differential privacy"].startswith("OFF")
    assert operator.get("/api/v1/jobs").json() == []


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_departure_from_the_schema(federation, tmp_path):
    federation.run_sites(4)
    job_id = federation.remote.submit(make_job(privacy=RECORD_DP)).id
    federation.finish(job_id)
    waiting = federation.remote.submit(make_job(clients={"minimum": 8})).id
    token = federation.token("operator", "fuzzer")["secret"]
    # Most of the time, a real job and client, so that it gets past the 404s.
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        dictionaries = {{ jobs = {{ values = ["{job_id}", "{waiting}"] }}, names = {{ values = ["c00"] }} }}
        [parameters]
        "path.id" = {{ dictionary = "jobs", probability = 0.7 }}
        "path.name" = {{ dictionary = "names", probability = 0.7 }}
        """
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{federation.url}/openapi.json"]
    command += ["--checks", checks, "--phases", "fuzzing", "--max-examples", "10", "--seed", "1"]
    # It would find its own token in the list, and revoke it.
    command += ["--exclude-operation-id", "revoke_token", "--header", f"Authorization: Bearer {token}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280, env={"NO_PROXY": "*"})
    assert done.returncode == 0, done.stdout + done.stderr
    assert any(entry["token_name"] == "fuzzer" for entry in federation.remote.get("/audit"))
