"""Real daemons with tables and policies, as their owners and an operator meet them."""

import json

import httpx
import pytest
import yaml

from fl_client.protocol.policy import Policy, load_policy
from fl_client.store.folder import ClientFolder
from testbed.federation import InThisProcess, eventually
from testbed.toy import job_document, make_job
from tests.shieldwall.commands import command

SITES = ("north", "south", "west")
COLUMNS = [{"name": "age", "range": [0, 100]}]
JOB = job_document(
    table={"columns": COLUMNS},
    model={"name": "mlp", "hidden": 4},
    rounds=2,
    secure_aggregation={"group_size": 3},
    privacy={"unit": "record", "epsilon": 2},
    evaluation={"where": "clients", "attack": None},
)


def rows(count):
    return "age,hiv,label\n" + "".join(f"{row % 100},no,{int(row % 100 > 50)}\n" for row in range(count))


@pytest.mark.slow
def test_sites_publish_cards_and_a_job_is_vetted_before_it_costs_anything(stopped, tmp_path, capsys):
    federation, at = stopped.serve_in_thread(worker=InThisProcess(None)), ("--server-dir", stopped.folder.path)
    policy, job, data = (tmp_path / name for name in ("policy.yaml", "job.yaml", "data.yaml"))
    (tmp_path / "patients.csv").write_text(rows(300))
    data.write_text("path: patients.csv\npublish: [columns]")
    job.write_text(yaml.safe_dump(JOB))
    assert command(capsys, "client", "policy", "--out", policy, "--epsilon", 3)[0] == 0
    for name in SITES:
        given = [] if name == "west" else ["--policy", policy]
        site = ["--client-dir", federation.join(name).path, "--data", data, *given]
        federation.fork("shieldwall", "client", "run", *site, log=tmp_path / f"{name}.log")

    def cards():
        return [next(iter(client["cards"]), {}) for client in federation.remote.get("/clients")]

    eventually(lambda: all(cards()))
    assert [client["default_policy"] for client in federation.remote.get("/clients")] == [False, False, True]
    assert ("no policy. It consents" in (tmp_path / "west.log").read_text(), cards()[0]["records"]) == (True, 300)

    misspelt = ["--set", "table.columns=[{name: agee, range: [0, 100]}]"]
    code, _, error = command(capsys, "job", "submit", job, *at, *misspelt)
    assert (code, "no column 'agee'. It has 'age', 'hiv'" in error, "patients" in error) == (2, True, False)
    assert federation.remote.get("/jobs") == []
    checked = federation.remote.post("/checks", JOB | {"table": {"columns": [{"name": "agee", "range": [0, 1]}]}})
    assert "fits no site" in checked["findings"][-1]["words"]

    def check(name):
        out = command(
            capsys, "client", "check", "--client-dir", tmp_path / name, "--data", data, "--job", job, "--json"
        )[1]
        return {own["check"]: (own["status"], own["detail"]) for own in json.loads(out)}

    assert "take 2 of the job's 2 rounds" in (before := check("north")["budget"][1])
    assert "from 0.00 to 2.00" in before
    code, job_id, error = command(capsys, "job", "submit", job, *at)
    assert (code, "do not publish their classes: 'north', 'south', 'west'" in error) == (0, True)
    view = federation.finish(job_id.strip())
    low, high = view.intervals["accuracy"]
    assert (view.rounds_completed, low < high) == (2, True)
    assert f"({low:.1%} to {high:.1%})" in command(capsys, "job", "show", view.id, *at)[1]
    assert (check("north")["budget"][0], "over the site's cap of 3" in check("north")["budget"][1]) == ("failed", True)

    with httpx.Client(base_url=federation.url, trust_env=False) as browser:
        browser.post("/login", data={"token": federation.token("viewer")["secret"]})
        fleet = browser.get("/fleet").text
        assert (fleet.count(">no policy<"), fleet.count("300 rows of a table")) == (1, 3)
        assert all(f"{low:.1%} to {high:.1%}" in browser.get(path).text for path in ("/jobs", f"/jobs/{view.id}"))
        assert str(low) in browser.get(f"/csv/jobs/{view.id}").text
    report = command(capsys, "privacy", "report", "--client-dir", tmp_path / "north")[1]
    assert ("peers were not pinned" in report, "image" in report, "counted for\nnothing" in report) == (
        True,
        False,
        True,
    )
    own = json.loads(command(capsys, "client", "budget", "--client-dir", tmp_path / "north", "--json")[1])
    assert 1.5 * own["epsilon_spent"] < own["epsilon_if_replaced"] < 2.3 * own["epsilon_spent"]

    (tmp_path / "patients.csv").write_text(rows(400))
    eventually(lambda: [card["records"] for card in cards()] == [400] * 3)


def test_the_written_policy_has_every_safeguard_on_and_overwrites_nothing(tmp_path, capsys):
    path = tmp_path / "policy.yaml"
    assert command(capsys, "client", "policy", "--out", path, "--epsilon", 2.5)[0] == 0
    assert load_policy(path) == Policy(lifetime_epsilon=2.5, fixed_cohort=True, secret_seed=True)
    assert [command(capsys, "client", "policy", "--out", path)[0], load_policy(path).lifetime_epsilon] == [2, 2.5]
    assert {command(capsys, "client", "policy", "--out", "-", "--epsilon", bad)[0] for bad in (0, "nan", 101)} == {2}


def test_a_cohort_and_a_secret_outlast_a_restart_and_the_cohort_ends_with_its_policy(federation):
    policy = Policy(fixed_cohort=True)
    sites = federation.run_sites(4, policy=policy)
    federation.finish(federation.remote.submit(make_job()).id)
    for name in ("new-1", "new-2"):
        federation.run_daemon(federation.join(name))
    federation.wait_for_clients(6)
    second = federation.finish(federation.remote.submit(make_job()).id)
    assert federation.remote.rounds(second.id)[0].summed == sorted(sites)
    ledger = ClientFolder.open(federation.root / "c00").ledger()
    assert (len(ledger.cohort()), ledger.secret()) == (3, ledger.secret())
    ledger.set_policy(Policy())
    assert ledger.cohort() == ()
