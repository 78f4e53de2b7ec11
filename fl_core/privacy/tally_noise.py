"""The noise on a tally, which is what a site sends when it evaluates a model.

For a record, each part gets Gaussian noise of multiplier × bound / √share. Divide each part by its noise's deviation:
the noise is then 1 throughout, and one record moves the whole by at most √(Σ share) / multiplier in ℓ2. The shares add
up to at most 1, so this is one Gaussian mechanism with that multiplier, whatever the tally's shape.

A whole site has no such bound until each part has been scaled to a fixed total, which is its share of 300. No share is
over a third, so the totals are at most 300 in ℓ1 and 100 √3 in ℓ2, again whatever the shape.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fl_core.base.arrays import Integers
from fl_core.base.randomness import SecureRandom
from fl_core.privacy.events import Event, Gaussian, Skellam
from fl_core.privacy.skellam import NoiseGroup
from fl_core.vectors.tally import LARGEST_SHARE, TallyPart, TallyShape

SITE_WEIGHT = 100
"""Where the unit is a site, a tally is read as if each site had this many records."""
_WHOLE_WEIGHT = int(SITE_WEIGHT / LARGEST_SHARE)


class TallyNoise(Protocol):
    """It both gives the charge and adds the noise."""

    @property
    def event(self) -> Event: ...

    @property
    def multiplier(self) -> float: ...

    def variance(self, part: TallyPart) -> float:
        """In each count, from a site that adds the whole noise."""

    def scale(self, part: TallyPart) -> float:
        """What the part's counts are multiplied by, to be read as counts of records."""

    def added_to(self, counts: Integers, shape: TallyShape, group: NoiseGroup, rng: SecureRandom) -> Integers: ...


@dataclass(frozen=True)
class GaussianTallyNoise:
    """Each site adds all of it, whatever its group."""

    event: Gaussian

    @property
    def multiplier(self) -> float:
        return self.event.noise_multiplier

    def variance(self, part: TallyPart) -> float:
        return (self.event.noise_multiplier * part.bound) ** 2 / part.share

    def scale(self, part: TallyPart) -> float:
        return 1.0

    def added_to(self, counts: Integers, shape: TallyShape, group: NoiseGroup, rng: SecureRandom) -> Integers:
        noise = np.concatenate([rng.normal(part.length, math.sqrt(self.variance(part))) for part in shape.parts])
        # Rounding the noised count is post-processing.
        return counts + noise.round().astype(np.int64)


@dataclass(frozen=True)
class SkellamTallyNoise:
    multiplier: float

    @property
    def event(self) -> Skellam:
        l2_bound = math.sqrt(1 / LARGEST_SHARE) * SITE_WEIGHT
        return Skellam(l1_bound=_WHOLE_WEIGHT, l2_bound=l2_bound, variance=(self.multiplier * l2_bound) ** 2)

    def variance(self, part: TallyPart) -> float:
        return self.event.variance

    def scale(self, part: TallyPart) -> float:
        return SITE_WEIGHT * part.amount / _weight_of(part)

    def added_to(self, counts: Integers, shape: TallyShape, group: NoiseGroup, rng: SecureRandom) -> Integers:
        noise = rng.skellam(shape.length, group.share_of(self.event.variance))
        return evenly_weighted(counts, shape, rng.generator()) + noise


def _weight_of(part: TallyPart) -> int:
    return math.floor(_WHOLE_WEIGHT * part.share)


def evenly_weighted(counts: Integers, shape: TallyShape, rng: np.random.Generator) -> Integers:
    """Each part adds up to exactly its weight, or to 0. The rounding is unbiased."""
    scaled = []
    for part, own in zip(shape.parts, shape.split(counts.clip(min=0)), strict=True):
        total = max(1, int(own.sum()))
        # One random offset for all of the running totals keeps their differences adding up to the whole.
        running = (np.cumsum(own) * _weight_of(part) + rng.integers(total)) // total
        scaled.append(np.diff(running, prepend=0))
    return np.concatenate(scaled)
