"""The model that a job starts from."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from fl_core.base.errors import InputError
from fl_core.job.schema import Job
from fl_core.vectors.model_keys import is_personalised, job_keys_in
from fl_core.vectors.weights import NO_WEIGHTS
from fl_server.protocol.global_model import GlobalModel
from fl_server.records.rounds import ENDED
from fl_server.runtime.worker import Worker
from fl_server.store.jobs import JobStore, StoredJob
from fl_server.store.uploads import FILES_NEED_A_TERMINAL, Uploads

_OF_A_JOB = re.compile(r"job:([0-9a-z_-]+)(?:@(best|[0-9]{1,9}))?")


def source_of(job: Job) -> str | None:
    """The id of the job whose model it starts from."""
    found = _OF_A_JOB.fullmatch(job.model.init or "")
    return found[1] if found else None


class FirstModels:
    """Its methods block, and may be called from any thread."""

    def __init__(self, jobs: JobStore, uploads: Uploads, worker: Worker) -> None:
        self._jobs = jobs
        self._uploads = uploads
        self._worker = worker

    def must_wait(self, job: Job) -> bool:
        """Whether the model that it names has yet to be trained."""
        found = _OF_A_JOB.fullmatch(job.model.init or "")
        return found is not None and found[2] in (None, "best") and self._jobs.get(found[1]).status not in ENDED

    def describe(self, init: str) -> dict[str, Any]:
        """The keys of the job that made that model."""
        init = init.lower().replace(" ", "")
        if earlier := _OF_A_JOB.fullmatch(init):
            return json.loads(self._trained(earlier[1]).job.to_json())
        return job_keys_in(self._uploads.path(init.removeprefix("sha256:"))) if init.startswith("sha256:") else {}

    def build(self, job: Job, *, stand_in: bool = False) -> tuple[Job, GlobalModel]:
        """With the job as it is stored and offered. A stand-in has the right shape, so that misfits show at once."""
        if not job.has_model:
            return job, GlobalModel.initial(NO_WEIGHTS, np.zeros(0, np.float32))
        file = self.init_file(job, stand_in=stand_in)
        if file and (job.model.init or "").startswith("sha256:") and is_personalised(file):
            raise InputError(
                "model.init: that model was tuned on a site's own records without noise. Every site in the job would "
                "be sent it, and no epsilon covers those records. Use the model that it was tuned from."
            )
        job = self._worker.with_hub(job, file)
        return job, GlobalModel.initial(*self._worker.first_model(job, file))

    def take_up(self, stored: StoredJob) -> None:
        """For a job that awaited its model. Raises InputError if that will never come."""
        source = self._jobs.get(source_of(stored.job) or "")
        if source.status != "completed":
            raise InputError(f"model.init: job {source.id} is {source.status}, so its model was never finished.")
        self._jobs.replace_first_model(stored.id, stored.job, self.build(stored.job)[1])

    def init_file(self, job: Job, *, stand_in: bool = False) -> Path | None:
        """A job from the network never names a path here."""
        if (init := job.model.init) is None or init == "pretrained":
            return None
        if init.startswith("sha256:"):
            return self._uploads.path(init.removeprefix("sha256:"))
        if not (earlier := _OF_A_JOB.fullmatch(init)):
            give = "model.init: give pretrained, job:ID, job:ID@best or job:ID@N."
            raise InputError(
                f"{give} To start from a file, use `job submit`.", on_a_page=f"{give} {FILES_NEED_A_TERMINAL}"
            )
        stored, which = self._trained(earlier[1]), earlier[2]
        if stand_in:
            return self._jobs.models.path(stored.id, 0)
        if which is None and stored.rounds_completed == 0:
            raise InputError(f"model.init: job {stored.id} committed no round, so it has no trained model.")
        return self._jobs.models.path(stored.id, self.version_of(stored, which or "latest"))

    def _trained(self, job_id: str) -> StoredJob:
        stored = self._jobs.get(job_id)
        if not stored.job.trains:
            raise InputError(f"model.init: job {stored.id} is of the kind {stored.job.kind}, and makes no model.")
        return stored

    def version_of(self, stored: StoredJob, which: str) -> int:
        """`which` is latest, best or a number."""
        if which == "best":
            return self._jobs.models.best_version(stored.id, stored.job)
        if stored.awaits_model:
            raise InputError(f"Job {stored.id} has no model yet. It starts from that of job {source_of(stored.job)}.")
        return stored.latest_version if which == "latest" else int(which)
