"""Real processes, killed with SIGKILL."""

import random
import signal
import time

import psutil

from fl_core.privacy.charges import spent
from tests.deployed.harness import all_gone, eventually
from tests.support import RECORD_DP, ToyLearner, make_job, names


class Slow(ToyLearner):
    def train(self, task, stopped):
        time.sleep(0.05)
        return super().train(task, stopped)


def test_a_killed_coordinator_carries_on_from_its_last_round_and_daemons_come_back(stopped):
    def start():
        return stopped.spawn("shieldwall", "server", "run", "--server-dir", stopped.folder.path)

    coordinator, remote = start(), stopped.remote
    folders = [stopped.join(name) for name in names(8)]
    for folder in folders:
        stopped.run_daemon(folder, learner=Slow(folder.membership.name))
    job_id = remote.submit(make_job(rounds=30, compression={"density": 0.3})).id
    for reached in (3, 12):
        eventually(lambda reached=reached: remote.job(job_id).rounds_completed >= reached)
        committed = [record for record in remote.rounds(job_id) if record.status == "committed"]
        workers = psutil.Process(coordinator.pid).children(recursive=True)
        coordinator.kill()
        coordinator.wait()
        eventually(lambda workers=workers: all_gone(workers))
        coordinator = start()
        assert [record for record in remote.rounds(job_id) if record.status == "committed"][
            : len(committed)
        ] == committed

    assert stopped.finish(job_id).status == "completed"
    rounds = remote.rounds(job_id)
    assert [record.round for record in rounds] == list(range(1, len(rounds) + 1))
    assert [record.version for record in rounds if record.version] == list(range(1, 31))
    assert not any(record.faults for record in rounds)
    assert len({tuple(group.members) for record in rounds for group in record.groups}) == 2
    coordinator.terminate()
    assert coordinator.wait(60) == 0


def test_a_daemon_killed_at_any_point_has_paid_for_all_that_left_and_its_ledger_never_falls(stopped):
    federation = stopped.configure(resume_seconds=0).serve_in_thread()
    folders, remote = [federation.join(name) for name in names(4)], federation.remote
    for folder in folders[1:]:
        federation.run_daemon(folder)
    job_id = remote.submit(make_job(rounds=2000, privacy=RECORD_DP)).id
    ledger, before, rng = folders[0].ledger(), [], random.Random(0)

    # First before each effect of a round in turn, and then at random moments.
    for point in [*range(11), *[None] * 5]:
        daemon = federation.spawn("tests.deployed.toy_daemon", folders[0].path, *([] if point is None else [point]))
        if point is None:
            eventually(lambda before=before: ledger.charges() != before)
            time.sleep(rng.uniform(0, 0.2))
            daemon.kill()
        assert daemon.wait(90) == -signal.SIGKILL
        eventually(lambda: remote.job(job_id).status != "running")
        assert not remote.job(job_id).ended_at, remote.job(job_id).detail

        charges, rounds = ledger.charges(), remote.rounds(job_id)
        assert charges[: len(before)] == before
        assert spent(charges, "record", 1e-5) >= spent(before, "record", 1e-5)
        paid = [charge.round for charge in charges]
        heard_from = {record.round for record in rounds for group in record.groups if "c00" in group.members}
        assert (len(set(paid)), heard_from - set(paid)) == (len(paid), set())
        assert sum(job["rounds"] for job in remote.get("/privacy")[0]["jobs"]) <= len(paid)
        before = charges

    assert len(paid) > len(heard_from) > 5


def test_a_coordinator_that_is_stopped_ends_its_calls_first(federation):
    """Calls left to the closing loop would find the store shut, and gRPC would print a traceback for each."""
    federation.run_sites(4)
    left = {task.get_coro().__qualname__ for task in federation.stop_serving()}
    assert left <= {"_schedule_rpc_coro"}  # gRPC's own wrapper, which has only to notice
