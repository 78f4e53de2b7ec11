"""The models that jobs have committed: their scores, which is the best, and which are kept."""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, Update, func, select, update

from fl_core.base.errors import InputError, NotFoundError
from fl_core.base.files import storing
from fl_core.job.schema import Job
from fl_server.records.collapse import collapse_words
from fl_server.records.scores import Score, best_of, surest_of
from fl_server.store.backlog import Backlog, Change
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
    def __init__(self, database: Database, folder: Path, backlog: Backlog | None = None) -> None:
        self._database = database
        self._backlog = backlog or Backlog(database)
        self._folder = folder
        self._unstored_scores: set[tuple[str, int]] = set()
        """Of these versions. Any of them may turn out to be the best."""
        self._best = functools.lru_cache(maxsize=256)(self._find_best)

    def prune(self, job_id: str, job: Job, *, latest: int, spared: Collection[int] = ()) -> None:
        """Keeps that many of the latest models, every hundredth, the best, and those in `spared`."""
        versions, best = self._versions_and_best(job_id, job)
        kept = {*versions[-latest:], *best, *spared, *(version for version in versions if version % KEPT_EVERY == 0)}
        if doomed := set(versions) - kept:
            with writing(self._database) as db:
                db.execute(_marking_as_pruned(job_id, doomed))
        Checkpoints(self._folder, job_id).keep_only(kept)

    def dispensable(self, job_id: str, job: Job) -> dict[int, Path]:
        """The files of all versions but the first, the best, the latest, and the latest that has a score."""
        versions, spared = self._versions_and_best(job_id, job)
        if score := self.latest_score(job_id):
            # The model card measures it again, for its intervals.
            spared.add(score.version)
        files = Checkpoints(self._folder, job_id)
        return {version: files.path("model", version) for version in versions[1:-1] if version not in spared}

    def delete(self, job_id: str, versions: Collection[int]) -> None:
        """Where the database cannot be written, the files go first, which makes room for it."""
        marking = _marking_as_pruned(job_id, versions)
        self._backlog.add(Change(f"that models of job {job_id} are pruned", lambda db: db.execute(marking)))
        for version in versions:
            path = Checkpoints(self._folder, job_id).path("model", version)
            with storing(path):
                path.unlink(missing_ok=True)

    def _versions_and_best(self, job_id: str, job: Job) -> tuple[list[int], set[int]]:
        """The versions that are kept, in order, and those of them that may be the best."""
        unsettled = {version for own, version in self._unstored_scores.copy() if own == job_id}
        row = checkpoints.c
        there = (row.job_id == job_id) & ~row.pruned
        with self._database.connect() as db:
            versions = list(db.scalars(select(row.version).where(there).order_by(row.version)))
            scores = read_scores(db, job_id, metrics.c.version.in_(select(row.version).where(there)))
        if not scores:
            return versions, unsettled
        # Later models are held against the surest, so it must still be here to be read.
        return versions, {best_of(scores, job).version, surest_of(scores, job).version, *unsettled}

    def unscored(self, job_id: str) -> list[int]:
        """The versions that have a file and no score."""
        row = checkpoints.c
        scored = select(metrics.c.version).where(metrics.c.job_id == job_id)
        query = select(row.version).where(row.job_id == job_id, ~row.pruned, row.version.not_in(scored))
        query = query.order_by(row.version)
        with self._database.connect() as db:
            return list(db.scalars(query))

    def add_score(self, job_id: str, score: Score) -> None:
        words = f"the score of version {score.version} of job {job_id}"
        self._unstored_scores.add((job_id, score.version))
        forget = functools.partial(self._unstored_scores.discard, (job_id, score.version))
        self._backlog.add(Change(words, lambda db: _store_once(db, job_id, score), on_stored=forget))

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
            pruned = f"Version {version} has been pruned."
            raise NotFoundError(
                f"{pruned} `shieldwall job models` lists those that are kept.",
                on_a_page=f"{pruned} The job's page lists those that are kept.",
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


def _marking_as_pruned(job_id: str, versions: Collection[int]) -> Update:
    row = checkpoints.c
    return update(checkpoints).where(row.job_id == job_id, row.version.in_(versions)).values(pruned=True)


def _store_once(db: Connection, job_id: str, score: Score) -> None:
    """A version is measured again if its job starts again while the first score waits for room."""
    if not read_scores(db, job_id, metrics.c.version == score.version):
        store_score(db, job_id, score)
