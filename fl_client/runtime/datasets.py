"""Several named data sets behind one learner. The daemon has one ledger, whichever of them a job trains on."""

from collections.abc import Callable, Mapping

from fl_client.protocol.effects import Profile, Score, Train
from fl_client.runtime.reloading import ReloadingLearner
from fl_core.base.arrays import Floats, Integers
from fl_core.data.card import Card, chosen_name
from fl_core.job.schema import Job


class Datasets:
    def __init__(self, learners: Mapping[str, ReloadingLearner]) -> None:
        self._learners = learners

    def of(self, job: Job) -> ReloadingLearner:
        """Raises InputError if the job means none of them. Their names are on the cards."""
        return self._learners[chosen_name(job.dataset, self._learners)]

    def cards(self) -> tuple[Card, ...]:
        return tuple(learner.card().published() for learner in self._learners.values())

    @property
    def changes(self) -> int:
        """It grows whenever any of them is read again, or withdrawn."""
        return sum(learner.changes for learner in self._learners.values())

    def is_current(self, job: Job) -> bool:
        return self.of(job).is_current()

    def look(self, job: Job) -> None:
        self.of(job).look()

    def profile(self, job: Job) -> Profile:
        return self.of(job).profile(job)

    def derive(self, job: Job, weights: Floats, stopped: Callable[[], bool]) -> None:
        self.of(job).derive(job, weights, stopped)

    def train(self, work: Train, stopped: Callable[[], bool]) -> Floats:
        return self.of(work.job).train(work, stopped)

    def score(self, work: Score, stopped: Callable[[], bool]) -> Integers:
        return self.of(work.job).score(work, stopped)
