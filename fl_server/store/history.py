"""Figures over many rounds, from columns kept for the purpose. A long job's records are too many to parse."""

from collections.abc import Collection
from dataclasses import dataclass

from pydantic import BaseModel
from sqlalchemy import Connection, func, select
from sqlalchemy.dialects.sqlite import insert

from fl_core.base.errors import printable
from fl_server.records.rounds import RoundRecord
from fl_server.records.scores import Measured, Score
from fl_server.store.database import Database
from fl_server.store.schema import attendance, checkpoints, jobs, metrics, rounds
from fl_server.store.scores import read_scores, thinned_scores


class Attendance(BaseModel):
    """Over all jobs."""

    called: int = 0
    summed: int = 0
    """Rounds in which its update reached a sum."""
    screened: int = 0
    """Of those, the rounds in which that sum was screened out."""
    last_fault: str | None = None


class Totals(BaseModel):
    committed: int
    abandoned: int
    last_round: int
    seconds: float
    upload_bytes: int
    download_bytes: int
    dense_upload_bytes: int
    """The updates that reached a sum, had they been whole models in float32."""


class Checkpoint(Measured):
    version: int
    sha256: str
    pruned: bool
    """Its file has been deleted."""


@dataclass(frozen=True)
class Traffic:
    """The mean of a stretch of committed rounds, which ends with `version`."""

    version: int
    upload_bytes: float
    dense_upload_bytes: float


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def totals(self, job_id: str) -> Totals:
        row = rounds.c
        query = select(
            func.count().filter(row.status == "committed").label("committed"),
            func.count().filter(row.status == "abandoned").label("abandoned"),
            func.coalesce(func.max(row.round), 0).label("last_round"),
            *(func.total(column).label(column.name) for column in (row.seconds, row.upload_bytes, row.download_bytes)),
            func.total(4 * row.senders * jobs.c.parameters).label("dense_upload_bytes"),
        )
        with self._database.connect() as db:
            found = db.execute(query.join_from(rounds, jobs).where(row.job_id == job_id)).one()
        return Totals.model_validate(found, from_attributes=True)

    def traffic(self, job_id: str, *, stride: int) -> list[Traffic]:
        row = rounds.c
        query = (
            select(func.max(row.version), func.avg(row.upload_bytes), func.avg(4 * row.senders * jobs.c.parameters))
            .join_from(rounds, jobs)
            .where(row.job_id == job_id, row.status == "committed", row.senders > 0)
            .group_by((row.version - 1) // stride)
            .order_by(func.max(row.version))
        )
        with self._database.connect() as db:
            return [Traffic(*values) for values in db.execute(query)]

    def scores(self, job_id: str, *, stride: int) -> list[Score]:
        """The last in each stretch of `stride` rounds."""
        with self._database.connect() as db:
            return thinned_scores(db, job_id, stride)

    def checkpoints(self, job_id: str, *, offset: int, limit: int) -> list[Checkpoint]:
        row = checkpoints.c
        query = select(checkpoints).where(row.job_id == job_id).order_by(row.version).offset(offset).limit(limit)
        with self._database.connect() as db:
            found = {
                one.version: Checkpoint(version=one.version, sha256=one.model_sha256, pruned=one.pruned)
                for one in db.execute(query)
            }
            for score in read_scores(db, job_id, metrics.c.version.in_(found)):
                found[score.version].measured_as(score.metrics)
        return list(found.values())

    def latest_rounds(self, job_id: str, *, offset: int = 0, limit: int) -> list[int]:
        """Their numbers, newest first. A restore leaves a gap in them."""
        query = select(rounds.c.round).where(rounds.c.job_id == job_id).order_by(rounds.c.round.desc())
        with self._database.connect() as db:
            return list(db.scalars(query.offset(offset).limit(limit)))

    def round_count(self, job_id: str) -> int:
        with self._database.connect() as db:
            return db.execute(select(func.count()).where(rounds.c.job_id == job_id)).scalar_one()

    def neighbours(self, job_id: str, number: int) -> tuple[int | None, int | None]:
        row = rounds.c
        with self._database.connect() as db:
            before = db.scalar(select(func.max(row.round)).where(row.job_id == job_id, row.round < number))
            return before, db.scalar(select(func.min(row.round)).where(row.job_id == job_id, row.round > number))

    def attendance(self, names: Collection[str] | None = None) -> dict[str, Attendance]:
        query = select(attendance) if names is None else select(attendance).where(attendance.c.client.in_(names))
        with self._database.connect() as db:
            return {
                name: Attendance(called=called, summed=summed, screened=screened, last_fault=last_fault)
                for name, called, summed, screened, last_fault in db.execute(query)
            }


def count_attendance(db: Connection, job_id: str, record: RoundRecord) -> None:
    summed = set(record.summed)
    screened = {name for group in record.groups if group.screened for name in group.survivors}
    faults = {
        fault.client: f"round {record.round} of job {job_id}: {printable(fault.words)}" for fault in record.faults
    }
    entry = insert(attendance)
    merged = {name: attendance.c[name] + entry.excluded[name] for name in ("called", "summed", "screened")}
    last_fault = func.coalesce(entry.excluded.last_fault, attendance.c.last_fault)
    rows = [
        {
            "client": name,
            "called": 1,
            "summed": name in summed,
            "screened": name in screened,
            "last_fault": faults.get(name),
        }
        for name in record.selected
    ]
    if rows:
        db.execute(
            entry.on_conflict_do_update(index_elements=["client"], set_={**merged, "last_fault": last_fault}), rows
        )
