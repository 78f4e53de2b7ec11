import shutil
import threading

import httpx
import numpy as np
import pytest

from fl_client.protocol.policy import Policy
from fl_client.transport import enrolment
from fl_core.base.errors import InputError
from fl_server.store import registry
from testbed.federation import eventually
from testbed.toy import PARAMETERS, RECORD_DP, FixedLearner, ToyLearner, make_job, names, run

TRIM = {"rule": "trimmed_mean", "trim": 1}


def start_clients(federation, count, *, learners=None, policies=None):
    folders = [federation.join(name) for name in names(count)]
    for name, folder in zip(names(count), folders, strict=True):
        federation.run_daemon(folder, learner=(learners or {}).get(name), policy=(policies or {}).get(name))
    federation.wait_for_clients(count)
    return folders


def test_a_deployment_gives_the_model_of_its_simulation_bit_for_bit(federation):
    job = make_job(rounds=5, aggregation=TRIM, compression={"density": 0.3})
    start_clients(federation, 13)
    job_id = federation.remote.submit(job).id
    assert federation.finish(job_id).status == "completed"
    assert federation.weights(job_id).tobytes() == run(job, 13).model.weights.tobytes()


@pytest.mark.field_report("OpenFL 981", "FLIP 992")
def test_a_timer_drops_a_client_that_hangs_and_its_training_is_stopped(federation):
    class Hanging(ToyLearner):
        told_to_stop = threading.Event()

        def train(self, task, stopped):
            eventually(stopped)
            self.told_to_stop.set()

    start_clients(federation, 4, learners={"c02": Hanging("c02")})
    job_id = federation.remote.submit(make_job(clients={"deadline_seconds": 3})).id
    assert federation.finish(job_id).status == "completed"
    assert [(fault.client, fault.reason) for fault in federation.remote.rounds(job_id)[-1].faults] == [
        ("c02", "deadline")
    ]
    assert Hanging.told_to_stop.wait(30)


def test_the_cause_of_a_training_error_stays_at_the_site(federation):
    class Failing(ToyLearner):
        def train(self, task, stopped):
            raise ValueError("patient 4711")

    start_clients(federation, 4, learners={"c02": Failing("c02")})
    job_id = federation.finish(federation.remote.submit(make_job()).id).id
    (fault,) = federation.remote.rounds(job_id)[0].faults
    assert (fault.reason, "4711" in fault.detail) == ("training_failed", False)


def test_submit_says_who_would_refuse_and_the_job_goes_on_without_them(federation):
    folders = start_clients(federation, 5, policies={"c01": Policy(lifetime_epsilon=1)})
    submission = federation.remote.submit(make_job(rounds=2, privacy=RECORD_DP))
    assert [(refusal.client, refusal.reason) for refusal in submission.refusals] == [("c01", "policy")]
    assert federation.finish(submission.id).rounds_completed == 2
    own = [folder.statement().model_dump() for folder in folders]
    assert [round(statement["epsilon_spent"], 1) for statement in own] == [2, 0, 2, 2, 2]
    assert federation.remote.get("/privacy") == own


def test_a_poisoner_is_quarantined_with_its_reason_and_can_be_released(federation):
    learners = dict.fromkeys(names(13), FixedLearner(np.full(PARAMETERS, 0.01))) | {
        "c04": FixedLearner(np.full(PARAMETERS, -1))
    }
    start_clients(federation, 13, learners=learners)
    masks, remote = {"group_size": 3, "regroup": "every_round"}, federation.remote
    job_id = remote.submit(
        make_job(
            rounds=50,
            clients={"minimum": 13},
            aggregation=TRIM,
            secure_aggregation=masks,
            privacy={"unit": "record", "epsilon": 5},
        )
    ).id
    eventually(lambda: remote.job(job_id).waiting_for == "13 clients; 12 available; in quarantine: c04")
    (first,) = remote.suspicions(job_id)
    assert f"failed in {first.since_round} of {first.since_round} rounds" in first.why
    with pytest.raises(InputError, match="no client 'c00' in quarantine"):
        remote.release("c00")
    remote.release("c04")
    (second,) = eventually(lambda: [found for found in remote.suspicions(job_id) if found != first])
    assert second.since_round >= first.since_round + 3


@pytest.fixture
def spent_daemon(federation):
    """A daemon that has spent ε = 2 under a cap of 2.2, and the errors that end it."""
    folder = federation.join("a")
    daemon, errors = federation.run_daemon(folder, policy=Policy(lifetime_epsilon=2.2))
    federation.finish(federation.remote.submit(make_job(rounds=3, secure_aggregation=None, privacy=RECORD_DP)).id)
    return daemon, errors


@pytest.fixture
def spent_device(spent_daemon):
    daemon, errors = spent_daemon
    return daemon._folder, errors


def test_a_replacement_inherits_the_mirror_as_unverified_and_the_old_device_is_cut_off(federation, spent_device):
    old, errors = spent_device
    new = enrolment.join(federation.invite("a", replace=True), federation.root / "new")
    inherited = new.statement()
    assert (inherited.epsilon_spent, inherited.unverified_rounds, inherited.history_unverified) == (
        old.statement().epsilon_spent,
        3,
        True,
    )
    assert "replaced" in str(eventually(lambda: errors)[0])

    federation.run_daemon(new, policy=Policy(lifetime_epsilon=2.2))
    federation.wait_for_clients(1)
    submission = federation.remote.submit(make_job(secure_aggregation=None, privacy=RECORD_DP))
    assert submission.refusals[0].reason == "budget_spent"
    assert "ran out after 0 of 1" in federation.finish(submission.id).detail


def test_a_replacement_with_the_sites_own_ledger_is_verified_and_keeps_the_cap(federation, spent_device):
    old, _ = spent_device
    copy = shutil.copy(old.path / "ledger.sqlite", federation.root / "backup")
    new = enrolment.join(federation.invite("a", replace=True), federation.root / "new", earlier_ledger=copy)
    assert new.statement() == old.statement()


def test_one_clients_outsize_ledger_does_not_spoil_the_report(federation, spent_daemon, monkeypatch):
    federation.join("b")
    monkeypatch.setattr(registry, "MAX_LEDGER_VARIETY", 0)
    assert [(found["computed"], found["epsilon_spent"]) for found in federation.remote.get("/privacy")] == [
        (False, None),
        (True, 0),
    ]
    # A restart has its account added up again.
    daemon, _ = spent_daemon
    daemon.stop()
    daemon.thread.join()
    federation.run_daemon(daemon._folder)
    eventually(lambda: not federation.remote.get("/accounts")[0]["computed"])
    metrics = httpx.get(
        f"{federation.url}/metrics",
        headers={"Authorization": f"Bearer {federation.folder.operator_token()}"},
        trust_env=False,
    )
    assert 'shieldwall_client_epsilon_spent{client="a",unit="record"} +Inf' in metrics.text
