"""Client-level DP on the integer grid: clip, round within bounds, and add a share of Skellam noise."""

import math

import numpy as np

from fl_core.base.arrays import Floats, Integers
from fl_core.base.errors import ProtocolError, Reason
from fl_core.job.schema import Job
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


def private_step(clip: float, count: int, bits: int) -> float:
    """One step for the whole job's rounds of this size, from the clip and never from the data."""
    rms = clip / math.sqrt(count)
    return max(grid.grid_step(rms, bits), rms / _FINEST_STEPS_PER_RMS)


def mechanism(clip: float, count: int, bits: int, noise_multiplier: float) -> Skellam:
    """What the accountant is told. `bounded_round` makes it true."""
    clip_steps = clip / private_step(clip, count, bits)
    # Rounding adds at most count / 4 to the squared norm on average; the rest is about one deviation.
    l2_bound = math.sqrt(clip_steps**2 + count / 4 + clip_steps + math.sqrt(count) / 2)
    l1_bound = min(math.sqrt(count) * l2_bound, l2_bound**2)
    return Skellam(l1_bound=l1_bound, l2_bound=l2_bound, variance=(noise_multiplier * l2_bound) ** 2)


def bounded_round(values: Floats, clip: float, codec: Codec, rng: np.random.Generator) -> Integers:
    """Clips, then rounds again until the integers meet both bounds."""
    bounds = mechanism(clip, codec.count, codec.bits, 1)
    clipped = grid.clip_norm(values.astype(np.float64), clip)
    for _ in range(_ROUNDING_TRIES):
        integers = grid.quantise(clipped, codec, rng).astype(np.int64)  # for their squares
        if np.sum(integers**2) <= bounds.l2_bound**2 and np.abs(integers).sum() <= bounds.l1_bound:
            return integers
    # An error would itself depend on the data. Nothing is within any bound.
    return np.zeros(codec.count, np.int64)


def share_variance(total_variance: float, group_size: int, colluders: int) -> float:
    """Sized so that the fewest survivors allowed, less the colluders, reach the full noise.

    With more colluders than the group tolerates, one upload could be unmasked alone, and needs it all.
    """
    if colluders > colluders_tolerated(group_size):
        return total_variance
    return total_variance / (threshold(group_size) - colluders)


def ring_width(job: Job, count: int, bits: int, group_size: int, noise_multiplier: float) -> int:
    """The ring for one group's sum. Any member may add the whole noise, so there is room for that."""
    width = grid.ring_bits(bits, group_size)
    if job.privacy and job.privacy.unit == "client":
        deviation = noise_multiplier * mechanism(job.privacy.clip, count, bits, 1).l2_bound
        if not 0 < deviation <= MAX_NOISE_STEPS:
            raise ProtocolError(Reason.UNSUITABLE_JOB, f"a noise multiplier of {noise_multiplier:g} is unusable")
        largest = group_size * grid.levels(bits) + _RING_DEVIATIONS * deviation * math.sqrt(group_size)
        width = max(width, math.ceil(largest).bit_length() + 1)
    if width > grid.MAX_RING_BITS:
        raise ProtocolError(Reason.UNSUITABLE_JOB, f"a sum of {group_size} needs a ring of {width} bits")
    return width
