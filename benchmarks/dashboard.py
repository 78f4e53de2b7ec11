"""The pages' times with 1,000 clients and 10,000 rounds stored, and a round's time with pages open.

Run it as `python -m benchmarks.dashboard`.
"""

import logging
import os
import statistics
import tempfile
import threading
import time
from pathlib import Path

import httpx
import numpy as np
from sqlalchemy import insert

from fl_core.privacy.charges import Charge
from fl_core.privacy.events import Gaussian
from fl_server.records import GroupRecord, RoundRecord
from fl_server.store import schema
from fl_server.store.accounts import Accounts
from fl_server.store.database import open_database, writing
from fl_server.store.folder import ServerFolder
from fl_server.store.history import count_attendance
from fl_server.store.jobs import JobStore, round_columns
from fl_server.store.registry import Registry
from tests.deployed.harness import Federation
from tests.support import RECORD_DP, ToyLearner, make_job, zero_model

JOB = "stored"
PAGES = [f"/jobs/{JOB}{rest}" for rest in ("", "/rounds", "/rounds/5")] + ["/jobs", "/fleet", "/privacy", "/audit"]
REFRESH_SECONDS = 2


def fill(folder: ServerFolder, clients: int, rounds: int, per_round: int) -> None:
    """A made-up history, of the size that a real one would have."""
    database, job = open_database(folder.path), make_job(rounds=rounds, privacy=RECORD_DP)
    jobs, names = JobStore(database, folder.path), [f"site-{index:04}" for index in range(clients)]
    jobs.add(JOB, job, zero_model())
    price = Gaussian(noise_multiplier=30)
    terms = {"time": 0, "job_id": JOB, "job_name": job.name, "spec_digest": "", "values": 1, "masked": True}
    terms |= {"unit": "record", "events": [price], "planned_turns": rounds}
    with writing(database) as db:
        budget = {"enrolled_at": time.time(), "unit": "record", "delta": 1e-5, "lifetime_epsilon": 10}
        db.execute(insert(schema.clients), [{"name": name, "public_key": os.urandom(65), **budget} for name in names])
        for number in range(1, rounds + 1):
            called = [names[(number * per_round + seat) % clients] for seat in range(per_round)]
            groups = [
                GroupRecord(number=index, members=members, survivors=members, norm=1)
                for index, members in enumerate(np.reshape(called, (-1, 4)).tolist())
            ]
            record = RoundRecord(
                round=number, version=number, status="committed", selected=called, groups=groups, coordinates=9, bits=8
            )
            db.execute(insert(schema.rounds).values(job_id=JOB, round=number, **round_columns(record)))
            scored = {
                "model_sha256": "",
                "history_sha256": "",
                "clean_accuracy": number / rounds,
                "robust_accuracy": 0.5,
            }
            db.execute(insert(schema.checkpoints).values(job_id=JOB, version=number, **scored))
            count_attendance(db, record)
            entry = Charge.model_validate({"id": f"{number:032x}", "round": number, **terms}).model_dump_json()
            db.execute(
                insert(schema.ledger_entries), [{"client": name, "id": number, "entry": entry} for name in called]
            )
    jobs.end(JOB, "completed", "")
    accounts = Accounts(database, Registry(database, folder.authority(), ""), jobs)
    for name, revision in accounts.stale():
        accounts.add_up(name, revision)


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
    learner.train = lambda task, stopped: time.sleep(0.5) or ToyLearner.train(learner, task, stopped)
    return learner


def main() -> None:
    logging.getLogger("fl_client").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch, Federation(Path(scratch)) as federation:
        fill(federation.folder, clients=1000, rounds=10_000, per_round=100)
        federation.spawn("shieldwall", "server", "run", "--server-dir", federation.folder.path)
        headers = {"Authorization": f"Bearer {federation.token('viewer')['secret']}"}
        http = httpx.Client(base_url=federation.url, headers=headers, trust_env=False, timeout=60)
        for path in [*PAGES, "/metrics"]:
            times = [1000 * http.get(path).raise_for_status().elapsed.total_seconds() for _ in range(20)]
            print(f"{path}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms", flush=True)
        federation.run_sites(8, slow_learner)
        for watched in (False, True, False, True):
            seconds = round_seconds(federation, http, watched=watched)
            print(f"A round with {watched * len(PAGES)} pages open: {1000 * seconds:.0f} ms", flush=True)


if __name__ == "__main__":
    main()
