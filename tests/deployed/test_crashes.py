"""Real processes, killed with SIGKILL."""

import time

import psutil
import pytest

from testbed.faults.kills import STEPS, Kills
from testbed.faults.study_kills import STUDY_STEPS, StudyKills
from testbed.federation import Turnstile, all_gone, eventually
from testbed.toy import ToyLearner, make_job, names

pytestmark = pytest.mark.slow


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


@pytest.mark.field_report("OpenFL 1367", "MediSwarm 347")
@pytest.mark.parametrize("side", ["coordinator", "daemon"])
@pytest.mark.long
def test_killed_at_each_step_of_a_round_and_at_random_every_job_ends_with_nothing_lost(stopped, side):
    kills = Kills(stopped, seed=0)
    for step in [*STEPS[side], None, None]:
        kills.kill(side, step)
    kills.finish_and_check()


@pytest.mark.parametrize("side", ["coordinator", "daemon"])
@pytest.mark.long
def test_killed_at_each_step_of_a_study_no_site_passes_its_cap_or_its_word_and_each_gets_its_models(stopped, side):
    kills = StudyKills(stopped, seed=0)
    for step in [*STUDY_STEPS[side], None]:
        kills.kill(side, step)
    assert {"train jobs", "evaluate jobs", "statistics jobs"} <= kills.finish_and_check().keys()


def test_a_daemon_that_is_terminated_says_goodbye_and_no_round_waits_for_it(stopped):
    remote = stopped.configure(resume_seconds=600).serve_in_thread().remote
    stopped.run_sites(3, turnstile := Turnstile())
    daemon = stopped.spawn("testbed.faults.doomed", "daemon", stopped.join("d").path)
    stopped.wait_for_clients(4)
    job_id = remote.submit(make_job()).id
    eventually(lambda: remote.job(job_id).waiting_for == "round 1: c00, c01, c02 still training")
    daemon.terminate()
    assert daemon.wait(60) == 0
    turnstile.allowed = 1
    assert stopped.finish(job_id).status == "completed"
    assert [(fault.client, fault.detail) for fault in remote.rounds(job_id)[0].faults] == [("d", "it has stopped")]


def test_a_coordinator_that_is_stopped_ends_its_calls_first(federation):
    """Calls left to the closing loop would find the store shut, and gRPC would print a traceback for each."""
    federation.run_sites(4)
    left = {task.get_coro().__qualname__ for task in federation.stop_serving()}
    assert left <= {"_schedule_rpc_coro"}  # gRPC's own wrapper, which has only to notice
