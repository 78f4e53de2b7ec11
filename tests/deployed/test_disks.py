"""Full disks and damaged files."""

import resource
import sqlite3

import pytest

from fl_core.base.errors import InputError, ShieldwallError
from fl_server.protocol import coordinator
from fl_server.store import checkpoints
from testbed.federation import Turnstile, eventually
from testbed.toy import RECORD_DP, make_job

UNLIMITED = resource.RLIM_INFINITY


def limit_files(process, size):
    """The kernel then fails any write past that size, as it would on a full disk."""
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, UNLIMITED))


@pytest.mark.slow
def test_a_round_that_cannot_be_stored_is_held_until_it_can_and_no_site_pays_again(stopped):
    remote, turnstile = stopped.remote, Turnstile()
    process = stopped.fork("testbed.faults.doomed", "coordinator", stopped.folder.path)
    sites = stopped.run_sites(4, turnstile)
    job_id = remote.submit(make_job(rounds=2, privacy=RECORD_DP)).id
    eventually(lambda: all(statement["jobs"] for statement in remote.get("/privacy")))
    limit_files(process, 100)
    turnstile.allowed = 2
    eventually(lambda: "Cannot write" in remote.job(job_id).waiting_for)
    assert "model-000001.safetensors: File too large" in remote.job(job_id).waiting_for
    with pytest.raises(ShieldwallError, match="Cannot write .*state.sqlite"):
        stopped.invite("late")

    limit_files(process, UNLIMITED)
    assert stopped.finish(job_id).status == "completed"
    assert [record.version for record in remote.rounds(job_id)] == [1, 2]
    assert {len(daemon._ledger.charges()) for daemon, _ in sites.values()} == {2}
    assert not list(stopped.folder.path.rglob("*.partial"))
    with sqlite3.connect(stopped.folder.path / "state.sqlite") as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_no_round_opens_without_room_for_its_checkpoint(federation, monkeypatch):
    federation.run_sites(4)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "SPARE_BYTES", 10**18)
        job_id = federation.remote.submit(make_job()).id
        eventually(lambda: "MB free, and a round needs" in federation.remote.job(job_id).waiting_for)
        assert federation.remote.rounds(job_id) == []
    assert federation.finish(job_id).status == "completed"


@pytest.mark.slow
def test_a_site_that_cannot_store_a_charge_stops_says_why_and_sends_nothing(stopped):
    remote, folder = stopped.serve_in_thread().remote, stopped.join("a")
    process = stopped.spawn("testbed.faults.doomed", "daemon", folder.path, stderr=-1, text=True)
    stopped.wait_for_clients(1)
    limit_files(process, 100)
    remote.submit(make_job(secure_aggregation=None, privacy=RECORD_DP))
    assert "Make room on its disk" in process.communicate()[1]
    assert (folder.ledger().charges(), (folder.path / "witness").exists()) == ([], False)


def test_a_job_with_a_damaged_checkpoint_waits_for_a_good_copy(stopped):
    remote, turnstile = stopped.serve_in_thread().remote, Turnstile()
    stopped.run_sites(4, turnstile)
    job_id, turnstile.allowed = remote.submit(make_job(rounds=2)).id, 1
    eventually(lambda: remote.job(job_id).round == 2)
    stopped.stop_serving()
    file = stopped.folder.path / "checkpoints" / job_id / "model-000001.safetensors"
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    stopped.serve_in_thread()
    eventually(lambda: f"{file} is missing or damaged" in remote.job(job_id).waiting_for)
    with pytest.raises(ShieldwallError, match="missing or damaged"):
        remote.model(job_id)
    file.write_bytes(whole)
    turnstile.allowed = 9
    assert stopped.finish(job_id).rounds_completed == 2


def test_a_pruned_model_is_not_taken_for_a_damaged_one(stopped):
    remote = stopped.configure(keep_checkpoints=2).serve_in_thread().remote
    stopped.run_sites(4)
    job_id = stopped.finish(remote.submit(make_job(rounds=4)).id).id
    assert [one["version"] for one in remote.get(f"/jobs/{job_id}/checkpoints") if not one["pruned"]] == [0, 3, 4]
    assert len(list((stopped.folder.path / "checkpoints" / job_id).iterdir())) == 4
    with pytest.raises(InputError, match="Version 2 has been pruned"):
        remote.model(job_id, "2")


def test_a_fault_in_our_own_code_fails_one_job_and_not_the_coordinator(federation, monkeypatch):
    close = coordinator.close_round
    monkeypatch.setattr(coordinator, "close_round", lambda done, *rest: close(done, *rest) if done.job.seed else 1 / 0)
    federation.run_sites(4)
    first, second = (federation.remote.submit(make_job(seed=seed)).id for seed in (0, 1))
    assert federation.finish(first).detail.startswith("the coordinator failed 3 times: ZeroDivisionError")
    assert (len(federation.remote.rounds(first)), federation.finish(second).status) == (3, "completed")
