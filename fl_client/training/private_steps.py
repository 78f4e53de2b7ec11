"""The steps of DP-SGD in one round: exactly the sample rate and the steps that were charged, in full precision.

The samples are random, so the work is padded to a fixed amount, as `fl_core.privacy.fixed_work` explains.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from fl_client.training.units import EMPTY, Units
from fl_core.base.arrays import Integers
from fl_core.base.randomness import SecureRandom
from fl_core.learning.attacks.evasion import Uniform
from fl_core.learning.models.batch_norm import enter_training
from fl_core.learning.models.buffers import Snapshot
from fl_core.privacy.gaussian import DpSgd

if TYPE_CHECKING:
    from fl_core.learning.dp.private_gradient import PrivateGradient

_NOBODY = np.zeros(0, np.int64)


@dataclass(frozen=True)
class PrivateSteps:
    model: nn.Module
    gradient: PrivateGradient
    dp_sgd: DpSgd
    units: Units
    rng: SecureRandom
    load: Callable[[Integers, Uniform], tuple[Tensor, Tensor, Tensor]]
    """From rows to their augmented inputs, their targets and their weights."""
    craft: Callable[[Tensor, Tensor, Uniform], Tensor]
    attacked_share: float
    pads: bool
    buffers: Snapshot
    """Put back before each pass. The trials cannot find a buffer that only some records change."""

    def sums(self, stopped: Callable[[], bool]) -> Iterator[None]:
        """Leaves each step's sum in `gradient`.

        It looks at `stopped` after each micro-batch. If it looked only between steps, a coordinator could cancel the
        round and time how long the sample took.
        """
        count = len(self.units)
        size = self.gradient.units_at_once
        gradients_owed, attacks_owed = self.dp_sgd.micro_batches(count, size, self.attacked_share)
        # How much is drawn from this depends on the sample, so it is a stream of its own.
        uniform = self.rng.fork().uniform
        for steps_left in reversed(range(self.dp_sgd.event.steps)):
            sampled = self.dp_sgd.sample(count, self.rng)
            # A coin for each unit. A share of the batch would make one unit's fate depend on the others.
            is_attacked = uniform(len(sampled)) < self.attacked_share
            in_order = np.concatenate([sampled[is_attacked], sampled[~is_attacked]])
            for start in range(0, len(in_order), size):
                attacked = int(is_attacked.sum()) - start
                self._add(in_order[start : start + size], attacked, uniform)
                gradients_owed -= 1
                attacks_owed -= attacked > 0
                if stopped():
                    return
            padding = self._padding(gradients_owed, attacks_owed, uniform)
            if self.pads and not steps_left and any(stopped() for _ in padding):
                return
            yield

    def _add(self, units: Integers, attacked: int, uniform: Uniform) -> None:
        """The first `attacked` of the units are attacked."""
        self.gradient.add_units(self._chunks(units, attacked * self.units.slots, uniform))

    def _chunks(self, units: Integers, attacked: int, uniform: Uniform) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """One micro-batch, or several for a unit whose slots do not fit in one. The first `attacked` slots are so."""
        for rows in self._slots(units, uniform):
            inputs, targets, weights = self._filled(rows, uniform)
            if attacked > 0:
                self.buffers.restore()
                inputs[:attacked] = self.craft(inputs, targets, uniform)[:attacked]
            self.buffers.restore()
            enter_training(self.model)
            yield inputs, targets, weights

    def _padding(self, gradients: int, attacks: int, uniform: Uniform) -> Iterator[None]:
        slots = self._slots(_NOBODY, uniform)
        inputs, targets, _ = self._filled(slots[0], uniform)
        for _ in range(attacks):
            for _ in slots:
                self.buffers.restore()
                self.craft(inputs, targets, uniform)
            yield
        for _ in range(gradients):
            self._add(_NOBODY, 0, uniform)
            yield

    def _slots(self, units: Integers, uniform: Uniform) -> Integers:
        """Micro-batches by slots. Where there are too few units, others are looked up in their place, and dropped."""
        size = self.gradient.micro_batch_size
        looked_up = np.zeros(self.gradient.units_at_once, np.int64)
        looked_up[: len(units)] = units
        rows = self.units.slots_of(looked_up, uniform)
        rows[len(units) :] = EMPTY
        return np.pad(rows.ravel(), (0, -rows.size % size), constant_values=EMPTY).reshape(-1, size)

    def _filled(self, rows: Integers, uniform: Uniform) -> tuple[Tensor, Tensor, Tensor]:
        """Each empty slot gets a record that is picked at random, and has no weight.

        Kernels add in an order that depends on a batch's shape. With weights chosen to cancel, a coordinator could turn
        that rounding into one record changing the gradients of all the others.
        """
        fillers = (uniform(len(rows)) * len(self.units.rows)).astype(np.int64)
        inputs, targets, weights = self.load(np.where(rows == EMPTY, fillers, rows), uniform)
        return inputs, targets, weights * torch.from_numpy(rows != EMPTY).to(weights.device)
