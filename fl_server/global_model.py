"""The model that a job has committed, and the history from which the next codec is set.

The history comes from the robust aggregate and the median group, never from a sum that one
attacker controls. The coordinator knows both already, so it costs no privacy.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from fl_core import batch_statistics, codec
from fl_core.arrays import Flags, Floats, Integers
from fl_core.codec import Codec
from fl_core.job import Job
from fl_core.privacy.client_level import private_step
from fl_core.weights import Layout, model_hash

_ACTIVITY_MEMORY = 0.5
_ACTIVITY_FLOOR = 0.05
_LARGEST_SCALE_CHANGE = 2.0
_SCALE_RANGE = (1e-12, 1e12)


@dataclass(frozen=True, eq=False)
class GlobalModel:
    layout: Layout
    weights: Floats
    version: int
    """The number of rounds committed."""
    activity: Floats
    """For each parameter, a running mean of its step's size for each round that it had waited."""
    sent_at: Integers
    """For each parameter, the version in which it last changed."""
    scale: float
    """The RMS of the median accepted group's mean, with a bounded change each round."""
    typical_norm: float
    """The norm of that group's mean."""

    @classmethod
    def initial(cls, layout: Layout, weights: Floats) -> "GlobalModel":
        count = layout.parameters
        return cls(layout, weights, 0, np.zeros(count, np.float32), np.zeros(count, np.int32), 0.0, 0.0)

    @functools.cached_property
    def hash(self) -> bytes:
        return model_hash(self.weights)

    def changed_since(self, version: int) -> Flags | None:
        """Among the values that can move. None where all of those take no more room than the changes."""
        changed = np.full(self.layout.moving, self.version > version)
        changed[: self.layout.parameters] = self.sent_at > version
        return changed if np.count_nonzero(changed) < len(changed) * 31 / 32 else None

    def next_codec(self, job: Job) -> Codec:
        count = job.sparse_count(self.layout.parameters) if self.version else self.layout.parameters
        chosen = self._largest_backlog(count)
        if job.privacy and job.privacy.unit == "client":
            return Codec(chosen, job.bits, private_step(job.privacy.clip, count, job.bits))
        if self.version == 0:
            bits = max(job.bits, codec.OPENING_BITS)
            return Codec(chosen, bits, codec.OPENING_RANGE / codec.levels(bits), self.layout.statistics)
        return Codec(chosen, job.bits, codec.grid_step(self.scale, job.bits), self.layout.statistics)

    def stepped(
        self, used: Codec, update: Floats, typical_norm: float, statistics: Floats | None = None
    ) -> "GlobalModel":
        """Eq. 6: the next model is this one plus the combined update."""
        chosen, version = used.chosen, self.version + 1
        weights, activity, sent_at = self.weights.copy(), self.activity.copy(), self.sent_at.copy()
        weights[: self.layout.parameters][chosen] += update
        if statistics is not None:
            shared = slice(self.layout.parameters, self.layout.moving)
            weights[shared] = batch_statistics.changed(weights[shared], statistics)
        rate = np.abs(update) / (version - sent_at[chosen])
        scale = typical_norm / math.sqrt(used.count)
        if self.version:
            rate = _ACTIVITY_MEMORY * activity[chosen] + (1 - _ACTIVITY_MEMORY) * rate
            scale = min(max(scale, self.scale / _LARGEST_SCALE_CHANGE), self.scale * _LARGEST_SCALE_CHANGE)
        activity[chosen], sent_at[chosen] = rate, version
        # A scale of 0 could never grow again; the step that was just used is the least it can have resolved.
        scale = float(np.clip(scale or used.step, *_SCALE_RANGE))
        return GlobalModel(self.layout, weights, version, activity, sent_at, scale, typical_norm)

    def _largest_backlog(self, count: int) -> Flags:
        """The coordinates in which the clients' residuals are expected to have piled up most."""
        if count == self.layout.parameters:
            return np.ones(count, np.bool_)
        floor = max(_ACTIVITY_FLOOR * float(self.activity.mean()), 1e-30)
        backlog = (self.activity + floor) * (self.version + 1 - self.sent_at)
        cut = np.partition(backlog, -count)[-count]
        chosen = backlog > cut
        # Ties go to the lowest index: the order that a partition leaves them in varies with the CPU.
        chosen[np.flatnonzero(backlog == cut)[: count - np.count_nonzero(chosen)]] = True
        return chosen
