"""The models that jobs have committed: their scores, which is the best, and which are kept."""

from collections.abc import Collection
from pathlib import Path

from sqlalchemy import func, select, update

from fl_core.base.errors import InputError, NotFoundError
from fl_core.job.schema import Job
from fl_server.records.scores import Score, best_of, surest_of
from fl_server.store.checkpoints import Checkpoints
from fl_server.store.database import Database, writing
from fl_server.store.schema import checkpoints, metrics
from fl_server.store.scores import latest_score, read_scores, store_score

KEPT_EVERY = 100


class ModelStore:
    def __init__(self, database: Database, folder: Path) -> None:
        self._database, self._folder = database, folder

    def prune(self, job_id: str, job: Job, *, latest: int, spared: Collection[int] = ()) -> None:
        """Keeps that many of the latest models, every hundredth, the best, and those in `spared`."""
        row = checkpoints.c
        there = (row.job_id == job_id) & ~row.pruned
        with self._database.connect() as db:
            versions = list(db.scalars(select(row.version).where(there).order_by(row.version)))
            scores = read_scores(db, job_id, metrics.c.version.in_(select(row.version).where(there)))
        kept = {*versions[-latest:], *spared, *(version for version in versions if version % KEPT_EVERY == 0)}
        # Later models are held against the surest, so it must still be here to be read.
        kept |= {best_of(scores, job).version, surest_of(scores, job).version} if scores else set()
        if doomed := set(versions) - kept:
            with writing(self._database) as db:
                db.execute(update(checkpoints).where(there, row.version.in_(doomed)).values(pruned=True))
        Checkpoints(self._folder, job_id).keep_only(kept)

    def unscored(self, job_id: str) -> list[int]:
        """The versions that have a file and no score."""
        row = checkpoints.c
        scored = select(metrics.c.version).where(metrics.c.job_id == job_id)
        query = select(row.version).where(row.job_id == job_id, ~row.pruned, row.version.not_in(scored))
        query = query.order_by(row.version)
        with self._database.connect() as db:
            return list(db.scalars(query))

    def add_score(self, job_id: str, score: Score) -> None:
        with writing(self._database) as db:
            store_score(db, job_id, score)

    def scores(self, job_id: str, *, between: tuple[int, int] | None = None) -> list[Score]:
        conditions = [metrics.c.version.between(*between)] if between else []
        with self._database.connect() as db:
            return read_scores(db, job_id, *conditions)

    def latest_score(self, job_id: str) -> Score | None:
        with self._database.connect() as db:
            return latest_score(db, job_id)

    def path(self, job_id: str, version: int) -> Path:
        query = select(checkpoints).where(checkpoints.c.job_id == job_id, checkpoints.c.version == version)
        with self._database.connect() as db:
            if (row := db.execute(query).first()) is None:
                latest = db.scalar(select(func.max(checkpoints.c.version)).where(checkpoints.c.job_id == job_id))
                raise NotFoundError(f"The job has committed {latest} rounds, not {version}.")
        if row.pruned:
            raise NotFoundError(
                f"The model of round {version} has been pruned. The latest ones are kept, "
                f"and the best, and every {KEPT_EVERY}th."
            )
        return Checkpoints(self._folder, job_id).verified("model", version, row.model_sha256)

    def best_version(self, job_id: str, job: Job) -> int:
        if not (scores := self.scores(job_id)):
            why = "Give the coordinator --eval-data, or set evaluation.where: clients."
            if job.evaluates_at_clients:
                why = "The job's page says why the sites' counts could not be read: noise drowns those of few records."
            raise InputError(
                f"No round has been evaluated, so none is the best. Leave out --round for the last one. {why}"
            )
        return best_of(scores, job).version
