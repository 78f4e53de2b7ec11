"""The round's codec: which coordinates every client sends, on which integer grid.

Masked vectors only add up if all clients agree on both, so the coordinator sets them.
"""

import dataclasses
import functools
import hashlib
import math
import struct
from dataclasses import dataclass

import numpy as np

from fl_core.base.arrays import Flags, Floats, Integers, RingElements, Where, blocks, is_long
from fl_core.base.attachments import Attachment
from fl_core.base.randomness import BulkKeystream
from fl_core.vectors import batch_statistics, packing

MAX_RING_BITS = 32
# With no history to set the scale from, round 1 spans ±2.
OPENING_RANGE = 2.0
# A residual stands for updates to older models. Past this many updates' worth it does more harm than good.
RESIDUAL_CAP = 4.0
STEP_RANGE = (1e-30, 1e30)
# Weights such as (1, 0, 0, 0) would make a group's sum one member's update.
LEAST_WEIGHT = 0.1
_LEAST_SAFE_SQUARE = 1e-20


@dataclass(frozen=True, eq=False)
class Codec:
    chosen: Flags
    bits: int
    step: float
    statistics: int = 0
    """How many of BatchNorm's statistics follow the coordinates. All are sent, on a grid of their own."""
    control_step: float = 0.0
    """If not 0, SCAFFOLD's second vector comes last, at the same coordinates and with this step."""

    @property
    def length(self) -> int:
        return self.count * (2 if self.control_step else 1) + self.statistics

    @property
    def statistics_step(self) -> float:
        return batch_statistics.RANGE / levels(self.bits)

    @functools.cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.chosen))

    @functools.cached_property
    def where(self) -> Where:
        return slice(self.count) if self.count == len(self.chosen) else np.flatnonzero(self.chosen)

    @functools.cached_property
    def coordinates(self) -> bytes:
        """As a plan gives them: a bitmap, or nothing for all of them."""
        return b"" if self.count == len(self.chosen) else packing.pack_flags(self.chosen)

    @functools.cached_property
    def digest(self) -> str:
        grid = struct.pack("<QIdQd", len(self.chosen), self.bits, self.step, self.statistics, self.control_step)
        return hashlib.sha256(grid + self.coordinates).hexdigest()

    def taken(self, vector: Floats) -> Floats:
        """The values that are sent, of a vector that has one for each parameter. Their norm is at most its own."""
        return vector[self.where]

    def expanded(self, values: Floats) -> Floats:
        """From values that were sent to what they stand for, at `where`."""
        return values


def chosen_by(bitmap: Attachment, parameters: int) -> Flags:
    return packing.unpack_flags(bitmap, parameters) if bitmap else np.ones(parameters, np.bool_)


def largest(values: Floats, count: int) -> Flags:
    cut = np.partition(values, -count)[-count]
    chosen = values > cut
    # Ties go to the lowest index: the order that a partition leaves them in varies with the CPU.
    chosen[np.flatnonzero(values == cut)[: count - np.count_nonzero(chosen)]] = True
    return chosen


def member_weight(records: int, full_weight_records: int) -> float:
    """What a member scales its update by. It works this out itself, so no coordinator can widen the ratio."""
    return min(1.0, max(LEAST_WEIGHT, records / full_weight_records)) if full_weight_records else 1.0


def levels(bits: int) -> int:
    """The largest magnitude on the grid."""
    return (1 << (bits - 1)) - 1


def grid_step(rms: float, bits: int) -> float:
    """Spends half of the bits on range and half on precision: ±6 RMS at 4 bits, ±24 at 8."""
    return rms * 1.5 * 2 ** (bits / 2) / levels(bits)


def ring_bits(bits: int, group_size: int) -> int:
    """The sum has to fit the ring: a wrapped total decodes to a believable, wrong model."""
    return bits + (group_size - 1).bit_length()


def quantise(values: Floats, codec: Codec, rng: np.random.Generator) -> Integers:
    """Stochastic rounding, which is unbiased, saturating at the ends of the grid."""
    limit, integers = levels(codec.bits), np.empty(len(values), np.int32)
    if is_long(len(values)):
        from fl_core.vectors import kernels

        dither = BulkKeystream(rng.bytes(32))
        for block in blocks(len(values)):
            part = values[block]
            kernels.quantise(part, dither.words(len(part)), codec.step, float(limit), integers[block])
        return integers
    for block in blocks(len(values)):
        scaled = values[block].astype(np.float64)
        scaled *= 1 / codec.step
        scaled += rng.random(len(scaled))
        integers[block] = np.floor(scaled, out=scaled).clip(-limit, limit, out=scaled)
    return integers


def quantise_with_residual(
    update: Floats, residual: Floats | None, codec: Codec, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """The chosen coordinates of update + residual on the grid, and what is left. It uses up `residual`."""
    if not (is_long(len(update)) and update.dtype == np.float32 and type(codec) is Codec):
        pending = with_residual(update, residual)
        integers = quantise(codec.taken(pending), codec, rng)
        return integers, next_residual(pending, integers, codec, update_norm=norm(update))
    from fl_core.vectors import kernels

    left = np.zeros_like(update) if residual is None else residual
    if not len(update) == len(left) == len(codec.chosen):
        raise ValueError("the update, the residual and the codec differ in length")
    integers = np.empty(codec.count, np.int32)
    places, dither = packing.places_of(codec.chosen), BulkKeystream(rng.bytes(32)).words(codec.count)
    squares = kernels.quantise_with_residual(
        update, left, places, dither, codec.step, float(levels(codec.bits)), integers
    )
    update_norm, length = map(math.sqrt, squares)
    if length > (bound := _residual_bound(update_norm)):
        left *= bound / length
    return integers, left


def with_residual(update: Floats, residual: Floats | None) -> Floats:
    """It uses up `residual`. It cannot overflow: the cap keeps a residual under half of float32's widest spacing."""
    return update.copy() if residual is None else np.add(update, residual, out=residual)


def quantise_statistics(change: Floats, codec: Codec, rng: np.random.Generator) -> Integers:
    return quantise(change, dataclasses.replace(codec, step=codec.statistics_step), rng)


def from_grid(total: Integers, codec: Codec, *, members: int, weight: float) -> tuple[Floats, Floats, Floats]:
    """A group's mean update, and its mean changes to the statistics and to the control variate.

    `weight` is the sum of the members' weights. Junk cannot take the statistics off their grid.
    """
    update, statistics, control = np.split(total, [codec.count, codec.count + codec.statistics])
    limit = batch_statistics.RANGE
    return (
        np.multiply(update, codec.step / weight, out=np.empty(len(update), np.float32)),
        (statistics / weight * codec.statistics_step).clip(-limit, limit).astype(np.float32),
        (control * (codec.control_step / members)).astype(np.float32),
    )


def to_ring(integers: Integers) -> RingElements:
    """It may share their memory."""
    return integers.astype(np.int32, copy=False).view(np.uint32)


def from_ring(total: RingElements, width: int) -> Integers:
    """Reads the low `width` bits as two's complement, in place."""
    total <<= np.uint32(32 - width)
    signed = total.view(np.int32)
    signed >>= 32 - width
    return signed


def norm(values: Floats) -> float:
    """Squares that float32 cannot hold are taken again in double precision, where any of them is finite."""
    parts = [values[block] for block in blocks(len(values))]
    if not _LEAST_SAFE_SQUARE < (square := sum(map(_square, parts))) < math.inf:
        square = sum(_square(part.astype(np.float64)) for part in parts)
    return math.sqrt(square)


def _square(values: Floats) -> float:
    return float(np.einsum("i,i->", values, values))


def clip_norm(values: Floats, bound: float) -> Floats:
    length = norm(values)
    return values if length <= bound else values * (bound / length)


def next_residual(pending: Floats, sent: Integers, codec: Codec, *, update_norm: float) -> Floats:
    """What is left of update + residual once `sent` has gone. It uses up `pending`."""
    pending[codec.where] -= codec.expanded(sent * codec.step)
    return clip_norm(pending, _residual_bound(update_norm))


def _residual_bound(update_norm: float) -> float:
    return RESIDUAL_CAP * min(update_norm, STEP_RANGE[1])
