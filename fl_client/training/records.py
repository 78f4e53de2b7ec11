"""A site's records, as training takes them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fl_core.base.arrays import Integers, in_parts
from fl_core.data.dataset import Dataset


@dataclass(frozen=True)
class Records:
    data: Dataset
    labels: Integers
    """In a regression, values in [0, 1]."""
    input_shape: tuple[int, ...]
    device: str

    def chunks(self, size: int) -> list[Integers]:
        return in_parts(np.arange(len(self.labels)), size)

    def batch(self, rows: Integers) -> tuple[Tensor, Tensor]:
        """Inputs and targets. A record of an unknown class is given class 0."""
        inputs = torch.from_numpy(self.data.pixels(rows)).reshape(-1, *self.input_shape).to(self.device)
        targets = torch.from_numpy(self.labels[rows]).to(self.device)
        return inputs, targets.clamp(min=0)


def shuffled_batches(rows: Integers, size: int, rng: np.random.Generator) -> Iterator[Integers]:
    while True:
        order = rng.permutation(rows)
        yield from (order[start : start + size] for start in range(0, len(order), size))
