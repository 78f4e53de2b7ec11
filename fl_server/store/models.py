"""The models that jobs have committed: their scores, which is the best, and which are kept."""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import func, select, update

from fl_core.base.errors import InputError, NotFoundError
from fl_core.job.schema import Job
from fl_server.records.collapse import collapse_words
from fl_server.records.scores import Score, best_of, surest_of
from fl_server.store.checkpoints import Checkpoints
from fl_server.store.database import Database, writing
from fl_server.store.schema import checkpoints, metrics, rounds
from fl_server.store.scores import best_version, latest_score, read_scores, store_score

KEPT_EVERY = 100


@dataclass(frozen=True)
class Kept:
    version: int
    round: int | None
    """That which made it. None for the model that the job started from."""
    sha256: str
    score: Score | None


class ModelStore:
    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._folder = folder
        self._best = functools.lru_cache(maxsize=256)(self._find_best)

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
                raise NotFoundError(f"The job has no version {version}. Its latest is version {latest}.")
        if row.pruned:
            raise NotFoundError(
                f"Version {version} has been pruned. The latest ones are kept, and the best, and every {KEPT_EVERY}th."
            )
        return Checkpoints(self._folder, job_id).verified("model", version, row.model_sha256)

    def kept(
        self, job_id: str, versions: Collection[int] | None = None, *, offset: int = 0, limit: int | None = None
    ) -> list[Kept]:
        """Those that can be downloaded, with the latest first."""
        row = checkpoints.c
        made_in = select(rounds.c.round).where(rounds.c.job_id == job_id, rounds.c.version == row.version)
        query = select(row.version, made_in.scalar_subquery(), row.model_sha256).where(
            row.job_id == job_id, ~row.pruned
        )
        if versions is not None:
            query = query.where(row.version.in_(versions))
        with self._database.connect() as db:
            found = db.execute(query.order_by(row.version.desc()).offset(offset).limit(limit)).all()
            scores = read_scores(db, job_id, metrics.c.version.in_([own.version for own in found]))
        by_version = {score.version: score for score in scores}
        return [Kept(version, number, sha256, by_version.get(version)) for version, number, sha256 in found]

    def kept_count(self, job_id: str) -> int:
        query = select(func.count()).where(checkpoints.c.job_id == job_id, ~checkpoints.c.pruned)
        with self._database.connect() as db:
            return db.execute(query).scalar_one()

    def best(self, job_id: str, job: Job) -> int | None:
        """Its version. None until one has been measured. A repaired one is best, as others may hold a backdoor."""
        if job.backdoor_defence:
            row = checkpoints.c
            with self._database.connect() as db:
                if repaired := db.scalar(select(row.version).where(row.job_id == job_id, row.repaired)):
                    return repaired
        return self._best_scored(job_id, job)

    def collapse(self, job_id: str, job: Job) -> str | None:
        """As `collapse_words` gives it."""
        if not job.trains or (latest := self.latest_score(job_id)) is None:
            return None
        if latest.metrics[0].interval:
            # The best is then only the latest within the noise. Each such score costs ε, so they are few.
            return collapse_words(self.scores(job_id), job)
        best = self._best_scored(job_id, job) or latest.version
        return collapse_words([*self.scores(job_id, between=(best, best)), latest], job)

    def _best_scored(self, job_id: str, job: Job) -> int | None:
        with self._database.connect() as db:
            measured = db.execute(select(func.count()).where(metrics.c.job_id == job_id)).scalar_one()
        return self._best(job_id, job, measured)

    def _find_best(self, job_id: str, job: Job, measured: int) -> int | None:
        """Scores are only ever added, so the answer holds while their count does. Pruning keeps all that could win."""
        there = select(checkpoints.c.version).where(checkpoints.c.job_id == job_id, ~checkpoints.c.pruned)
        with self._database.connect() as db:
            return best_version(db, job_id, metrics.c.version.in_(there), with_robust=job.adversarial is not None)

    def best_version(self, job_id: str, job: Job) -> int:
        if (best := self.best(job_id, job)) is None:
            why = "Give the coordinator --eval-data, or set evaluation.where: clients."
            if job.evaluates_at_clients:
                why = "The job's page says why the sites' counts could not be read: noise drowns those of few records."
            none = "No version has been evaluated, so none is the best."
            raise InputError(f"{none} Ask for the latest in its place. {why}", on_a_page=f"{none} Take the latest.")
        return best
