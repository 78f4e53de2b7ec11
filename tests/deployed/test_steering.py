import pytest

from fl_client.store.folder import ClientFolder
from fl_client.transport import enrolment
from fl_core.base.errors import InputError, ShieldwallError
from shieldwall.simulation.network import CONSENTING
from testbed.federation import Turnstile, eventually
from testbed.toy import make_job


def test_a_pause_lets_the_round_finish_and_opens_no_other(federation):
    remote, turnstile = federation.remote, Turnstile()
    federation.run_sites(4, turnstile)
    job_id = remote.submit(make_job(rounds=2)).id
    eventually(lambda: remote.job(job_id).phase == "training")
    assert remote.pause(job_id).status == "paused"
    turnstile.allowed = 2
    eventually(lambda: remote.job(job_id).waiting_for == "an operator to resume it")
    (record,) = remote.rounds(job_id)
    assert list(record.phase_seconds) == ["training", "keys", "shares", "uploading", "unmasking"]
    assert sum(record.phase_seconds.values()) == pytest.approx(record.seconds)
    remote.resume(job_id)
    assert federation.finish(job_id).rounds_completed == 2
    assert remote.get(f"/jobs/{job_id}/totals")["dense_upload_bytes"] == 2 * 4 * 4 * remote.job(job_id).parameters
    assert [one["version"] for one in remote.get(f"/jobs/{job_id}/checkpoints")] == [0, 1, 2]
    with pytest.raises(InputError, match="completed already"):
        remote.pause(job_id)


def test_a_pause_and_an_update_outlast_a_restart(stopped):
    remote = stopped.serve_in_thread().remote
    job_id = remote.submit(make_job()).id
    remote.pause(job_id)
    remote.update(job_id, deadline_seconds=7)
    stopped.close()
    stopped.serve_in_thread()
    eventually(lambda: remote.job(job_id).waiting_for == "an operator to resume it")
    assert (remote.job(job_id).status, remote.job(job_id).deadline_seconds) == ("paused", 7)


def test_a_lower_minimum_starts_a_job_but_never_shrinks_a_group(federation):
    remote = federation.remote
    federation.run_sites(4)
    job_id = remote.submit(make_job(clients={"minimum": 8})).id
    eventually(lambda: remote.job(job_id).waiting_for == "8 clients; 4 available")
    view = remote.update(job_id, minimum=1)
    assert (view.quorum, view.job["clients"]["minimum"]) == (4, 8)
    assert federation.finish(job_id).status == "completed"
    assert remote.get("/audit")[0]["detail"] == "minimum = 1"


def test_a_new_deadline_applies_to_the_round_in_progress(federation):
    remote = federation.remote
    federation.run_sites(4, Turnstile())
    job_id = remote.submit(make_job()).id
    eventually(lambda: remote.job(job_id).round == 1)
    remote.update(job_id, deadline_seconds=0.01)
    eventually(lambda: remote.rounds(job_id)[0].status == "abandoned")
    assert {fault.reason.value for fault in remote.rounds(job_id)[0].faults} == {"deadline"}
    assert "no answer in time" in remote.get("/clients")[0]["attendance"]["last_fault"]


def test_a_revoked_client_is_cut_off_in_mid_round_and_cannot_come_back(federation):
    remote, turnstile = federation.remote, Turnstile()
    sites = federation.run_sites(4, turnstile)
    job_id = remote.submit(make_job(secure_aggregation=None)).id
    eventually(lambda: remote.job(job_id).round == 1)
    remote.revoke("c03")
    assert "revoked" in str(eventually(lambda: sites["c03"][1]))
    turnstile.allowed = 1
    federation.finish(job_id)
    assert remote.rounds(job_id)[0].summed == ["c00", "c01", "c02"]
    _, errors = federation.run_daemon(ClientFolder.open(federation.root / "c03"))
    assert "revoked" in str(eventually(lambda: errors))


def test_revoking_withdraws_an_invitation_and_a_new_device_may_take_the_name(federation):
    unused = federation.invite("site")
    federation.remote.revoke("site")
    with pytest.raises(ShieldwallError, match="withdrawn"):
        enrolment.join(unused, federation.root / "refused")
    federation.join("site")
    federation.remote.revoke("site")
    federation.run_daemon(
        enrolment.join(federation.invite("site", replace=True), federation.root / "new"), policy=CONSENTING
    )
    federation.wait_for_clients(1)
    with pytest.raises(InputError, match="no client 'other'"):
        federation.remote.revoke("other")
