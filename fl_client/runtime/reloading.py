"""Follows the site's data as it changes: arrays from round to round, and photos from job to job."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path

from fl_client.protocol.effects import Learner, Profile, Score, Train
from fl_core.base.arrays import Floats, Integers
from fl_core.base.errors import InputError
from fl_core.job.schema import Job

log = logging.getLogger(__name__)

_JOBS_KEPT = 4


class ReloadingLearner:
    """A job is profiled before each round is charged, so a change takes effect by then.

    Training runs the mechanism that was charged, whichever copy it meets.
    """

    def __init__(self, paths: Sequence[Path], load: Callable[[], Learner]) -> None:
        self._paths, self._load = paths, load
        self._seen = self._stamp()
        self._learner = load()

    def profile(self, job: Job) -> Profile:
        if (stamp := self._stamp()) != self._seen:
            self._seen, self._learner = stamp, _newer(self._load, self._learner)
        return self._learner.profile(job)

    def prepare(self, job: Job) -> None:
        self.profile(job)

    def train(self, work: Train, stopped: Callable[[], bool]) -> Floats:
        return self._learner.train(work, stopped)

    def score(self, work: Score, stopped: Callable[[], bool]) -> Integers:
        return self._learner.score(work, stopped)

    def _stamp(self) -> list[tuple[Path, int, int]]:
        try:
            files = [file for path in self._paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
            return [(file, (status := file.stat()).st_mtime_ns, status.st_size) for file in files]
        except OSError:
            return []


class RelistingLearner:
    """Listing and decoding photos is slow, so it is done when a job is offered. The job then keeps that list."""

    def __init__(self, load: Callable[[], Learner]) -> None:
        self._load, self._latest = load, load()
        self._prepared: OrderedDict[Job, Learner | InputError] = OrderedDict()
        self._lock = threading.Lock()

    def prepare(self, job: Job) -> None:
        """May run beside the other methods."""
        outcome: Learner | InputError
        outcome = self._latest = _newer(self._load, self._latest)
        try:
            outcome.profile(job)
        except InputError as error:
            outcome = error
        with self._lock:
            self._keep(job, outcome)

    def profile(self, job: Job) -> Profile:
        return self._of(job).profile(job)

    def train(self, work: Train, stopped: Callable[[], bool]) -> Floats:
        return self._of(work.job).train(work, stopped)

    def score(self, work: Score, stopped: Callable[[], bool]) -> Integers:
        return self._of(work.job).score(work, stopped)

    def _of(self, job: Job) -> Learner:
        with self._lock:
            self._keep(job, outcome := self._prepared.get(job, self._latest))
        if isinstance(outcome, InputError):
            raise InputError(str(outcome))
        return outcome

    def _keep(self, job: Job, outcome: Learner | InputError) -> None:
        self._prepared[job] = outcome
        self._prepared.move_to_end(job)
        if len(self._prepared) > _JOBS_KEPT:
            self._prepared.popitem(last=False)


def _newer(load: Callable[[], Learner], earlier: Learner) -> Learner:
    try:
        return load()
    except InputError as error:
        log.warning("The data has changed, but the earlier copy stays in use. %s", error)
        return earlier
