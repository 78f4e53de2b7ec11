"""The noise on a tally, which is what a site sends when it evaluates a model.

A tally has three parts, and a record adds 1 to at most one count in each. So one record moves it by at most √3 in ℓ2.
A whole site has no such bound until each part has been scaled to a fixed total.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fl_core.base.arrays import Integers
from fl_core.base.randomness import SecureRandom
from fl_core.privacy.events import Event, Skellam
from fl_core.privacy.gaussian import GaussianNoise
from fl_core.privacy.skellam import NoiseGroup
from fl_core.vectors.tally import PARTS, TallyParts

RECORD_SENSITIVITY = math.sqrt(PARTS)
# Where the unit is a site, each part is scaled to add up to this, so that all sites weigh the same.
SITE_WEIGHT = 100


class TallyNoise(Protocol):
    """It both gives the charge and adds the noise."""

    @property
    def event(self) -> Event: ...

    @property
    def variance(self) -> float:
        """In each count, from a site that adds the whole noise."""

    def added_to(self, parts: TallyParts, group: NoiseGroup, rng: SecureRandom) -> Integers: ...


@dataclass(frozen=True)
class GaussianTallyNoise(GaussianNoise):
    """Each site adds all of it, whatever its group."""

    @property
    def variance(self) -> float:
        return self.deviation**2

    def added_to(self, parts: TallyParts, group: NoiseGroup, rng: SecureRandom) -> Integers:
        counts = np.concatenate(parts)
        # Rounding the noised count is post-processing.
        return counts + self.draw(len(counts), rng).round().astype(np.int64)


@dataclass(frozen=True)
class SkellamTallyNoise:
    multiplier: float

    @property
    def event(self) -> Skellam:
        l2_bound = RECORD_SENSITIVITY * SITE_WEIGHT
        return Skellam(l1_bound=PARTS * SITE_WEIGHT, l2_bound=l2_bound, variance=(self.multiplier * l2_bound) ** 2)

    @property
    def variance(self) -> float:
        return self.event.variance

    def added_to(self, parts: TallyParts, group: NoiseGroup, rng: SecureRandom) -> Integers:
        noise = rng.skellam(sum(map(len, parts)), group.share_of(self.variance))
        return evenly_weighted(parts, rng.generator()) + noise


def evenly_weighted(parts: TallyParts, rng: np.random.Generator) -> Integers:
    """Each part adds up to exactly SITE_WEIGHT, or to 0. The rounding is unbiased."""
    scaled = []
    for part in parts:
        counts = part.clip(min=0)
        total = max(1, int(counts.sum()))
        # One random offset for all of the running totals keeps their differences adding up to the whole.
        running = (np.cumsum(counts) * SITE_WEIGHT + rng.integers(total)) // total
        scaled.append(np.diff(running, prepend=0))
    return np.concatenate(scaled)
