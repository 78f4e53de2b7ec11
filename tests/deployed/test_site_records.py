"""What the coordinator keeps of each site: its name, its invitations, its caps and its answers."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from fl_client.protocol.policy import Policy
from fl_client.transport import enrolment
from fl_core.base.errors import InputError
from fl_core.job.files import load_job
from fl_core.privacy.statement import Statement, caveats
from testbed.federation import eventually
from testbed.toy import RECORD_DP, make_job
from tests.pages import ROOT
from tests.shieldwall.commands import command


def test_two_spellings_cannot_both_be_invited_nor_join_on_older_invitations(federation):
    first, second = federation.invite("north"), federation.invite("other")
    with pytest.raises(InputError, match="differs only in letter case from 'north'"):
        federation.invite("NORTH")
    # As release 0.1.0 could have left it.
    with closing(sqlite3.connect(federation.folder.path / "state.sqlite")) as db, db:
        db.execute(
            "INSERT INTO clients (name, public_key, enrolled_at, unit, delta) VALUES ('Other', x'00', 0, 'record', 1)"
        )
    with pytest.raises(InputError, match="'Other' has joined"):
        enrolment.join(second, federation.root / "second")
    assert enrolment.join(first, federation.root / "first").membership.name == "north"


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("running", [False, True])
def test_revoking_says_what_became_of_the_replacements_invitation(federation, capsys, keep, running):
    federation.join("north")
    federation.invite("north", replace=True)
    if not running:
        federation.stop_serving()
    at = ("--server-dir", federation.folder.path)
    said = command(capsys, "fleet", "revoke", "north", *at, *["--keep-invitation"] * keep)[2]
    assert ("stays open" if keep else "is withdrawn too") in said
    left = json.loads(command(capsys, "fleet", "invitations", *at, "--json")[1])
    assert [(own["name"], own["invited_by"], own["replaces"]) for own in left] == [("north", "local", True)] * keep
    assert command(capsys, "fleet", "withdraw", "north", *at)[0] == (0 if keep else 2)


def declare(federation, folder, **policy):
    """The coordinator's statement, once the site has connected with that policy."""
    daemon, _ = federation.run_daemon(folder, policy=Policy(**policy))
    federation.wait_for_clients(1)
    daemon.stop()
    daemon.thread.join()
    federation.wait_for_clients(0)
    return Statement.model_validate(federation.remote.get("/privacy")[0])


def spend(federation, folder, policy, epsilon=2):
    daemon, _ = federation.run_daemon(folder, policy=policy)
    job = make_job(rounds=3, secure_aggregation=None, privacy=RECORD_DP | {"epsilon": epsilon})
    federation.finish(federation.remote.submit(job).id)
    daemon.stop()
    daemon.thread.join()


def test_the_tightest_lifted_cap_of_each_unit_is_remembered_and_the_log_is_not_buried(federation, monkeypatch):
    monkeypatch.setattr("fl_server.store.site_changes.MOST_CAPS_LOGGED_A_DAY", 4)
    folder, seen = federation.join("north"), []
    for unit, cap in [("person", 5), ("person", 3), ("person", 3), ("record", 2), ("record", 4), ("record", None)]:
        former = declare(federation, folder, unit=unit, lifetime_epsilon=cap).former_caps
        seen.append({own.unit: own.epsilon for own in former})
    assert seen == [{}, {}, {}, {"person": 3}, *[{"person": 3, "record": 2}] * 2]
    logged = [entry["detail"] for entry in federation.remote.get("/audit") if entry["action"] == "change cap"]
    assert (len(logged), logged[0].endswith("are logged in a day")) == (4, True)


def test_an_earlier_cap_is_held_against_the_spending_at_its_own_delta(federation):
    folder = federation.join("north")
    declare(federation, folder, lifetime_epsilon=2.1, delta=1e-9)
    spend(federation, folder, Policy())
    own = declare(federation, folder)
    assert (own.epsilon_spent <= 2, own.former_caps[0].passed) == (True, True)
    enrolment.join(federation.invite("north", replace=True), federation.root / "new")
    notes = " ".join(caveats(Statement.model_validate(federation.remote.get("/privacy")[0])))
    assert "Its present cap is not known. It has spent more than the earlier cap." in notes


def test_a_device_that_was_given_an_old_copy_of_the_ledger_is_unverified(federation, tmp_path):
    old = federation.join("north")
    copy = shutil.copytree(old.path, tmp_path / "copy")
    spend(federation, old, Policy())
    new = enrolment.join(federation.invite("north", replace=True), tmp_path / "new", earlier_ledger=copy)
    assert declare(federation, new).history_unverified


def test_a_spent_site_stays_out_of_budget_whatever_it_refuses_next(federation):
    federation.run_daemon(federation.join("north"), policy=Policy(lifetime_epsilon=3))
    job = make_job(rounds=80, secure_aggregation=None, privacy=RECORD_DP | {"epsilon": 2.2})
    ended = [federation.finish(federation.remote.submit(job).id) for _ in range(2)]
    assert "budget of north ran out" in ended[1].detail
    refusal = federation.remote.submit(make_job(secure_aggregation=None, privacy=RECORD_DP | {"epsilon": 5})).refusals[
        0
    ]
    used = federation.remote.get("/privacy")[0]["cap_used"]
    eventually(lambda: federation.remote.get("/clients")[0]["cap_used"] == used)
    assert (refusal.reason, federation.remote.get("/clients")[0]["out_of_budget"]) == ("policy", True)


def test_a_job_accounts_for_sites_that_never_came_and_keeps_a_revocation(federation):
    remote = federation.remote
    federation.join("north")
    federation.invite("south")
    named, for_all = (
        remote.submit(make_job(secure_aggregation=None, clients=own)).id for own in ({"names": ["north", "south"]}, {})
    )
    federation.join("west")
    eventually(lambda: [site.client for site in remote.sites(for_all)] == ["north", "west"])
    remote.revoke("north")
    remote.cancel(named)
    enrolment.join(federation.invite("north", replace=True), federation.root / "new")
    assert [(site.client, site.outcome) for site in remote.sites(named)] == [
        ("north", "revoked"),
        ("south", "not_offered"),
    ]
    assert {site.outcome for site in remote.sites(for_all)} == {"not_offered"}


def test_a_site_that_has_paid_for_a_whole_job_is_not_out_of_budget(federation):
    federation.run_sites(4, policy=Policy(lifetime_epsilon=10))
    job_id = federation.finish(federation.remote.submit(make_job(rounds=2, privacy=RECORD_DP)).id).id
    assert {(site.outcome, site.summed, site.why) for site in federation.remote.sites(job_id)} == {("took_part", 2, "")}
    eventually(lambda: all(0 < (client["cap_used"] or 0) < 0.2 for client in federation.remote.get("/clients")))
    assert {(own["out_of_budget"], own["last_refusal"]) for own in federation.remote.get("/clients")} == {(False, None)}


def test_a_site_that_comes_later_and_changes_its_mind_has_its_latest_answer_kept(federation):
    remote = federation.remote
    job_id = remote.submit(make_job(privacy=RECORD_DP)).id
    folder = federation.join("late")
    daemon, _ = federation.run_daemon(folder, policy=Policy(lifetime_epsilon=1))
    eventually(lambda: [site.outcome for site in remote.sites(job_id)] == ["refused"])
    daemon.stop()
    daemon.thread.join()
    federation.run_daemon(folder, policy=Policy(lifetime_epsilon=5))
    eventually(lambda: [site.outcome for site in remote.sites(job_id)] == ["agreed"])
    assert remote.get("/clients")[0]["last_refusal"] is None


@pytest.mark.parametrize("name", ["reference", "private"])
def test_the_file_of_a_job_that_came_as_json_gives_the_same_job(federation, tmp_path, name):
    job = load_job(ROOT / "examples" / f"{name}.yaml", ['name="null"'])
    (tmp_path / "again.yaml").write_text(federation.remote.job_file(federation.remote.submit(job).id), "utf-8")
    assert load_job(tmp_path / "again.yaml") == job
