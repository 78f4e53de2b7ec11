"""Writes the outcome of a round or of an evaluation, and all that is counted from it.

The caller holds the transaction, so the counts never disagree with the records.
"""

from typing import Any

from sqlalchemy import Connection, select, update

from fl_core.base.errors import Reason
from fl_core.job.files import job_from_json
from fl_server.records.rounds import EvaluationRecord, RoundRecord
from fl_server.store.audit import COORDINATOR, add_entry
from fl_server.store.deliveries import count_participants
from fl_server.store.history import count_attendance
from fl_server.store.job_sites import count_round
from fl_server.store.schema import evaluations, jobs, rounds


def close_round(db: Connection, job_id: str, record: RoundRecord) -> None:
    _replace_record(db, job_id, record)
    count_attendance(db, job_id, record)
    count_participants(db, job_id, record)
    count_round(db, job_id, record.round, called=record.selected, summed=record.summed, faults=record.faults)
    for name in record.quarantined:
        add_entry(db, COORDINATOR, "quarantine client", name, f"in job {job_id}, after round {record.round}")


def close_evaluation(db: Connection, job_id: str, record: EvaluationRecord) -> None:
    """In a job that trains, a site's part is counted in the rounds of training alone."""
    _replace_evaluation(db, job_id, record)
    if not job_from_json(db.execute(select(jobs.c.spec).where(jobs.c.id == job_id)).scalar_one()).trains:
        count_round(db, job_id, record.number, called=record.selected, summed=record.summed, faults=record.faults)


def abandon_open(db: Connection, job_id: str, detail: str) -> None:
    outcome = {"status": "abandoned", "reason": Reason.INTERRUPTED, "detail": detail}
    for stored in db.scalars(
        select(rounds.c.record).where(rounds.c.job_id == job_id, rounds.c.status == "running")
    ).all():
        _replace_record(db, job_id, RoundRecord.model_validate_json(stored).model_copy(update=outcome))
    running = select(evaluations.c.record).where(evaluations.c.job_id == job_id, evaluations.c.status == "running")
    for stored in db.scalars(running).all():
        record = EvaluationRecord.model_validate_json(stored)
        _replace_evaluation(db, job_id, record.model_copy(update={"status": "abandoned", "detail": detail}))


def _replace_evaluation(db: Connection, job_id: str, record: EvaluationRecord) -> None:
    change = update(evaluations).where(evaluations.c.job_id == job_id, evaluations.c.number == record.number)
    db.execute(change.values(status=record.status, record=record.model_dump_json()))


def _replace_record(db: Connection, job_id: str, record: RoundRecord) -> None:
    change = update(rounds).where(rounds.c.job_id == job_id, rounds.c.round == record.round)
    db.execute(change.values(round_columns(record)))


def round_columns(record: RoundRecord) -> dict[str, Any]:
    copied = record.model_dump(include={"status", "version", "upload_bytes", "download_bytes", "seconds"})
    return copied | {"senders": len(record.summed), "record": record.model_dump_json()}
