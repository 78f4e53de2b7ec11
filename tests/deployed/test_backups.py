import itertools
import shutil
import time
import zipfile

import httpx
import pytest

from fl_client.protocol.policy import Policy
from fl_client.store.folder import ClientFolder
from fl_client.transport import enrolment
from fl_core.base.errors import InputError
from fl_core.wire.rounds import RoundKind
from fl_server.store.backup import back_up
from fl_server.store.folder import ServerFolder
from fl_server.store.restore import restore
from shieldwall.remote import Remote
from testbed.cohort import statistics_job
from testbed.federation import Turnstile, eventually
from testbed.toy import make_job, names
from tests.shieldwall.commands import command

NOISE = {"unit": "record", "noise_multiplier": 5}


def lose_and_restore(federation, backup):
    federation.stop_serving()
    shutil.rmtree(federation.folder.path)
    restore(backup, federation.folder.path)
    federation.remote = Remote.find(federation.folder.path, None)
    return federation.serve_in_thread().remote


def test_after_a_restore_statistics_come_out_the_same_at_no_cost_and_a_waiting_job_gets_its_model(federation, tmp_path):
    federation.run_sites(4, policy=Policy(approval="manual"))
    sites, remote = [ClientFolder.open(tmp_path / name) for name in names(4)], federation.remote
    counted = remote.submit(statistics_job(privacy=NOISE)).id
    trained = remote.submit(make_job(privacy=NOISE)).id
    follower = remote.submit(make_job(privacy=NOISE, model={"name": "mlp", "input": [4], "init": f"job:{trained}"})).id
    assert back_up(federation.folder, tmp_path / "backup.zip") == []
    for site in sites:
        site.inbox().decide(counted, is_approved=True)
    before, spent = federation.finish(counted).statistics, sites[0].statement().epsilon_spent

    lose_and_restore(federation, tmp_path / "backup.zip")

    assert (federation.finish(counted).statistics, sites[0].statement().epsilon_spent) == (before, spent)
    for site, job_id in itertools.product(sites, (trained, follower)):
        site.inbox().decide(job_id, is_approved=True)
    assert federation.finish(follower).status == "completed"


def test_a_restored_job_carries_on_repeats_no_round_and_lowers_no_epsilon(federation, tmp_path):
    remote, turnstile = federation.remote, Turnstile()
    ledgers = [daemon._ledger for daemon, _ in federation.run_sites(4, turnstile).values()]
    job = make_job(rounds=6, privacy=NOISE, clients={"minimum": 4}, evaluation={"where": "clients", "every": 2})
    job_id, turnstile.allowed = remote.submit(job).id, 1
    eventually(lambda: remote.job(job_id).round == 2)
    assert back_up(federation.folder, tmp_path / "backup.zip") == []

    # Twice from the same backup: the second must also pass the numbers that the first one used.
    for _ in range(2):
        turnstile.allowed += 3
        eventually(lambda: federation.remote.job(job_id).rounds_completed >= 3)
        eventually(lambda: all(own["computed"] for own in federation.remote.get("/privacy")))
        before = [own["epsilon_spent"] for own in federation.remote.get("/privacy")]
        remote = lose_and_restore(federation, tmp_path / "backup.zip")
        for own, spent in zip(remote.get("/privacy"), before, strict=True):
            assert own["epsilon_spent"] >= spent if own["computed"] else own["incomplete"]

    turnstile.allowed = 99
    assert federation.finish(job_id).rounds_completed == 6
    records = remote.rounds(job_id)
    assert [record.version for record in records if record.version] == [1, 2, 3, 4, 5, 6]
    assert not any(record.faults for record in records)
    assert {len(one["summed"]) for one in remote.get(f"/jobs/{job_id}/evaluations")[1:]} == {4}
    for own, ledger, spent in zip(remote.get("/privacy"), ledgers, before, strict=True):
        numbers = [charge.round for charge in ledger.charges() if charge.kind is RoundKind.TRAINING]
        assert (numbers, own["jobs"][0]["rounds"]) == (sorted(set(numbers)), len(numbers))
        assert own["epsilon_spent"] > spent

    headers = {"Authorization": f"Bearer {federation.folder.operator_token()}"}
    page = httpx.get(f"{federation.url}/jobs/{job_id}/rounds", headers=headers, trust_env=False).text
    assert all(f'rounds/{record.round}"' in page for record in records)


@pytest.mark.parametrize("revoked", [False, True])
def test_a_replacement_cannot_inherit_a_restored_copy_that_may_be_too_low(federation, tmp_path, revoked):
    old = federation.join("a")
    if revoked:
        federation.remote.revoke("a")
    back_up(federation.folder, tmp_path / "backup.zip")
    if revoked:
        old = enrolment.join(federation.invite("a", replace=True), tmp_path / "second")
    daemon, _ = federation.run_daemon(old)
    federation.finish(federation.remote.submit(make_job(secure_aggregation=None, privacy=NOISE)).id)
    daemon.stop()
    daemon.thread.join()
    remote = lose_and_restore(federation, tmp_path / "backup.zip")
    assert [(own["epsilon_spent"], own["incomplete"]) for own in remote.get("/privacy")] == [(None, True)]

    assert enrolment.join(federation.invite("a", replace=True), tmp_path / "blind").statement().unbounded
    new = enrolment.join(federation.invite("a", replace=True), tmp_path / "new", earlier_ledger=old.path)
    federation.run_daemon(new, policy=Policy())
    eventually(lambda: remote.get("/privacy")[0]["epsilon_spent"] == old.statement().epsilon_spent > 0)
    assert new.statement().history_unverified


def test_a_job_that_had_not_started_is_dealt_the_same_fixed_groups_again(federation, tmp_path):
    sites = [federation.join(name) for name in names(8)]
    job_id = federation.remote.submit(make_job(clients={"minimum": 8})).id
    back_up(federation.folder, tmp_path / "backup.zip")
    for site in sites:
        federation.run_daemon(site)
    federation.finish(job_id)
    lose_and_restore(federation, tmp_path / "backup.zip")
    assert federation.finish(job_id).status == "completed"


def test_what_may_have_been_used_or_revoked_since_does_not_come_back(federation, tmp_path, capsys, caplog):
    invitation, token, thief = federation.invite("b"), federation.token("operator"), federation.join("a")
    folder, backup, job_id = federation.folder.path, tmp_path / "backup.zip", federation.remote.submit(make_job()).id
    assert command(capsys, "server", "backup", "--server-dir", folder, "--out", backup)[0] == 0
    assert (backup.stat().st_mode & 0o077, command(capsys, "server", "restore", backup, "--server-dir", folder)[0]) == (
        0,
        2,
    )
    unknown = federation.join("c")
    federation.stop_serving()
    shutil.rmtree(folder)
    status, _, words = command(capsys, "server", "restore", backup, "--server-dir", folder)
    assert (status, "It admits a." in words) == (0, True)
    assert command(capsys, "fleet", "revoke", "a", "--server-dir", folder)[0] == 0
    assert (job_id in words, command(capsys, "job", "cancel", job_id, "--server-dir", folder)[0]) == (True, 0)

    federation.remote = Remote.find(folder, None)
    assert federation.serve_in_thread().remote.job(job_id).status == "cancelled"
    with pytest.raises(InputError, match="withdrawn"):
        enrolment.join(invitation, tmp_path / "b")
    with pytest.raises(InputError, match="token is missing or wrong"):
        Remote(federation.url, token["secret"]).get("/jobs")
    _, errors = federation.run_daemon(thief)
    assert "revoked" in str(eventually(lambda: errors)[0])
    daemon, _ = federation.run_daemon(unknown)
    eventually(lambda: "may have been restored from a backup" in caplog.text)
    assert not daemon.connected


def test_backups_taken_while_rounds_commit_and_prune_are_each_whole(stopped, tmp_path):
    remote = stopped.configure(keep_checkpoints=1).serve_in_thread().remote
    stopped.run_sites(1)
    job_id = remote.submit(make_job(rounds=10**6, secure_aggregation=None)).id
    eventually(lambda: remote.job(job_id).rounds_completed)
    for number in range(15):
        assert back_up(stopped.folder, tmp_path / f"{number}.zip") == []
    assert restore(tmp_path / "14.zip", tmp_path / "restored").jobs == [job_id]


def test_a_backup_replaces_nothing_and_names_what_it_had_to_leave_out(federation, tmp_path, capsys):
    job_id = federation.remote.submit(make_job()).id
    (damaged := federation.folder.path / "checkpoints" / job_id / "model-000000.safetensors").write_bytes(b"?")
    arguments = ("server", "backup", "--server-dir", federation.folder.path, "--out", tmp_path / "backup.zip")
    status, _, words = command(capsys, *arguments)
    assert (status, str(damaged) in words) == (1, True)
    assert command(capsys, *arguments)[0] == 2


def test_a_bad_backup_or_clock_is_refused_and_leaves_the_folder_fit_for_another_try(stopped, tmp_path, monkeypatch):
    good, bad, target = tmp_path / "good.zip", tmp_path / "bad.zip", tmp_path / "target"
    back_up(stopped.folder, good)
    whole = good.read_bytes()
    for content in (b"", whole[: len(whole) // 2], whole.replace(b"PRIVATE KEY", b"PRIVATE KEX")):
        bad.write_bytes(content)
        with pytest.raises(InputError, match="is damaged"):
            restore(bad, target)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="Set the clock"):  # noqa: PT012
        patch.setattr(time, "time", lambda: 1e9)
        restore(good, target)
    with zipfile.ZipFile(good, "a") as archive:
        archive.writestr("checkpoints/../../../escaped", "")
    restore(good, target)
    assert ServerFolder.open(target).authority().certificate == stopped.folder.authority().certificate
    assert not list(tmp_path.rglob("escaped"))
