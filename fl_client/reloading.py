"""Reads the site's data again when its files change, so that σ and the next round follow it."""

import logging
from collections.abc import Callable
from pathlib import Path

from fl_client.effects import Learner, Profile, Train
from fl_core.arrays import Floats
from fl_core.errors import InputError
from fl_core.job import Job

log = logging.getLogger(__name__)


class ReloadingLearner:
    """A job is profiled before each round is charged, so a change takes effect by then.

    Training runs the mechanism that was charged, whichever copy it meets.
    """

    def __init__(self, path: Path, load: Callable[[], Learner]) -> None:
        self._path, self._load = path, load
        self._seen = self._stamp()
        self._learner = load()

    def profile(self, job: Job) -> Profile:
        if (stamp := self._stamp()) != self._seen:
            self._seen = stamp
            try:
                self._learner = self._load()
            except InputError as error:
                log.warning("The data has changed, but the earlier copy stays in use. %s", error)
        return self._learner.profile(job)

    def train(self, task: Train, stopped: Callable[[], bool]) -> Floats:
        return self._learner.train(task, stopped)

    def _stamp(self) -> list[tuple[Path, int, int]]:
        try:
            files = sorted(self._path.iterdir()) if self._path.is_dir() else [self._path]
            return [(file, (status := file.stat()).st_mtime_ns, status.st_size) for file in files]
        except OSError:
            return []
