"""Skellam noise on a site's whole update, which its group adds in shares.

The update is clipped, and rounded to an integer vector within an ℓ2 and an ℓ1 bound. With noise of the charged
variance, the group's sum then has the Rényi bound of Agarwal, Kairouz and Liu (arXiv 2110.04995), which
`accountant.skellam_rdp` computes. Skellam noise is made of integers, so it survives the ring, and a sum of its shares
is Skellam again.

It assumes that a threshold of the members, less the colluders, add their shares and keep them secret. The coordinator
knows who was selected, so no amplification by sampling is claimed.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from fl_core.base.arrays import Floats, Integers
from fl_core.base.errors import ProtocolError, Reason
from fl_core.base.randomness import SecureRandom
from fl_core.job.sections.secure_aggregation import MAX_GROUP, MIN_GROUP
from fl_core.privacy.events import Skellam
from fl_core.secagg.group import colluders_tolerated, threshold
from fl_core.vectors import codec as grid
from fl_core.vectors.codec import Codec

# Rounding adds under 0.2% to the norm on a grid this fine. A finer one only widens the ring.
_FINEST_STEPS_PER_RMS = 8
# The sampler's table grows with the noise's deviation, in grid steps.
MAX_NOISE_STEPS = 1 << 20
_RING_DEVIATIONS = 8
_ROUNDING_TRIES = 200
USUAL_COLLUDERS = 1
"""What a site assumes unless its policy says otherwise: every member of a group knows its own share."""


def private_step(clip: float, count: int, bits: int) -> float:
    """One step for the whole job's rounds of this size, from the clip and never from the data."""
    rms = clip / math.sqrt(count)
    return max(grid.grid_step(rms, bits), rms / _FINEST_STEPS_PER_RMS)


def skellam_event(clip: float, count: int, bits: int, noise_multiplier: float) -> Skellam:
    """What the accountant is told. `bounded_round` makes it true."""
    clip_steps = clip / private_step(clip, count, bits)
    # Rounding adds at most count / 4 to the squared norm on average; the rest is about one deviation.
    l2_bound = math.sqrt(clip_steps**2 + count / 4 + clip_steps + math.sqrt(count) / 2)
    l1_bound = min(math.sqrt(count) * l2_bound, l2_bound**2)
    return Skellam(l1_bound=l1_bound, l2_bound=l2_bound, variance=(noise_multiplier * l2_bound) ** 2)


def bounded_round(values: Floats, clip: float, codec: Codec, rng: np.random.Generator) -> Integers:
    """Clips, then rounds again until the integers meet both bounds."""
    bounds = skellam_event(clip, codec.count, codec.bits, 1)
    clipped = grid.clip_norm(values.astype(np.float64), clip)
    for _ in range(_ROUNDING_TRIES):
        integers = grid.quantise(clipped, codec, rng).astype(np.int64)  # for their squares
        if _is_within(integers, bounds):
            return integers
    # An error would itself depend on the data. Nothing is within any bound.
    return np.zeros(codec.count, np.int64)


def _is_within(integers: Integers, bounds: Skellam) -> bool:
    return bool(np.sum(integers**2) <= bounds.l2_bound**2 and np.abs(integers).sum() <= bounds.l1_bound)


def noisy_sum_bits(clip: float, count: int, bits: int, group_size: int, noise_multiplier: float) -> int:
    """The bits that hold a group's sum. Any member may add the whole noise, so there is room for that."""
    deviation = noise_multiplier * skellam_event(clip, count, bits, 1).l2_bound
    if not 0 < deviation <= MAX_NOISE_STEPS:
        raise ProtocolError(Reason.UNSUITABLE_JOB, f"a noise multiplier of {noise_multiplier:g} is unusable")
    largest = group_size * grid.levels(bits) + _RING_DEVIATIONS * deviation * math.sqrt(group_size)
    return math.ceil(largest).bit_length() + 1


@dataclass(frozen=True)
class NoiseGroup:
    """Those who add one noise between them."""

    size: int
    colluders: int
    """As many as every member sizes its share for."""
    doubted: int = 0
    """Further members whose shares this one does not count on, and so adds itself."""

    def share_of(self, total_variance: float) -> float:
        """Sized so that the fewest survivors allowed, less the colluders, reach the full noise.

        With more colluders than the group tolerates, one upload could be unmasked alone, and needs it all.
        """
        if self.colluders + self.doubted > colluders_tolerated(self.size):
            return total_variance
        return total_variance * (1 + self.doubted) / (threshold(self.size) - self.colluders)

    def assured_against(self, colluders: int) -> float:
        """The part of the full variance that is left if that many collude. It is at most 1."""
        return min(1.0, self.share_of(1) / NoiseGroup(self.size, colluders).share_of(1))


@functools.lru_cache(maxsize=256)
def least_assured(sized_for: int, colluders: int, sizes: range = range(MIN_GROUP, MAX_GROUP + 1)) -> float:
    """`assured_against`, for a group whose size is not known."""
    return min(NoiseGroup(size, sized_for).assured_against(colluders) for size in sizes)


ALONE = NoiseGroup(size=1, colluders=0)


@dataclass(frozen=True)
class UpdateNoise:
    """One round's noise on an update of `count` values. It both gives the charge and adds the noise."""

    clip: float
    count: int
    bits: int
    multiplier: float

    @property
    def event(self) -> Skellam:
        return skellam_event(self.clip, self.count, self.bits, self.multiplier)

    def raised_to(self, multiplier: float) -> "UpdateNoise":
        """A group uses the most that any member asked for. It is never less than was charged."""
        return dataclasses.replace(self, multiplier=max(self.multiplier, multiplier))

    def bounded(self, values: Floats, codec: Codec, rng: np.random.Generator) -> Integers:
        return bounded_round(values, self.clip, codec, rng)

    def added_to(self, bounded: Integers, group: NoiseGroup, rng: SecureRandom) -> Integers:
        if len(bounded) != self.count or not _is_within(bounded, self.event):
            raise ValueError("the vector is not within the bounds that were charged")
        return bounded + rng.skellam(len(bounded), group.share_of(self.event.variance))
