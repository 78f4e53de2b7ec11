"""Guards training on single-step attacks against *catastrophic overfitting* (Wong, Rice and Kolter, arXiv 2001.03994).

A model can learn to mislead one step, and be no more robust for it. So a round's first batch, and every 46th, is a
test, which gets both attacks. If the model does far worse under PGD, the batches up to the next test go over to PGD.

Whether it fails depends on the records, so that must not show in the time. So of three batches of one size, the last
then gets PGD's three steps, and the others only the noise. The test ties each record's attack to other records, so
DP-SGD does without it.
"""

import dataclasses
import itertools
from collections import defaultdict

import torch
from torch import Tensor, nn

from fl_core.learning.attacks import evasion
from fl_core.learning.attacks.evasion import Attack, Uniform

_PGD_STEPS = 3
# In accuracy. In healthy training one step is about as strong as PGD, since it may go beyond the radius.
_LARGEST_GAP = 0.15
_BATCHES_A_TEST = 1 + 15 * _PGD_STEPS


class OverfittingGuard:
    """For one round."""

    def __init__(self, attack: Attack) -> None:
        self._attack = attack
        step_size = evasion.AUTO_REACH * attack.radius / _PGD_STEPS
        self._pgd = dataclasses.replace(attack, steps=_PGD_STEPS, step_size=step_size, noise=None)
        self._batches = 0
        self._is_misled = False
        self._spared: defaultdict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        """By size, the batches whose pass has been saved."""

    def craft(self, model: nn.Module, inputs: Tensor, targets: Tensor, uniform: Uniform) -> Tensor:
        place = self._batches % _BATCHES_A_TEST
        self._batches += 1
        if place == 0:
            return self._tested(model, inputs, targets, uniform)
        if not self._is_misled:
            return evasion.crafted_by(self._attack, model, inputs, targets, uniform)
        spared = self._spared[len(inputs)]
        if len(spared) < _PGD_STEPS - 1:
            spared.append((inputs, targets))
            return evasion.noised(inputs, self._attack, uniform)
        spared.clear()
        return evasion.pgd(model, inputs, targets, self._pgd, uniform)

    def finish(self, model: nn.Module) -> None:
        """Makes the passes that were saved and not spent. The round has then made one for each batch, of its size."""
        for inputs, targets in itertools.chain(*self._spared.values()):
            evasion.loss_gradient(model, inputs, targets, self._attack.goal)

    def _tested(self, model: nn.Module, inputs: Tensor, targets: Tensor, uniform: Uniform) -> Tensor:
        goal = self._attack.goal
        by_one_step = evasion.crafted_by(self._attack, model, inputs, targets, uniform)
        by_pgd = evasion.pgd(model, inputs, targets, self._pgd, uniform)
        with torch.no_grad():
            single, several = (goal.successes(model(own), targets).float().mean() for own in (by_one_step, by_pgd))
        self._is_misled = bool(single - several > _LARGEST_GAP)
        return by_pgd
