"""Draws the noise of DP-SGD's steps on other threads, beside the optimiser's step before each.

It must never run beside a step's gradients. A step would then take the longer of the two, so that small samples would
be hidden in the wait, and the round's time would show how many there were.
"""

from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np

from fl_core.base.arrays import Floats, blocks
from fl_core.base.randomness import SecureRandom
from fl_core.privacy.gaussian import DpSgd

_VALUES_A_THREAD = 1 << 20


def begin_draw(dp_sgd: DpSgd, count: int, rng: SecureRandom, pool: Executor) -> Callable[[], Floats]:
    """Returns a function that waits for it. Each part has a stream of its own, so their order changes nothing."""
    noise = np.empty(count)

    def fill(part: slice, own: SecureRandom) -> None:
        noise[part] = dp_sgd.draw(part.stop - part.start, own)

    parts = [pool.submit(fill, part, rng.fork()) for part in blocks(count, _VALUES_A_THREAD)]

    def result() -> Floats:
        for part in parts:
            part.result()
        return noise

    return result
