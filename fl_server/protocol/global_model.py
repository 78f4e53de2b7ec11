"""The model that a job has committed, and the history from which the next codec is set.

The history comes from the robust aggregate and the median group, never from a sum that one
attacker controls. The coordinator knows both already, so it costs no privacy.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass, field

import numpy as np

from fl_core.base.arrays import Flags, Floats, Integers
from fl_core.job.schema import Job
from fl_core.learning.algorithms.table import algorithm_of
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.review.uploads import adapts_bits, factoring_of, own_coordinates
from fl_core.vectors import batch_statistics, codec, low_rank_steps
from fl_core.vectors.codec import Codec
from fl_core.vectors.low_rank import LowRankCodec
from fl_core.vectors.low_rank_steps import Step
from fl_core.vectors.weights import Layout, model_hash
from fl_server.strategy import adaptive_density, power_iteration, tail_average
from fl_server.strategy.server_optimizer import Moments, server_step

_MEMORY = 0.5
_ACTIVITY_FLOOR = 0.05
_LARGEST_SCALE_CHANGE = 2.0
_SCALE_RANGE = (1e-12, 1e12)


@dataclass(frozen=True)
class Aggregate:
    """What a round's groups come to, at the coordinates that were sent."""

    update: Floats
    typical_norm: float
    statistics: Floats | None = None
    steps: float = 1.0
    """The effective count of steps, by which a normalised update is scaled back up."""
    disagreement: float = adaptive_density.UNKNOWN_DISAGREEMENT
    control: Floats | None = None
    """The change in SCAFFOLD's control variate."""
    typical_control_norm: float = 0.0
    next_reference: float = 0.0
    """The screen's."""


@dataclass(frozen=True, eq=False)
class GlobalModel:
    layout: Layout
    weights: Floats
    version: int
    """The number of rounds committed."""
    activity: Floats
    """For each parameter, a running mean of its step's size for each round that it had waited."""
    sent_at: Integers
    """For each parameter, the version in which it last changed. Both are empty unless the job compresses."""
    scale: float
    """The RMS of the median accepted group's mean, with a bounded change each round."""
    reference_norm: float
    """What the screen holds the next round's groups to, where they are dealt afresh."""
    disagreement: float = adaptive_density.UNKNOWN_DISAGREEMENT
    control_scale: float = 0.0
    control: Floats | None = None
    """SCAFFOLD's c. It has a place for each value that can move, so that it travels as the weights do."""
    moments: Moments = field(default_factory=dict)
    recent_steps: tuple[Step, ...] = ()
    """Of a low-rank job, while they take less room than the values that they change. A restart loses them."""
    _wanted_counts: dict[tuple[int, ...], int] = field(default_factory=dict, init=False)

    @classmethod
    def initial(cls, layout: Layout, weights: Floats) -> "GlobalModel":
        return cls(layout, weights, 0, np.zeros(0, np.float32), np.zeros(0, np.int32), 0.0, 0.0)

    @functools.cached_property
    def hash(self) -> bytes:
        return model_hash(self.weights, self.control)

    def changed_since(self, version: int) -> Flags | None:
        """Among the values that can move. None where all of those take no more room than the changes."""
        changed = np.full(self.layout.moving, self.version > version)
        changed[: len(self.sent_at)] = self.sent_at > version
        return changed if np.count_nonzero(changed) < len(changed) * 31 / 32 else None

    def steps_since(self, version: int) -> tuple[Step, ...]:
        """Empty unless all of them are at hand."""
        missed = self.version - version
        return self.recent_steps[-missed:] if 0 < missed <= len(self.recent_steps) else ()

    def next_codec(self, job: Job, bytes_per_second: float | None = None, turns: int = 0) -> Codec:
        parameters = self.layout.parameters
        if factoring := factoring_of(job, self.layout.shapes):
            kept = self.moments.get(power_iteration.BASES)
            bases = power_iteration.first_bases(factoring, job.seed) if kept is None else kept.astype(np.int8)
            grid = self._next_grid(job, factoring.count)
            return LowRankCodec(
                np.ones(parameters, np.bool_), *grid, factoring=factoring, bases=bases, version=self.version
            )
        count = parameters if own_coordinates(job) else self.next_count(job, bytes_per_second, turns)
        return Codec(self._largest_backlog(count), *self._next_grid(job, count))

    def _next_grid(self, job: Job, count: int) -> tuple[int, float, int, float]:
        """A codec's bits, step, statistics and control step."""
        bits, statistics = self._next_bits(job), self.layout.statistics
        if (charged_step := mechanism_of(job).grid_step(count)) is not None:
            return job.bits, charged_step, 0, 0.0
        if self.version == 0:
            step = codec.OPENING_RANGE / codec.levels(bits)
            return bits, step, statistics, step * algorithm_of(job).sends_control
        control_step = codec.grid_step(self.control_scale, bits) * algorithm_of(job).sends_control
        return bits, codec.grid_step(self.scale, bits), statistics, control_step

    def next_count(self, job: Job, bytes_per_second: float | None, turns: int) -> int:
        """How many coordinates to send, for clients with links of that speed and so many turns in the job."""
        parameters = self.layout.parameters
        if self.version == 0 or not job.adapts_density:
            return job.sparse_counts(parameters)[0] if self.version else parameters
        if (counts := tuple(job.sparse_counts(parameters))) not in self._wanted_counts:
            self._wanted_counts[counts] = adaptive_density.wanted_count(self.activity, self.disagreement, counts)
        wanted = max(self._wanted_counts[counts], adaptive_density.least_count(counts, parameters, turns or job.rounds))
        return adaptive_density.affordable_count(job, parameters, wanted, self._next_bits(job), bytes_per_second)

    def stepped(self, used: Codec, aggregate: Aggregate, job: Job) -> "GlobalModel":
        """Eq. 6: the next model is this one plus the combined update, as the server's optimiser shapes it."""
        version, parameters, weights = self.version + 1, self.layout.parameters, self.weights.copy()
        update = aggregate.update if aggregate.steps == 1 else aggregate.update * aggregate.steps
        step, moments = server_step(used.expanded(update), used, self.moments, job.aggregation)
        activity, sent_at, reference = self.activity, self.sent_at, aggregate.next_reference
        recent_steps: tuple[Step, ...] = ()
        if isinstance(used, LowRankCodec) and np.isfinite(step).all():
            applied, kept = power_iteration.advance(weights[:parameters], step, used, self.moments)
            moments = {**moments, **kept}
            recent_steps = low_rank_steps.worth_keeping((*self.recent_steps, applied), self.layout.moving)
            # Random bases catch little of an update, so round 1's norms say nothing of round 2's.
            reference *= self.version > 0
        else:
            weights[used.where] += step
        if job.compression and not job.compression.rank:
            activity, sent_at = self._history_after(used, aggregate)
        if aggregate.statistics is not None:
            shared = slice(parameters, self.layout.moving)
            weights[shared] = batch_statistics.changed(weights[shared], aggregate.statistics)
        if (mean := tail_average.running_mean(weights[:parameters], version, self.moments, job)) is not None:
            moments = {**moments, tail_average.MEAN: mean}
            if version == job.rounds:
                weights[:parameters] = mean
                sent_at = np.full_like(sent_at, version)
                recent_steps = ()
        disagreement = aggregate.disagreement
        if self.version:
            disagreement = _MEMORY * self.disagreement + (1 - _MEMORY) * disagreement
        scale = self._next_scale(self.scale, aggregate.typical_norm / math.sqrt(used.count), used.step)
        model = GlobalModel(
            self.layout,
            weights,
            version,
            activity,
            sent_at,
            scale,
            reference,
            disagreement,
            moments=moments,
            recent_steps=recent_steps,
        )
        if aggregate.control is None:
            return model
        control = np.zeros(self.layout.moving, np.float32) if self.control is None else self.control.copy()
        control[used.where] += aggregate.control
        seen = aggregate.typical_control_norm / math.sqrt(used.count)
        control_scale = self._next_scale(self.control_scale, seen, used.control_step)
        return dataclasses.replace(model, control=control, control_scale=control_scale)

    def replaced(self, weights: Floats) -> "GlobalModel":
        """The next version, in which any value that can move may have changed."""
        version = self.version + 1
        sent_at = np.full_like(self.sent_at, version)
        return dataclasses.replace(self, weights=weights, version=version, sent_at=sent_at, recent_steps=())

    def _history_after(self, used: Codec, aggregate: Aggregate) -> tuple[Floats, Integers]:
        where, count = used.where, self.layout.parameters
        activity = self.activity.copy() if self.version else np.zeros(count, np.float32)
        sent_at = self.sent_at.copy() if self.version else np.zeros(count, np.int32)
        rate = np.abs(aggregate.update) / (self.version + 1 - sent_at[where]).astype(np.float32)
        activity[where] = _MEMORY * activity[where] + (1 - _MEMORY) * rate if self.version else rate
        sent_at[where] = self.version + 1
        return activity, sent_at

    def _next_scale(self, last: float, seen: float, last_step: float) -> float:
        if self.version:
            seen = min(max(seen, last / _LARGEST_SCALE_CHANGE), last * _LARGEST_SCALE_CHANGE)
        # A scale of 0 could never grow again; the step that was just used is the least it can have resolved.
        return float(np.clip(seen or last_step, *_SCALE_RANGE))

    def _next_bits(self, job: Job) -> int:
        if self.version == 0:
            return algorithm_of(job).opening_bits
        # BatchNorm's statistics need the finer grid.
        adapts = adapts_bits(job) and not self.layout.statistics
        return adaptive_density.wanted_bits(job, self.disagreement) if adapts else job.bits

    def _largest_backlog(self, count: int) -> Flags:
        """The coordinates in which the clients' residuals are expected to have piled up most."""
        if count == self.layout.parameters:
            return np.ones(count, np.bool_)
        floor = max(_ACTIVITY_FLOOR * float(self.activity.mean()), 1e-30)
        return codec.largest((self.activity + floor) * (self.version + 1 - self.sent_at).astype(np.float32), count)
