"""A site's records, as training takes them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fl_core.base.arrays import Integers, in_parts
from fl_core.data.dataset import UNKNOWN_LABEL, Dataset
from fl_core.data.streamed import Streamed
from fl_core.job.schema import Job

_MAX_MICRO_BATCH = 1024
_MAX_MICRO_BATCH_VALUES = 1 << 24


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

    def take(self, rows: Integers) -> "Records":
        return Records(self.data.take(rows), self.labels[rows], self.input_shape, self.device)

    def blank(self) -> "Records":
        """As many records, all zeros and with no weight."""
        count = len(self.labels)
        zeros = Streamed(lambda _: np.zeros(self.input_shape, np.float32), np.arange(count), self.input_shape)
        labels = np.full(count, UNKNOWN_LABEL, self.labels.dtype)
        return Records(Dataset(zeros, labels, keys=self.data.keys), labels, self.input_shape, self.device)


def shuffled_batches(rows: Integers, size: int, rng: np.random.Generator) -> Iterator[Integers]:
    while True:
        order = rng.permutation(rows)
        yield from (order[start : start + size] for start in range(0, len(order), size))


def largest_micro_batch(job: Job) -> int:
    """The most records to hold at a time, until memory says otherwise."""
    return max(1, min(_MAX_MICRO_BATCH, _MAX_MICRO_BATCH_VALUES // int(np.prod(job.model.input))))
