"""From a trained update to integers on the round's grid: the residual, the chosen coordinates, and rounding.

The coordinator sets the codec, so the site first checks it against the job. The residual is error feedback: what was
not sent is added to the next update. Where the update is noised, the residual goes in before the clip, and what is
kept is worked out before the noise. So whatever it holds, it is covered by the bound that is charged.
"""

import dataclasses
import math

import numpy as np

from fl_core.base.arrays import Floats, Integers
from fl_core.base.errors import ProtocolError, Reason
from fl_core.job.schema import Job
from fl_core.job.sections.compression import COARSE_BITS
from fl_core.learning.algorithms.table import algorithm_of
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.privacy.skellam import UpdateNoise
from fl_core.review.uploads import adapts_bits, factoring_of
from fl_core.vectors import codec as grid
from fl_core.vectors.codec import STEP_RANGE, Codec
from fl_core.vectors.low_rank import LowRankCodec
from fl_core.vectors.weights import Shapes
from fl_core.wire.messages import Plan


def read_codec(plan: Plan, job: Job, parameters: int, statistics: int = 0, shapes: Shapes = ()) -> Codec:
    """The plan's codec, if it is one that the job allows."""
    on_grid = (plan.bits, plan.step, statistics, plan.control_step)
    codec: Codec
    if factoring := factoring_of(job, shapes):
        bases = factoring.read_bases(plan.coordinates[:], plan.version)
        codec = LowRankCodec(
            np.ones(parameters, np.bool_), *on_grid, factoring=factoring, bases=bases, version=plan.version
        )
        count_is_allowed = True
    else:
        codec = Codec(grid.chosen_by(plan.coordinates, parameters), *on_grid)
        count_is_allowed = codec.count in (parameters, *job.sparse_counts(parameters))
    if not (count_is_allowed and _grid_is_allowed(codec, job) and _control_is_allowed(codec, job)):
        raise ProtocolError(Reason.BAD_MESSAGE, "the round's codec is not one that the job allows")
    return codec


def _grid_is_allowed(codec: Codec, job: Job) -> bool:
    if not _is_usable(codec.step):
        return False
    if (charged_step := mechanism_of(job).grid_step(codec.count)) is not None:
        # The charge is in grid steps, so the grid must be the one that it assumes.
        return codec.bits == job.bits and math.isclose(codec.step, charged_step)
    return codec.bits in (job.bits, algorithm_of(job).opening_bits) or (codec.bits == COARSE_BITS and adapts_bits(job))


def _control_is_allowed(codec: Codec, job: Job) -> bool:
    if algorithm_of(job).sends_control:
        return _is_usable(codec.control_step)
    return codec.control_step == 0


def _is_usable(step: float) -> bool:
    return STEP_RANGE[0] < step < STEP_RANGE[1]


def checked_update(update: Floats | None, job: Job, length: int) -> Floats:
    """`update` is None if training raised an error, which a learner does only where no record is the cause."""
    if update is None and mechanism_of(job).clips_update:
        # The noise on the whole update covers a failure too, and the group needs this site's share.
        return np.zeros(length, np.float32)
    if update is None:
        raise ProtocolError(Reason.TRAINING_FAILED, "training failed; the site's log has the cause")
    if update.shape != (length,):
        raise ProtocolError(Reason.WRONG_LENGTH, "the update is not the length of the model")
    is_finite = np.isfinite(update).all()
    if job.masked or job.privacy:
        # A coordinator can pick weights that overflow on one record, so saying so would answer any query.
        return update if is_finite else np.zeros(length, np.float32)
    if not is_finite:
        raise ProtocolError(Reason.NON_FINITE, "the update holds a NaN or an infinity; lower the learning rate")
    return update


def own_codec(update: Floats, residual: Floats | None, planned: Codec, count: int) -> Codec:
    """The client's `count` largest values, on a grid that just spans them."""
    sizes = np.abs(update[: len(planned.chosen)].astype(np.float64) + (0 if residual is None else residual))
    step = max(min(float(sizes.max()), STEP_RANGE[1] / 2) / grid.levels(planned.bits), 2 * STEP_RANGE[0])
    return dataclasses.replace(planned, chosen=grid.largest(sizes, count), step=step)


def encode(
    update: Floats, residual: Floats | None, job: Job, codec: Codec, noise: UpdateNoise | None, rng: np.random.Generator
) -> tuple[Integers, Floats | None]:
    """The integers to send, before any noise, and the residual once they have gone. It uses up the one it is given."""
    update, statistics = np.split(update, [len(codec.chosen)])
    if noise:
        integers, residual = _bounded(update, residual, codec, noise, rng)
    elif job.compression:
        integers, residual = grid.quantise_with_residual(update, residual, codec, rng)
    else:
        integers = grid.quantise(update, codec, rng)
    if codec.statistics:
        integers = np.concatenate([integers, grid.quantise_statistics(statistics, codec, rng)])
    return integers, residual


def _bounded(
    update: Floats, residual: Floats | None, codec: Codec, noise: UpdateNoise, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    pending = grid.with_residual(update, residual)
    integers = noise.bounded(codec.taken(pending), codec, rng)
    return integers, grid.next_residual(pending, integers, codec, update_norm=min(grid.norm(update), noise.clip))
