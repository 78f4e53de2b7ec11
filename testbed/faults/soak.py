"""A long job on a real coordinator process, while clients stop, start and are cut off, and the API is read."""

import random
import time
from dataclasses import dataclass

import psutil

from shieldwall.simulation.network import CONSENTING
from testbed.toy import ToyLearner, make_job, names

_SITES = 6


@dataclass(frozen=True)
class Sample:
    rounds: int
    megabytes: float
    threads: int
    files: int
    restarts: int
    cuts: int


def soak(federation, rounds, *, seconds_between_faults):
    proxy, rng, remote = federation.behind_proxy(), random.Random(0), federation.remote
    federation.configure(resume_seconds=1)
    process = psutil.Process(federation.spawn("testbed.faults.doomed", "coordinator", federation.folder.path).pid)
    folders = [federation.join(name) for name in names(_SITES)]

    def start(folder):
        return federation.run_daemon(folder, policy=CONSENTING, learner=ToyLearner(folder.path.name))[0]

    daemons, restarts = [start(folder) for folder in folders], 0
    federation.wait_for_clients(_SITES)
    privacy = {"unit": "record", "noise_multiplier": 20}
    job_id = remote.submit(make_job(rounds=rounds, privacy=privacy, compression={"density": 0.3})).id
    while not (job := remote.job(job_id)).ended_at:
        remote.get("/clients")
        usage = process.memory_info().rss / 1e6, process.num_threads(), process.num_fds()
        yield Sample(job.rounds_completed, *usage, restarts, proxy.cuts)
        leaving = rng.randrange(_SITES)
        daemons[leaving].stop()
        time.sleep(seconds_between_faults)
        daemons[leaving].thread.join()
        daemons[leaving], restarts = start(folders[leaving]), restarts + 1
        proxy.cut(share=0.1)
        time.sleep(seconds_between_faults)
    assert (job.status, job.rounds_completed) == ("completed", rounds)
