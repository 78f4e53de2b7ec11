"""A long job's history, written straight into a coordinator's folder."""

import os
import time

import numpy as np
from sqlalchemy import insert

from fl_core.base.metrics import ACCURACY, ROBUST_ACCURACY, Metric
from fl_core.privacy.charges import Charge
from fl_core.privacy.events import Gaussian
from fl_server.records.rounds import GroupRecord, RoundRecord
from fl_server.records.scores import Score
from fl_server.store import schema
from fl_server.store.accounts import Accounts
from fl_server.store.database import open_database, writing
from fl_server.store.folder import ServerFolder
from fl_server.store.history import count_attendance
from fl_server.store.job_sites import count_round
from fl_server.store.jobs import JobStore
from fl_server.store.registry import Registry
from fl_server.store.round_rows import round_columns
from fl_server.store.scores import store_score
from testbed.toy import RECORD_DP, make_job, zero_model

JOB = "stored"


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
            db.execute(
                insert(schema.checkpoints).values(job_id=JOB, version=number, model_sha256="", history_sha256="")
            )
            metrics = (Metric(ACCURACY, number / rounds, "higher"), Metric(ROBUST_ACCURACY, 0.5, "higher"))
            store_score(db, JOB, Score(number, metrics))
            count_attendance(db, JOB, record)
            count_round(db, JOB, number, called=called, summed=called, faults=[])
            entry = Charge.model_validate({"id": f"{number:032x}", "round": number, **terms}).model_dump_json()
            db.execute(
                insert(schema.ledger_entries), [{"client": name, "id": number, "entry": entry} for name in called]
            )
    jobs.end(JOB, "completed", "")
    accounts = Accounts(database, Registry(database, folder.authority(), ""), jobs)
    for name, revision in accounts.stale():
        accounts.add_up(name, revision)
