"""One job that has not ended, as the engine holds it.

After any failure the job starts again from the store, as it would after a crash, and says why meanwhile. Other jobs
go on.
"""

import logging
import math
import time
from collections import Counter
from dataclasses import dataclass, field

from fl_core.base.errors import StorageError, public_words
from fl_core.wire.messages import Answer
from fl_server.protocol.schedule import Place
from fl_server.runtime.activity import Activity
from fl_server.runtime.first_models import source_of
from fl_server.runtime.job_run import JobRun
from fl_server.store.jobs import StoredJob

log = logging.getLogger(__name__)

RETRY_SECONDS = 2


@dataclass(frozen=True)
class Setback:
    why: str
    retry_at: float


@dataclass
class Slot:
    stored: StoredJob
    has_begun: bool
    place: Place = field(default_factory=Place)
    run: JobRun | None = None
    unstored: JobRun | None = None
    """An earlier run, with an outcome that the sites have paid for and that the disk would not take."""
    setback: Setback | None = None
    mishaps: Counter[int] = field(default_factory=Counter)
    """Failures that nothing outside will mend, by the rounds that were committed at the time."""
    is_fetching_model: bool = False
    unstored_answers: dict[str, Answer | None] = field(default_factory=dict)

    @property
    def deadline(self) -> float:
        return self.run.machine.deadline if self.run else math.inf

    @property
    def is_resting(self) -> bool:
        return self.setback is not None and time.monotonic() < self.setback.retry_at

    def set_back(self, error: Exception) -> None:
        is_the_disk = isinstance(error, StorageError)
        why = public_words(error)
        if self.setback is None:
            log.error("Job %s is held up: %s", self.stored.id, why, exc_info=None if is_the_disk else error)
        if self.run:
            self.has_begun = self.run.machine.is_under_way
        if not is_the_disk:
            self.mishaps[self.run.machine.progress.model.version if self.run else self.stored.latest_version] += 1
            self.unstored = None
        elif self.run and self.run.holds_an_outcome:
            self.unstored = self.run
        self.run = None
        self.setback = Setback(why, time.monotonic() + RETRY_SECONDS)

    def activity(self) -> Activity:
        job_id, behind = self.stored.id, self.place.behind
        if self.setback:
            return Activity(job_id, False, f"the coordinator: {self.setback.why.rstrip('.')}")
        if self.stored.awaits_model:
            return Activity(job_id, False, f"the model of job {source_of(self.stored.job)}")
        ahead = f"job {behind}, which is ahead in the queue" if behind else None
        return Activity.of(self.run.machine, ahead) if self.run else Activity(job_id, False, ahead or "its start")
