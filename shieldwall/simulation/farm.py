"""Where simulated clients train: in this process, on the other local cores, or on a Ray cluster.

A piece of work holds all that it depends on, seeds included, and takes one thread. So it gives the
same result wherever it runs, and can be run again if its worker dies.
"""

import copy
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from fl_client.protocol.effects import Result, Score, Train, Work, perform
from fl_client.training.learner import Carried, TorchLearner
from fl_core.data.dataset import Dataset
from fl_core.data.holdings import Holdings
from fl_core.learning.devices import threads
from fl_core.learning.features.cut import cut_of
from fl_core.learning.models.factory import Builder
from fl_core.learning.tasks.packages import given_task, standing_in
from fl_core.learning.tasks.protocol import Task

Done = tuple[Result, Carried]

_NEARLY_ALL = 0.99


@dataclass(frozen=True)
class WorkOrder:
    data: Dataset
    build: Builder
    work: Work
    carried: Carried
    unlabelled: Dataset | None = None
    task: Task | None = None
    """The one that `simulate` was given, which another process cannot find by name."""

    @property
    def is_light(self) -> bool:
        """Whether next to all of its model's work is cached, so that sending it off would cost more than doing it."""
        derived = self.carried.derived
        cut = cut_of(self.work.job, self.build) if derived and derived.features else None
        return isinstance(self.work, Train) and cut is not None and cut.share > _NEARLY_ALL

    def do(self, device: str = "cpu") -> Done:
        holdings = Holdings(self.data, unlabelled=self.unlabelled)
        learner = TorchLearner(holdings, build=self.build, device=device, clock=None)
        learner.carried = self.carried
        # Ray's arrays are read-only, which torch warns of.
        work = dataclasses.replace(self.work, weights=self.work.weights.copy())
        if isinstance(work, Train):
            work = dataclasses.replace(work, terms=copy.deepcopy(work.terms))
        with threads(1), standing_in(self.task):
            return perform(learner, work, lambda: False), learner.carried


class Farm(Protocol):
    def begin(self, order: WorkOrder) -> Callable[[], Done]:
        """Returns a function that waits for the result."""

    def close(self) -> None: ...


class FarmedLearner:
    """`begin` sends work off, so that all of a round's runs together. The learner's own methods then collect it."""

    def __init__(self, data: Dataset, build: Builder, farm: Farm, unlabelled: Dataset | None = None) -> None:
        self._data, self._unlabelled, self._build, self._farm = data, unlabelled, build, farm
        self.profile = TorchLearner(Holdings(data, unlabelled=unlabelled), build=build, clock=None).profile
        self._carried = Carried()
        self._begun: dict[int, Callable[[], Done]] = {}

    def begin(self, work: Work) -> None:
        order = WorkOrder(self._data, self._build, work, self._carried, self._unlabelled, given_task())
        self._begun = {work.round: self._farm.begin(order)}

    def train(self, work: Train, stopped: Callable[[], bool]) -> Any:
        result, self._carried = self._begun.pop(work.round)()
        return result

    def score(self, work: Score, stopped: Callable[[], bool]) -> Any:
        return self._begun.pop(work.round)()[0]
