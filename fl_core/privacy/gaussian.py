"""Gaussian noise that a site adds alone: on the gradients of DP-SGD, and on single sums over its records.

Each class holds the event that is charged, and draws its noise from that same event. DP-SGD is that of Abadi et al.
(arXiv 1607.00133), with Poisson sampling. The accountant assumes that the sample stays secret, and that the number of
records is public. Whatever the site does with the noised gradients is post-processing.
"""

from dataclasses import dataclass

import numpy as np

from fl_core.base.arrays import Floats, Integers
from fl_core.base.randomness import SecureRandom
from fl_core.privacy.events import Gaussian


@dataclass(frozen=True)
class GaussianNoise:
    """For a sum that one unit moves by at most `sensitivity`, in ℓ2."""

    event: Gaussian
    sensitivity: float

    @property
    def deviation(self) -> float:
        return self.event.noise_multiplier * self.sensitivity

    def draw(self, count: int, rng: SecureRandom) -> Floats:
        return rng.normal(count, self.deviation)


@dataclass(frozen=True)
class DpSgd(GaussianNoise):
    """One round's steps. Each sums the clipped gradients of a sample, and adds a draw."""

    @property
    def record_clip(self) -> float:
        """The bound on the ℓ2 norm of one record's gradient."""
        return self.sensitivity

    def sample(self, records: int, rng: SecureRandom) -> Integers:
        """The rows of one step."""
        return np.flatnonzero(rng.uniform(records) < self.event.sample_rate)

    def expected_batch_size(self, records: int) -> float:
        """What a step's sum is divided by. The sample's true size is secret."""
        return self.event.sample_rate * records
