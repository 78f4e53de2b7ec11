"""Jobs and their rounds.

A round commits in one transaction, after its files are on disk. So a crash at any point leaves
either the whole round, or a round that is still `running` and is abandoned on the next start.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter
from sqlalchemy import Connection, func, insert, select, update

from fl_core.base.errors import ConflictError, NotFoundError, Reason
from fl_core.job.files import job_from_json
from fl_core.job.schema import Job
from fl_server.protocol.effects import CloseEvaluation, CloseRound, OpenEvaluation, OpenRound
from fl_server.protocol.global_model import GlobalModel
from fl_server.protocol.pacing import Pacing
from fl_server.protocol.progress import Progress
from fl_server.records.rounds import ENDED, EvaluationRecord, JobStatus, RoundRecord
from fl_server.store.checkpoints import Checkpoints
from fl_server.store.database import Database, writing
from fl_server.store.history import count_attendance
from fl_server.store.models import ModelStore
from fl_server.store.schema import checkpoints, evaluations, jobs, releases, rounds
from fl_server.store.scores import store_score
from fl_server.strategy.participation import Groups
from fl_server.strategy.quarantine import Quarantine, Suspicion


@dataclass(frozen=True)
class StoredJob:
    id: str
    job: Job
    status: JobStatus
    detail: str
    parameters: int
    rounds_completed: int
    submitted_at: float
    ended_at: float | None
    pacing: Pacing
    suspicions: list[Suspicion]


_SUSPICIONS = TypeAdapter(list[Suspicion])


class _StoredGroups(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    groups: Groups = ()


class JobStore:
    def __init__(self, database: Database, folder: Path) -> None:
        self._database, self._folder = database, folder
        self.models = ModelStore(database, folder)

    def add(self, job_id: str, job: Job, model: GlobalModel) -> None:
        hashes = self._files(job_id).write(job, model)
        with writing(self._database) as db:
            db.execute(
                insert(jobs).values(
                    id=job_id,
                    spec=job.to_json(),
                    status="waiting",
                    detail="",
                    parameters=model.layout.parameters,
                    fixed_groups=_StoredGroups().model_dump_json(),
                    submitted_at=time.time(),
                    deadline_seconds=job.clients.deadline_seconds,
                    minimum=job.clients.minimum,
                )
            )
            db.execute(insert(checkpoints).values(job_id=job_id, version=0, **hashes))

    def get(self, job_id: str) -> StoredJob:
        if not (found := self._select(jobs.c.id == job_id)):
            raise NotFoundError(f"There is no job '{job_id}'. See `shieldwall job list`.")
        return found[0]

    def all(self, *, offset: int = 0, limit: int | None = None, newest_first: bool = False) -> list[StoredJob]:
        return self._select(offset=offset, limit=limit, newest_first=newest_first)

    def specs(self, job_ids: set[str]) -> dict[str, Job]:
        """Of those that exist."""
        with self._database.connect() as db:
            return {
                row.id: job_from_json(row.spec)
                for row in db.execute(select(jobs.c.id, jobs.c.spec))
                if row.id in job_ids
            }

    def count(self) -> int:
        with self._database.connect() as db:
            return db.execute(select(func.count()).select_from(jobs)).scalar_one()

    def first_in_queue(self) -> StoredJob | None:
        return next(iter(self._select(jobs.c.status.not_in(ENDED), limit=1)), None)

    def change(self, job_id: str, **columns: float | JobStatus) -> None:
        with writing(self._database) as db:
            changed = db.execute(update(jobs).where(jobs.c.id == job_id, jobs.c.status.not_in(ENDED)).values(columns))
        if not changed.rowcount:
            raise ConflictError(f"Job {job_id} is {self.get(job_id).status} already.")

    def end(self, job_id: str, status: JobStatus, detail: str) -> bool:
        """False if the job had ended already."""
        with writing(self._database) as db:
            self._abandon_open_round(db, job_id, f"the job was {status}")
            ending = update(jobs).where(jobs.c.id == job_id, jobs.c.status.not_in(ENDED))
            return db.execute(ending.values(status=status, detail=detail, ended_at=time.time())).rowcount == 1

    def resume(self, job_id: str) -> Progress:
        with writing(self._database) as db:
            self._abandon_open_round(db, job_id, "the coordinator stopped during the round")
            groups = db.execute(select(jobs.c.fixed_groups).where(jobs.c.id == job_id)).scalar_one()
            earlier = db.scalars(select(jobs.c.fixed_groups).where(jobs.c.id != job_id).distinct()).all()
            newest_first = (
                select(checkpoints).where(checkpoints.c.job_id == job_id).order_by(checkpoints.c.version.desc())
            )
            row = db.execute(newest_first.limit(1)).one()
        self._files(job_id).require_room(row.version)
        model = self._files(job_id).read(row.version, model_sha256=row.model_sha256, history_sha256=row.history_sha256)
        fixed_groups = _StoredGroups.model_validate_json(groups).groups
        progress = Progress(model, fixed_groups=fixed_groups, quarantine=self.quarantine(job_id))
        progress.earlier_groups = frozenset(
            frozenset(group) for stored in earlier for group in _StoredGroups.model_validate_json(stored).groups
        )
        return progress.replay(self.get(job_id).job, self.rounds(job_id), self.evaluations(job_id))

    def require_room(self, job_id: str, version: int) -> None:
        self._files(job_id).require_room(version)

    def quarantine(self, job_id: str) -> Quarantine:
        job, found = self.get(job_id).job, Quarantine()
        with self._database.connect() as db:
            released = db.execute(select(releases).where(releases.c.job_id == job_id)).all()
        for record in self.rounds(job_id):
            found.observe(record, job)
            for row in released:
                if row.after_round == record.round:
                    found.release(row.client)
        return found

    def add_release(self, job_id: str, client: str, after_round: int) -> None:
        with writing(self._database) as db:
            db.execute(insert(releases).values(job_id=job_id, client=client, after_round=after_round))
            held = _SUSPICIONS.validate_json(
                db.execute(select(jobs.c.suspicions).where(jobs.c.id == job_id)).scalar_one()
            )
            _store_suspicions(db, job_id, [one for one in held if not (one.quarantined and client in one.clients)])

    def open_round(self, job_id: str, opening: OpenRound) -> None:
        record = opening.record
        with writing(self._database) as db:
            db.execute(insert(rounds).values(job_id=job_id, round=record.round, **round_columns(record)))
            _store_groups(db, job_id, opening.fixed_groups)

    def open_evaluation(self, job_id: str, opening: OpenEvaluation) -> None:
        record = opening.record
        row = {"number": record.number, "status": record.status, "record": record.model_dump_json()}
        with writing(self._database) as db:
            db.execute(insert(evaluations).values(job_id=job_id, **row))
            _store_groups(db, job_id, opening.fixed_groups)

    def close_evaluation(self, job_id: str, closing: CloseEvaluation) -> None:
        with writing(self._database) as db:
            _replace_evaluation(db, job_id, closing.record)
            if closing.score:
                store_score(db, job_id, closing.score)

    def evaluations(self, job_id: str, *, after: int = 0, limit: int | None = None) -> list[EvaluationRecord]:
        query = select(evaluations.c.record).where(evaluations.c.job_id == job_id, evaluations.c.number > after)
        with self._database.connect() as db:
            return list(
                map(EvaluationRecord.model_validate_json, db.scalars(query.order_by(evaluations.c.number).limit(limit)))
            )

    def close_round(self, job_id: str, job: Job, closing: CloseRound, suspicions: Sequence[Suspicion] = ()) -> None:
        model = closing.model
        hashes = self._files(job_id).write(job, model) if model else {}
        with writing(self._database) as db:
            _replace_record(db, job_id, closing.record)
            _store_suspicions(db, job_id, suspicions)
            count_attendance(db, closing.record)
            if model:
                db.execute(insert(checkpoints).values(job_id=job_id, version=model.version, **hashes))

    def rounds(self, job_id: str, *, after: int = 0, limit: int | None = None) -> list[RoundRecord]:
        query = select(rounds.c.record).where(rounds.c.job_id == job_id, rounds.c.round > after)
        with self._database.connect() as db:
            records = list(
                map(RoundRecord.model_validate_json, db.scalars(query.order_by(rounds.c.round).limit(limit)))
            )
        versions = [record.version for record in records if record.version] or [0]
        scores = {score.version: score for score in self.models.scores(job_id, between=(min(versions), max(versions)))}
        for record in records:
            if record.version and (score := scores.get(record.version)):
                record.measured_as(score.metrics)
        return records

    def _files(self, job_id: str) -> Checkpoints:
        return Checkpoints(self._folder, job_id)

    def _select(
        self, *conditions: Any, offset: int = 0, limit: int | None = None, newest_first: bool = False
    ) -> list[StoredJob]:
        latest = select(func.max(checkpoints.c.version)).where(checkpoints.c.job_id == jobs.c.id).scalar_subquery()
        query = select(jobs, latest.label("latest")).where(*conditions).offset(offset).limit(limit)
        with self._database.connect() as db:
            rows = db.execute(query.order_by(jobs.c.position.desc() if newest_first else jobs.c.position)).all()
        return [
            StoredJob(
                row.id,
                job_from_json(row.spec),
                row.status,
                row.detail,
                row.parameters,
                row.latest,
                row.submitted_at,
                row.ended_at,
                Pacing(row.deadline_seconds, row.minimum, paused=row.status == "paused"),
                _SUSPICIONS.validate_json(row.suspicions),
            )
            for row in rows
        ]

    @staticmethod
    def _abandon_open_round(db: Connection, job_id: str, detail: str) -> None:
        outcome = {"status": "abandoned", "reason": Reason.INTERRUPTED, "detail": detail}
        for stored in db.scalars(
            select(rounds.c.record).where(rounds.c.job_id == job_id, rounds.c.status == "running")
        ).all():
            _replace_record(db, job_id, RoundRecord.model_validate_json(stored).model_copy(update=outcome))
        running = select(evaluations.c.record).where(evaluations.c.job_id == job_id, evaluations.c.status == "running")
        for stored in db.scalars(running).all():
            record = EvaluationRecord.model_validate_json(stored)
            _replace_evaluation(db, job_id, record.model_copy(update={"status": "abandoned", "detail": detail}))


def _store_groups(db: Connection, job_id: str, groups: Groups) -> None:
    db.execute(
        update(jobs).where(jobs.c.id == job_id).values(fixed_groups=_StoredGroups(groups=groups).model_dump_json())
    )


def _replace_evaluation(db: Connection, job_id: str, record: EvaluationRecord) -> None:
    change = update(evaluations).where(evaluations.c.job_id == job_id, evaluations.c.number == record.number)
    db.execute(change.values(status=record.status, record=record.model_dump_json()))


def _replace_record(db: Connection, job_id: str, record: RoundRecord) -> None:
    change = update(rounds).where(rounds.c.job_id == job_id, rounds.c.round == record.round)
    db.execute(change.values(round_columns(record)))


def round_columns(record: RoundRecord) -> dict[str, Any]:
    copied = record.model_dump(include={"status", "version", "upload_bytes", "download_bytes", "seconds"})
    return copied | {"senders": len(record.summed), "record": record.model_dump_json()}


def _store_suspicions(db: Connection, job_id: str, suspicions: Sequence[Suspicion]) -> None:
    db.execute(
        update(jobs).where(jobs.c.id == job_id).values(suspicions=_SUSPICIONS.dump_json(list(suspicions)).decode())
    )
