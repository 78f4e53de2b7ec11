"""What a client adds to its group's sum: an update, or a tally of the model's answers. No I/O."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from fl_client import encoding
from fl_client.budget import Quote
from fl_client.effects import Result, Task
from fl_core import tally
from fl_core.arrays import Floats, Integers
from fl_core.codec import Codec
from fl_core.errors import ProtocolError, Reason
from fl_core.privacy import client_level
from fl_core.randomness import SecureRandom


@dataclass
class HeldModel:
    """What a client keeps of its current job. The residual is in memory only."""

    job_id: str
    version: int
    weights: Floats = field(repr=False)
    residual: Floats | None = field(default=None, repr=False)


class Contribution(Protocol):
    task: Task
    codec: Codec
    quote: Quote

    def accept(self, result: Result | None) -> None:
        """None if the task raised an error. Raises ProtocolError to leave the round."""

    def encode(self, group_size: int, noise_multiplier: float) -> tuple[Integers, int]:
        """The integers, with all the noise that was charged for, and the width of their ring."""


@dataclass
class Update:
    task: Task
    codec: Codec
    quote: Quote
    rng: SecureRandom = field(repr=False)
    held: HeldModel
    _values: Floats = field(init=False, repr=False)

    def accept(self, result: Result | None) -> None:
        length = len(self.codec.chosen) + self.codec.statistics
        self._values = encoding.checked_update(result, self.task.job, length)  # type: ignore[arg-type]

    def encode(self, group_size: int, noise_multiplier: float) -> tuple[Integers, int]:
        """The residual is spent here: from now on the group may be unmasked, whether we hear of it or not."""
        job, used = self.task.job, self.codec
        width = client_level.ring_width(job, used.count, used.bits, group_size, noise_multiplier)
        rounding = _rounding(self.task, self.rng)
        integers, self.held.residual = encoding.encode(self._values, self.held.residual, job, used, rounding)
        if job.privacy and job.privacy.unit == "client":
            variance = client_level.mechanism(job.privacy.clip, used.count, used.bits, noise_multiplier).variance
            integers = integers + self.rng.skellam(used.length, _own_share(variance, self, group_size))
        return integers, width


@dataclass
class Tally:
    task: Task
    codec: Codec
    quote: Quote
    rng: SecureRandom = field(repr=False)
    _counts: Integers = field(init=False, repr=False)

    def accept(self, result: Result | None) -> None:
        if result is None and self.task.job.unit != "client":
            raise ProtocolError(Reason.TRAINING_FAILED, "the evaluation failed; the site's log has the cause")
        self._counts = (np.zeros(self.codec.length) if result is None else result).astype(np.int64)

    def encode(self, group_size: int, noise_multiplier: float) -> tuple[Integers, int]:
        """The noise follows from the job alone, whatever the group's members asked for."""
        job, counts, length = self.task.job, self._counts, self.codec.length
        if job.unit == "record":
            # Rounding the noised count is post-processing.
            counts = counts + self.rng.normal(length, tally.noise_variance(job) ** 0.5).round().astype(np.int64)
        elif job.unit == "client":
            noise = self.rng.skellam(length, _own_share(tally.noise_variance(job), self, group_size))
            counts = tally.evenly_weighted(counts, _rounding(self.task, self.rng)) + noise
        return counts, self.codec.bits


def _rounding(task: Task, rng: SecureRandom) -> np.random.Generator:
    """Under DP nothing that touches the data may be foreseeable from the job's seed."""
    return np.random.default_rng([int.from_bytes(rng.take(16), "big") if task.job.privacy else task.seed, 1])


def _own_share(variance: float, contribution: Contribution, group_size: int) -> float:
    privacy = contribution.task.job.privacy
    if privacy is None or contribution.quote.whole_noise:
        return variance
    return client_level.share_variance(variance, group_size, privacy.colluders)
