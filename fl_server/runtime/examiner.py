"""Looks into a job's models with the coordinator's own data: their descent, their repair, and scans for backdoors.

It shares the scorer's thread, so nothing here holds up a round, and a job that ends waits for what was asked before.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future

from fl_core.base.arrays import Floats
from fl_core.base.errors import ConflictError, public_words
from fl_core.job.schema import Job
from fl_core.learning.backdoors import scope
from fl_core.learning.backdoors.findings import Scan
from fl_core.learning.tasks.table import task_of
from fl_server.runtime.scoring import Scorer
from fl_server.runtime.worker import Worker
from fl_server.store.jobs import JobStore

log = logging.getLogger(__name__)

MAX_WAITING_SCANS = 8


class Examiner:
    """Its methods may be called from any thread."""

    def __init__(self, jobs: JobStore, worker: Worker, scorer: Scorer) -> None:
        self._jobs = jobs
        self._worker = worker
        self._scorer = scorer
        self._probing: set[str] = set()
        self._scanning: set[tuple[str, int]] = set()
        self._failed_scans: dict[tuple[str, int], str] = {}

    def probe(self, job_id: str, job: Job, version: int, take: Callable[[int, Floats | None], None]) -> None:
        """Works out that model's descent, unless an earlier one's is still being worked out."""
        if not self._worker.evaluation_data or job_id in self._probing:
            return

        def work() -> None:
            try:
                take(version, self._worker.descent(job, self._jobs.models.path(job_id, version)))
            except Exception as error:
                log.debug("Job %s: a round is judged without the coordinator's data: %s", job_id, error)
            finally:
                self._probing.discard(job_id)

        self._probing.add(job_id)
        self._scorer.afterwards(work)

    def repair(self, job_id: str, job: Job, version: int) -> Future[tuple[Floats, Scan]] | None:
        """None where there is no data to do it with. The job then waits for a coordinator that has some."""
        if not self._worker.evaluation_data:
            log.error("Job %s: backdoor_defence needs test data. Start the coordinator with --eval-data.", job_id)
            return None
        return self._scorer.afterwards(lambda: self._worker.repair(job, self._jobs.models.path(job_id, version)))

    def why_no_scan(self, job: Job) -> str | None:
        if not job.trains:
            return "the job makes no model"
        if not job.task_spec.is_built_in:
            return "it looks for a trigger that brings about one class, and the job's task is an installed one"
        if why := scope.why_not(task_of(job), job.framing):
            return why
        return None if self._worker.evaluation_data else "the coordinator was started without test data (--eval-data)"

    def scan(self, job_id: str, job: Job, version: int) -> None:
        """It returns at once. A scan that is cut short by a restart must be asked for again."""
        if why := self.why_no_scan(job):
            raise ConflictError(f"The model cannot be scanned: {why}.")
        self._jobs.models.path(job_id, version)
        if (job_id, version) in self._scanning:
            return
        if len(self._scanning) >= MAX_WAITING_SCANS:
            raise ConflictError(f"{MAX_WAITING_SCANS} scans are waiting. Ask again when one has ended.")
        self._failed_scans.pop((job_id, version), None)
        self._scanning.add((job_id, version))
        self._scorer.afterwards(lambda: self._scan(job_id, job, version))

    def scanning(self, job_id: str) -> set[int]:
        return {version for job, version in self._scanning.copy() if job == job_id}

    def why_scan_failed(self, job_id: str, version: int) -> str | None:
        return self._failed_scans.get((job_id, version))

    def _scan(self, job_id: str, job: Job, version: int) -> None:
        try:
            self._jobs.scans.add(job_id, version, self._worker.scan(job, self._jobs.models.path(job_id, version)))
        except Exception as error:
            log.error("Job %s: scanning version %d failed: %s", job_id, version, error)
            self._failed_scans[job_id, version] = public_words(error)
        finally:
            self._scanning.discard((job_id, version))
