"""A site's records, as training takes them."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fl_core.base.arrays import Flags, Integers, in_parts
from fl_core.data.dataset import Dataset
from fl_core.data.streamed import Streamed, StreamedInBatches, in_memory
from fl_core.job.schema import Job
from fl_core.learning.evaluation import sampled_rows
from fl_core.learning.tasks.table import task_of
from fl_core.learning.tasks.task import CompleteTask, Targets

# Fibonacci hashing, which scatters keys that run in order.
_GOLDEN_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MAX_MICRO_BATCH = 1024
_MAX_MICRO_BATCH_VALUES = 1 << 24


@dataclass(frozen=True)
class Records:
    data: Dataset
    targets: Targets
    input_shape: tuple[int, ...]
    device: str
    places: Integers | None = None
    """Where each stands in its file, however the records are divided: a table's row, or a volume's slice."""

    def __len__(self) -> int:
        return len(self.data)

    @property
    def known(self) -> Flags:
        """Those that have a target. The others are worked on in the same way, and count for nothing."""
        return self.targets.known

    def chunks(self, size: int) -> list[Integers]:
        return in_parts(np.arange(len(self)), size)

    def inputs(self, rows: Integers) -> Tensor:
        return torch.from_numpy(self.data.pixels(rows)).reshape(-1, *self.input_shape).to(self.device)

    def batch(self, rows: Integers) -> tuple[Tensor, Tensor]:
        """Inputs and targets."""
        return self.inputs(rows), torch.from_numpy(in_memory(self.targets.values[rows])).to(self.device)

    def with_inputs(self, rows: NDArray[Any]) -> "Records":
        """`rows` may be on disk, and is read only a batch at a time."""
        shape = rows.shape[1:]
        x = StreamedInBatches(lambda some: rows[some].astype(np.float32), np.arange(len(rows)), shape)
        return dataclasses.replace(self, data=dataclasses.replace(self.data, x=x), input_shape=shape)

    def take(self, rows: Integers) -> "Records":
        places = None if self.places is None else self.places[rows]
        return Records(self.data.take(rows), self.targets.take(rows), self.input_shape, self.device, places)

    def sample(self, count: int) -> "Records":
        """The same each time. Replacing one record swaps at most one of them, which is what a tally's noise allows for.

        Photos stand in the order of their keys, so a new one shifts many others. So they are picked by key.
        """
        if self.data.keys is None or self.data.has_slices:
            return self.take(sampled_rows(len(self), count))
        scattered = self.data.keys.astype(np.uint64) * _GOLDEN_MULTIPLIER
        return self.take(np.argsort(scattered)[:count])

    def blank(self, task: CompleteTask) -> "Records":
        """As many records, all zeros and with no weight."""
        zeros = Streamed(lambda _: np.zeros(self.input_shape, np.float32), np.arange(len(self)), self.input_shape)
        data = Dataset(zeros, np.full(len(self), ""), keys=self.data.keys, people=self.data.people)
        return Records(data, no_targets(task, len(self)), self.input_shape, self.device)


def no_targets(task: CompleteTask, count: int) -> Targets:
    example = np.asarray(task.example_target)
    return Targets(np.broadcast_to(example, (count, *example.shape)), np.zeros(count, np.bool_))


def shuffled_batches(rows: Integers, size: int, rng: np.random.Generator) -> Iterator[Integers]:
    while True:
        order = rng.permutation(rows)
        yield from (order[start : start + size] for start in range(0, len(order), size))


def full_batches(rows: Integers, size: int, rng: np.random.Generator) -> Iterator[Integers]:
    """As `shuffled_batches`, but each epoch's last is filled up with the records that the epoch began with."""
    size = min(size, len(rows))
    batches = math.ceil(len(rows) / size)
    while True:
        yield from np.resize(rng.permutation(rows), (batches, size))


def largest_micro_batch(job: Job) -> int:
    """The most records to hold at a time, until memory says otherwise."""
    return max(1, min(_MAX_MICRO_BATCH, _MAX_MICRO_BATCH_VALUES // task_of(job).values_a_record))
