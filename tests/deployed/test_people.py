"""Real daemons that protect each patient, and share their noise."""

import json

import httpx
import pytest
import yaml

from testbed.federation import InThisProcess, eventually
from testbed.toy import make_job
from tests.shieldwall.commands import command

SITES = ("north", "south", "west")
JOB = {
    "table": {"label": "ill", "columns": [{"name": "age", "range": [0, 99]}]},
    "model": {"name": "linear"},
    "rounds": 12,
    "training": {"sample_rate": 0.5, "learning_rate": 2},
    "compression": {"bits": 12},
    "secure_aggregation": {"group_size": 3},
    "aggregation": {"average_last": 4},
    "privacy": {"unit": "person", "epsilon": 4, "noise": "shared", "records_per_person": 2},
    "evaluation": {"where": "clients", "attack": None},
}


@pytest.mark.slow
def test_pinned_sites_train_for_each_person_and_every_report_says_so(stopped, tmp_path, capsys):
    federation = stopped.serve_in_thread(worker=InThisProcess(None))
    folders = [federation.join(name) for name in SITES]
    policy = {"unit": "person", "lifetime_epsilon": 6, "peers": [folder.fingerprint() for folder in folders]}
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy))
    rows = (f"Zzyzx{row % 1500},{row % 99},{int(row % 99 > 50)}\n" for row in range(4321))
    (tmp_path / "visits.csv").write_text("patient,age,ill\n" + "".join(rows))
    (tmp_path / "data.yaml").write_text("path: visits.csv\nperson: patient")
    given = ["--data", tmp_path / "data.yaml", "--policy", tmp_path / "policy.yaml"]
    for folder in folders:
        federation.fork("shieldwall", "client", "run", "--client-dir", folder.path, *given)
    remote = federation.remote
    eventually(lambda: all(client["cards"] for client in remote.get("/clients")))
    assert {client["cards"][0]["records"] for client in remote.get("/clients")} == {1500}

    view = federation.finish(remote.submit(make_job(**JOB)).id)

    assert (view.status, view.rounds_completed, view.metrics["accuracy"] > 0.85) == ("completed", 12, True)
    own = folders[0].statement()
    assert (own.rounds_with_shared_noise, own.rounds_with_unpinned_peers, own.jobs[0].colluders) == (12, 0, 1)
    assert 3.5 < own.epsilon_spent == own.accounts["person"] <= 4 < own.accounts["record"]
    eventually(lambda: remote.get("/privacy")[0]["epsilon_spent"] == pytest.approx(own.epsilon_spent))
    headers = {"Authorization": f"Bearer {federation.folder.operator_token()}"}
    with httpx.Client(base_url=federation.url, headers=headers, trust_env=False) as pages:
        assert "Per person" in pages.get("/privacy").text
        assert "of 1,500 people" in pages.get("/fleet").text
    report = command(capsys, "privacy", "report", "--server-dir", federation.folder.path)[1]
    assert ("per person" in report, "allowed for 1 colluding" in report, "group privacy" in report) == (True,) * 3
    assert "zzyzx" not in (report + json.dumps(remote.get("/clients"))).lower()

    (job := tmp_path / "job.yaml").write_text(make_job(**JOB | {"privacy": JOB["privacy"] | {"epsilon": 1}}).to_json())
    checks = command(capsys, "client", "check", "--client-dir", folders[0].path, *given, "--job", job, "--json")[1]
    assert {own["check"]: own["status"] for own in json.loads(checks)}.items() >= {("budget", "ok"), ("speed", "ok")}
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy | {"peers": None}))
    checks = command(capsys, "client", "check", "--client-dir", folders[0].path, *given, "--job", job, "--json")[1]
    assert "lists no `peers`" in checks
