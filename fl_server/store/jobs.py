"""Jobs and their rounds.

A round commits in one transaction, after its files are on disk. So a crash at any point leaves
either the whole round, or a round that is still `running` and is abandoned on the next start.
"""

import dataclasses
import functools
import json
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter
from sqlalchemy import Connection, Exists, Table, exists, func, insert, select, update

from fl_core.base import release
from fl_core.base.errors import ConflictError, NotFoundError, StorageError
from fl_core.job.files import job_from_json
from fl_core.job.schema import Job
from fl_server.protocol.effects import CloseEvaluation, CloseRound, OpenEvaluation, OpenRound
from fl_server.protocol.global_model import GlobalModel
from fl_server.protocol.pacing import Pacing
from fl_server.protocol.progress import Progress
from fl_server.records.rounds import ENDED, EvaluationRecord, JobStatus, RoundRecord
from fl_server.store import reserve, round_rows
from fl_server.store.backlog import Backlog, Change
from fl_server.store.checkpoints import Checkpoints
from fl_server.store.database import Database, writing
from fl_server.store.job_sites import Answers, JobSites, add_sites, store_answers
from fl_server.store.models import ModelStore
from fl_server.store.scans import Scans
from fl_server.store.schema import checkpoints, evaluations, job_files, jobs, releases, rounds
from fl_server.store.scores import sites_as_a_source, store_score
from fl_server.strategy.participation import Groups
from fl_server.strategy.quarantine import Quarantine, Suspicion


@dataclass(frozen=True)
class StoredJob:
    id: str
    job: Job
    status: JobStatus
    detail: str
    parameters: int
    latest_version: int
    is_repaired: bool
    """Whether `backdoor_defence` made that version."""
    submitted_at: float
    ended_at: float | None
    pacing: Pacing
    suspicions: list[Suspicion]
    submitter: str
    awaits_model: bool
    release: str | None
    notes: list[str]
    """What its submitter was told."""
    has_unstored_change: bool = False
    """An operator's, which is in force and which the disk has yet to take."""

    @property
    def rounds_completed(self) -> int:
        """Of training."""
        return self.latest_version - self.is_repaired


@dataclass(frozen=True)
class Submitted:
    """What is kept of a job's arrival."""

    by: str = ""
    file: str | None = None
    notes: Sequence[str] = ()
    open_to: Sequence[str] = ()
    answers: Answers = field(default_factory=dict)


_SUSPICIONS = TypeAdapter(list[Suspicion])
# A stored job never changes, and every page reads some.
_stored_job = functools.lru_cache(maxsize=64)(job_from_json)


class _StoredGroups(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    groups: Groups = ()


class JobStore:
    def __init__(self, database: Database, folder: Path, backlog: Backlog | None = None) -> None:
        self._database, self._folder = database, folder
        self._backlog = backlog or Backlog(database)
        # Held from the reading of a job's status to its change, which may be in no transaction.
        self._steering = threading.Lock()
        self.models = ModelStore(database, folder, self._backlog)
        self.scans = Scans(database)
        self.sites = JobSites(database)

    def add(
        self,
        job_id: str,
        job: Job,
        model: GlobalModel,
        submitted: Submitted | None = None,
        *,
        awaits_model: bool = False,
    ) -> None:
        try:
            self._add(job_id, job, model, submitted or Submitted(), awaits_model)
        except StorageError:
            self._files(job_id).remove()
            raise

    def _add(self, job_id: str, job: Job, model: GlobalModel, submitted: Submitted, awaits_model: bool) -> None:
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
                    submitter=submitted.by,
                    notes=json.dumps(list(submitted.notes)),
                    awaits_model=awaits_model,
                )
            )
            db.execute(insert(checkpoints).values(job_id=job_id, version=0, **hashes))
            if submitted.file is not None:
                db.execute(insert(job_files).values(job_id=job_id, text=submitted.file))
            add_sites(db, job_id, submitted.open_to)
            store_answers(db, job_id, submitted.answers)

    def file(self, job_id: str) -> str | None:
        """As it was typed. None for a job that came as JSON."""
        with self._database.connect() as db:
            return db.scalar(select(job_files.c.text).where(job_files.c.job_id == job_id))

    def replace_first_model(self, job_id: str, job: Job, model: GlobalModel) -> None:
        """After a crash in between, the job still awaits its model, and so this is done again."""
        hashes = self._files(job_id).write(job, model)
        first = (checkpoints.c.job_id == job_id) & (checkpoints.c.version == 0)
        with writing(self._database) as db:
            db.execute(update(checkpoints).where(first).values(hashes))
            db.execute(update(jobs).where(jobs.c.id == job_id).values(awaits_model=False))

    def get(self, job_id: str) -> StoredJob:
        if not (found := self._select(jobs.c.id == job_id)):
            unknown = f"There is no job '{job_id}'."
            raise NotFoundError(
                f"{unknown} See `shieldwall job list`.", on_a_page=f"{unknown} The Jobs page has them all."
            )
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
        return next(iter(self._select(self._is_open(), limit=1)), None)

    def queue(self) -> list[StoredJob]:
        """Those that have not ended, as they were submitted."""
        return self._select(self._is_open())

    def with_suspicions(self) -> list[StoredJob]:
        """Of those that have not ended."""
        return self._select(self._is_open(), jobs.c.suspicions != "[]")

    def has_begun(self, job_id: str) -> bool:
        """Whether any site has been called. The round that a restore adds calls none."""

        def calls_a_site(table: Table) -> Exists:
            return exists().where(table.c.job_id == job_id, func.json_array_length(table.c.record, "$.selected") > 0)

        with self._database.connect() as db:
            return bool(db.scalar(select(calls_a_site(rounds) | calls_a_site(evaluations))))

    def result(self, job_id: str) -> EvaluationRecord | None:
        """Of a job that does not train."""
        row = evaluations.c
        with self._database.connect() as db:
            record = db.scalar(select(row.record).where(row.job_id == job_id, row.status == "committed"))
        return EvaluationRecord.model_validate_json(record) if record else None

    def change(self, job_id: str, **columns: float | JobStatus) -> bool:
        """False if it had those values already."""
        with self._steering:
            stored = self.get(job_id)
            if stored.status in ENDED:
                raise ConflictError(f"Job {job_id} is {stored.status} already.")
            present = {"status": stored.status, **dataclasses.asdict(stored.pacing)}
            if all(present[name] == value for name, value in columns.items()):
                return False
            change = update(jobs).where(jobs.c.id == job_id, jobs.c.status.not_in(ENDED)).values(columns)
            words = ", ".join(f"{name} = {value}" for name, value in columns.items())
            self._backlog.add(Change(f"{words} for job {job_id}", lambda db: db.execute(change), job_id, columns))
            return True

    def end(
        self,
        job_id: str,
        status: JobStatus,
        detail: str,
        so_far: RoundRecord | EvaluationRecord | None = None,
        on_stored: Callable[[], object] = lambda: None,
    ) -> bool:
        """False if the job had ended already. `so_far` is what is known of the round that this cuts short."""
        outcome = {"status": status, "detail": detail, "ended_at": time.time(), "release": release.version()}

        def write(db: Connection) -> None:
            if isinstance(so_far, RoundRecord):
                round_rows.close_round(db, job_id, so_far)
            elif so_far:
                round_rows.close_evaluation(db, job_id, so_far)
            round_rows.abandon_open(db, job_id, f"the job was {status}")
            db.execute(update(jobs).where(jobs.c.id == job_id, jobs.c.status.not_in(ENDED)).values(outcome))

        with self._steering:
            if self.get(job_id).status in ENDED:
                return False
            self._backlog.add(Change(f"that job {job_id} is {status}", write, job_id, outcome, on_stored))
            return True

    def resume(self, job_id: str) -> Progress:
        with writing(self._database) as db:
            round_rows.abandon_open(db, job_id, "the coordinator stopped during the round")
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
            found.observe(record, job, is_replayed=True)
            for row in released:
                if row.after_round == record.round:
                    found.release(row.client)
        return found

    def add_release(self, job_id: str, client: str, after_round: int) -> None:
        with writing(self._database, from_reserve=reserve.ALL) as db:
            db.execute(insert(releases).values(job_id=job_id, client=client, after_round=after_round))
            held = _SUSPICIONS.validate_json(
                db.execute(select(jobs.c.suspicions).where(jobs.c.id == job_id)).scalar_one()
            )
            _store_suspicions(db, job_id, [one for one in held if not (one.quarantined and client in one.clients)])

    def open_round(self, job_id: str, opening: OpenRound) -> None:
        record = opening.record
        with writing(self._database) as db:
            db.execute(insert(rounds).values(job_id=job_id, round=record.round, **round_rows.round_columns(record)))
            _store_groups(db, job_id, opening.fixed_groups)

    def open_evaluation(self, job_id: str, opening: OpenEvaluation) -> None:
        record = opening.record
        row = {"number": record.number, "status": record.status, "record": record.model_dump_json()}
        with writing(self._database) as db:
            db.execute(insert(evaluations).values(job_id=job_id, **row))
            _store_groups(db, job_id, opening.fixed_groups)

    def close_evaluation(self, job_id: str, closing: CloseEvaluation) -> None:
        with writing(self._database) as db:
            round_rows.close_evaluation(db, job_id, closing.record)
            if closing.score:
                store_score(
                    db, job_id, dataclasses.replace(closing.score, source=sites_as_a_source(closing.record.summed))
                )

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
            round_rows.close_round(db, job_id, closing.record)
            _store_suspicions(db, job_id, suspicions)
            if model:
                repaired = closing.record.repair is not None
                db.execute(
                    insert(checkpoints).values(job_id=job_id, version=model.version, repaired=repaired, **hashes)
                )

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

    def _is_open(self) -> Any:
        ended = [job_id for job_id, own in self._backlog.job_columns().items() if own.get("status") in ENDED]
        return jobs.c.status.not_in(ENDED) & jobs.c.id.not_in(ended)

    def _select(
        self, *conditions: Any, offset: int = 0, limit: int | None = None, newest_first: bool = False
    ) -> list[StoredJob]:
        latest = select(func.max(checkpoints.c.version)).where(checkpoints.c.job_id == jobs.c.id).scalar_subquery()
        is_the_latest = (checkpoints.c.job_id == jobs.c.id, checkpoints.c.version == latest.correlate(jobs))
        repaired = select(checkpoints.c.repaired).where(*is_the_latest).scalar_subquery()
        query = select(jobs, latest.label("latest"), repaired.label("repaired"))
        query = query.where(*conditions).offset(offset).limit(limit)
        unstored = self._backlog.job_columns()
        with self._database.connect() as db:
            found = db.execute(query.order_by(jobs.c.position.desc() if newest_first else jobs.c.position)).all()
        rows = [SimpleNamespace(**row._asdict() | unstored.get(row.id, {})) for row in found]
        return [
            StoredJob(
                row.id,
                _stored_job(row.spec),
                row.status,
                row.detail,
                row.parameters,
                row.latest,
                row.repaired,
                row.submitted_at,
                row.ended_at,
                Pacing(row.deadline_seconds, row.minimum, paused=row.status == "paused"),
                _SUSPICIONS.validate_json(row.suspicions),
                row.submitter,
                row.awaits_model,
                row.release,
                json.loads(row.notes),
                row.id in unstored,
            )
            for row in rows
        ]


def _store_groups(db: Connection, job_id: str, groups: Groups) -> None:
    db.execute(
        update(jobs).where(jobs.c.id == job_id).values(fixed_groups=_StoredGroups(groups=groups).model_dump_json())
    )


def _store_suspicions(db: Connection, job_id: str, suspicions: Sequence[Suspicion]) -> None:
    db.execute(
        update(jobs).where(jobs.c.id == job_id).values(suspicions=_SUSPICIONS.dump_json(list(suspicions)).decode())
    )
