"""DP's noise for 11M parameters beside `torch.randn`, on one core. Each is the median of nine, taken by turns."""

import time
from collections.abc import Callable

import numpy as np
import torch

from fl_core.base.randomness import SecureRandom

COUNT = 11_000_000


def seconds(draw: Callable[[], object]) -> float:
    began = time.process_time()
    draw()
    return time.process_time() - began


if __name__ == "__main__":
    torch.set_num_threads(1)
    draws = (lambda: SecureRandom().normal(COUNT, 1), lambda: torch.randn(COUNT))
    ours, theirs = np.median([list(map(seconds, draws)) for _ in range(9)], axis=0)
    print(f"{ours:.3f} s against {theirs:.3f} s, {ours / theirs:.1f}×")
