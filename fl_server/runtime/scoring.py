"""Evaluates committed models on the coordinator's own data, on a thread of its own, while training goes on."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from fl_core.job.schema import Job
from fl_server.records.collapse import held_down_words, may_be_held_down
from fl_server.records.scores import Score
from fl_server.runtime.worker import Worker
from fl_server.store.models import ModelStore

log = logging.getLogger(__name__)

T = TypeVar("T")


class Scorer:
    def __init__(self, models: ModelStore, worker: Worker) -> None:
        self._models, self._worker = models, worker
        self._thread = ThreadPoolExecutor(1, "evaluation")
        self._pending: set[tuple[str, int]] = set()
        self._stopped = False

    def pending(self, job_id: str) -> set[int]:
        return {version for job, version in self._pending.copy() if job == job_id}

    def add(self, job_id: str, job: Job, version: int) -> None:
        if self._worker.evaluation_data and not job.evaluates_at_clients and (job_id, version) not in self._pending:
            self._pending.add((job_id, version))
            self._thread.submit(self._evaluate, job_id, job, version)

    def afterwards(self, action: Callable[[], T]) -> Future[T]:
        return self._thread.submit(action)

    def doubts(self, job_id: str, job: Job, version: int) -> list[str]:
        """It blocks, so call it from `afterwards`."""
        if not (version and job.evaluation.attack and self._worker.evaluation_data) or job.evaluates_at_clients:
            return []
        try:
            return self._worker.doubts(job, self._models.path(job_id, version))
        except Exception as error:
            if not self._stopped:
                log.error("Job %s: checking the attack on version %d failed: %s", job_id, version, error)
            return []

    def collapse(self, job_id: str, job: Job) -> str | None:
        """Of a job that is ending. It blocks, so call it from `afterwards`."""
        if found := self._models.collapse(job_id, job):
            return found
        latest = self._models.latest_score(job_id)
        if not (latest and self._worker.evaluation_data and may_be_held_down(latest, job)):
            return None
        try:
            loss = self._worker.test_loss(job, self._models.path(job_id, latest.version))
        except Exception as error:
            if not self._stopped:
                log.error("Job %s: measuring the loss of version %d failed: %s", job_id, latest.version, error)
            return None
        return held_down_words(latest, loss, job)

    def stop(self) -> None:
        self._stopped = True
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _source(self, job: Job) -> str:
        return self._worker.evaluation_name + ", less those set aside for the repair" * bool(job.backdoor_defence)

    def _evaluate(self, job_id: str, job: Job, version: int) -> None:
        try:
            if not self._models.scores(job_id, between=(version, version)):
                metrics = self._worker.evaluate(job, self._models.path(job_id, version))
                self._models.add_score(job_id, Score(version, metrics, self._source(job)))
        except Exception as error:
            if not self._stopped:
                log.error("Job %s: evaluating version %d failed: %s", job_id, version, error)
        finally:
            self._pending.discard((job_id, version))
