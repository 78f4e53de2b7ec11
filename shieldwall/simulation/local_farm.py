"""Simulated clients' work on this machine: in this process at first, and then on its other cores."""

import functools
import math
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

import loky

from fl_core.base.errors import InputError, ShieldwallError
from fl_core.data.streamed import Streamed
from shieldwall.simulation.farm import Done, WorkOrder

# A worker takes about this long to import torch, so a shorter simulation never starts one.
WARM_UP_SECONDS = 4.0

# Workers end after this long without work, and so cannot outlive a simulation that was killed.
_IDLE_SECONDS = 120

_MOST_STREAMED_VALUES = 1 << 29


class LocalFarm:
    def __init__(self, workers: int, device: str = "cpu") -> None:
        self._device = device
        self._workers, self._seconds_here = workers, 0.0
        self._pool: Any = None

    def begin(self, order: WorkOrder) -> Callable[[], Done]:
        streamed = [data.x for data in (order.data, order.unlabelled) if data and isinstance(data.x, Streamed)]
        # A user's own data set may hold open files, and would be sent whole with every client's share.
        is_live = any(x.is_live for x in streamed)
        is_too_large = sum(math.prod(x.shape) for x in streamed) > _MOST_STREAMED_VALUES
        do = functools.partial(order.do, self._device)
        if self._workers == 1 or is_live or is_too_large or order.is_light:
            return do
        if self._seconds_here < WARM_UP_SECONDS:
            began, done = time.monotonic(), do()
            self._seconds_here += time.monotonic() - began
            return lambda: done
        # Loky's and not the standard pool: that one runs the user's script again, and cannot send a class of theirs.
        self._pool = self._pool or loky.ProcessPoolExecutor(self._workers, timeout=_IDLE_SECONDS)
        with _explained():
            return _explained()(self._pool.submit(do).result)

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
