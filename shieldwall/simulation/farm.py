"""Where simulated clients train: in this process, on the other local cores, or on a Ray cluster.

A piece of work holds all that it depends on, seeds included, and takes one thread. So it gives the
same result wherever it runs, and can be run again if its worker dies.
"""

import dataclasses
import math
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import loky

from fl_client.protocol.effects import Result, Score, Train, Work, perform
from fl_client.training.learner import Carried, TorchLearner
from fl_core.base.errors import InputError, ShieldwallError
from fl_core.data.dataset import Dataset, Streamed
from fl_core.learning.devices import pick_device, threads
from fl_core.learning.models.factory import Builder

# A worker takes about this long to import torch, so a shorter simulation never starts one.
WARM_UP_SECONDS = 4.0
# Workers end after this long without work, and so cannot outlive a simulation that was killed.
_IDLE_SECONDS = 120
_MOST_STREAMED_VALUES = 1 << 29

Done = tuple[Result, Carried]


@dataclass(frozen=True)
class WorkOrder:
    data: Dataset
    build: Builder
    work: Work
    carried: Carried
    unlabelled: Dataset | None = None

    def do(self, device: str = "cpu") -> Done:
        learner = TorchLearner(self.data, unlabelled=self.unlabelled, build=self.build, device=pick_device(device))
        learner.carried = self.carried
        # Ray's arrays are read-only, which torch warns of.
        arrays = {name: value.copy() for name, value in vars(self.work).items() if hasattr(value, "dtype")}
        with threads(1):
            return perform(learner, dataclasses.replace(self.work, **arrays), lambda: False), learner.carried


class Farm(Protocol):
    def begin(self, order: WorkOrder) -> Callable[[], Done]:
        """Returns a function that waits for the result."""

    def close(self) -> None: ...


class LocalFarm:
    def __init__(self, workers: int) -> None:
        self._workers, self._seconds_here = workers, 0.0
        self._pool: Any = None

    def begin(self, order: WorkOrder) -> Callable[[], Done]:
        streamed = [data.x for data in (order.data, order.unlabelled) if data and isinstance(data.x, Streamed)]
        if self._workers == 1 or sum(math.prod(x.shape) for x in streamed) > _MOST_STREAMED_VALUES:
            return order.do
        if self._seconds_here < WARM_UP_SECONDS:
            began, done = time.monotonic(), order.do()
            self._seconds_here += time.monotonic() - began
            return lambda: done
        # Loky's and not the standard pool: that one runs the user's script again, and cannot send a class of theirs.
        self._pool = self._pool or loky.ProcessPoolExecutor(self._workers, timeout=_IDLE_SECONDS)
        with _explained():
            return _explained()(self._pool.submit(order.do).result)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BrokenProcessPool:
        raise ShieldwallError("A worker died, perhaps for lack of memory. Run it again with fewer --workers.") from None
    except pickle.PicklingError:
        raise InputError("The model cannot be sent to another process. Give workers=1.") from None


def open_farm(*, workers: int | None, ray: str | None, clients: int) -> "closing[Farm]":
    if workers is not None and (ray or workers < 1):
        raise InputError("Give a number of workers from 1 up, or a Ray cluster, but not both.")
    if ray:
        from shieldwall.simulation.ray_farm import RayFarm

        return closing(RayFarm(ray))
    return closing(LocalFarm(min(workers or loky.cpu_count(), clients)))


class FarmedLearner:
    """`begin` sends work off, so that all of a round's runs together. The learner's own methods then collect it."""

    def __init__(self, data: Dataset, build: Builder, farm: Farm, unlabelled: Dataset | None = None) -> None:
        self._data, self._unlabelled, self._build, self._farm = data, unlabelled, build, farm
        self.profile = TorchLearner(data, unlabelled=unlabelled, build=build).profile
        self._carried = Carried()
        self._begun: dict[int, Callable[[], Done]] = {}

    def begin(self, work: Work) -> None:
        order = WorkOrder(self._data, self._build, work, self._carried, self._unlabelled)
        self._begun = {work.round: self._farm.begin(order)}

    def train(self, work: Train, stopped: Callable[[], bool]) -> Any:
        result, self._carried = self._begun.pop(work.round)()
        return result

    def score(self, work: Score, stopped: Callable[[], bool]) -> Any:
        return self._begun.pop(work.round)()[0]
