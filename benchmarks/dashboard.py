"""The pages' times with 1,000 clients and 10,000 rounds stored, and a round's time with pages open.

Run it as `python -m benchmarks.dashboard`.
"""

import logging
import statistics
import tempfile
import threading
import time
from pathlib import Path

import httpx

from testbed.federation import Federation
from testbed.history import JOB, fill
from testbed.toy import RECORD_DP, ToyLearner, make_job

PAGES = [f"/jobs/{JOB}{rest}" for rest in ("", "/rounds", "/rounds/5")] + ["/jobs", "/fleet", "/privacy", "/audit"]
OTHER_PAGES = [f"/jobs/{JOB}/{rest}" for rest in ("models", "sites", "file")]
REFRESH_SECONDS = 2


def round_seconds(federation: Federation, http: httpx.Client, *, watched: bool) -> float:
    """Under the pages' own rate of refresh. The sites take half a second to train, and use no CPU for it."""
    stop = threading.Event()

    def watch(path: str) -> None:
        while not stop.wait(REFRESH_SECONDS):
            http.get(path).raise_for_status()

    for path in PAGES if watched else []:
        threading.Thread(target=watch, args=[path]).start()
    job_id = federation.remote.submit(make_job(rounds=40, privacy=RECORD_DP, clients={"deadline_seconds": 5})).id
    while not federation.remote.job(job_id).ended_at:
        time.sleep(REFRESH_SECONDS)
    stop.set()
    return statistics.mean(record.seconds for record in federation.remote.rounds(job_id))


def slow_learner(name: str) -> ToyLearner:
    learner = ToyLearner(name)
    learner.train = lambda work, stopped: time.sleep(0.5) or ToyLearner.train(learner, work, stopped)
    return learner


def main() -> None:
    logging.getLogger("fl_client").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch, Federation(Path(scratch)) as federation:
        fill(federation.folder, clients=1000, rounds=10_000, per_round=100)
        federation.spawn("shieldwall", "server", "run", "--server-dir", federation.folder.path)
        headers = {"Authorization": f"Bearer {federation.token('viewer')['secret']}"}
        http = httpx.Client(base_url=federation.url, headers=headers, trust_env=False, timeout=60)
        for path in [*PAGES, *OTHER_PAGES, "/metrics"]:
            times = [1000 * http.get(path).raise_for_status().elapsed.total_seconds() for _ in range(20)]
            print(f"{path}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms", flush=True)
        federation.run_sites(8, slow_learner)
        for watched in (False, True, False, True):
            seconds = round_seconds(federation, http, watched=watched)
            print(f"A round with {watched * len(PAGES)} pages open: {1000 * seconds:.0f} ms", flush=True)


if __name__ == "__main__":
    main()
