"""Signs that a robust accuracy is too high, because the attack failed and not because the model held.

Both checks are from Athalye, Carlini and Wagner (arXiv 1802.00420). Passing them proves nothing.
"""

import dataclasses

import numpy as np
from torch import Tensor, nn

from fl_core.base.arrays import Flags
from fl_core.job.schema import Job
from fl_core.learning.attacks import evasion
from fl_core.learning.attacks.evasion import Attack
from fl_core.learning.attacks.random_search import random_search
from fl_core.learning.evaluation import HeldOut, by_gradient, logits_of

_MOST_RECORDS = 100
_WORRYING_SHARE = 0.05


def doubts_about(model: nn.Module, sample: HeldOut, attack: Attack, withstood: Flags) -> list[str]:
    """`withstood` marks the records of the sample that an attack within that ball left right."""
    rows = np.flatnonzero(withstood)[:_MOST_RECORDS]
    if len(rows) == 0:
        return []
    survivors = dataclasses.replace(sample, data=sample.data.take(rows), labels=sample.labels[rows])
    has_gradient = []

    def search(inputs: Tensor, targets: Tensor) -> Tensor:
        gradients = evasion.loss_gradient(model, inputs, targets, attack.goal)
        has_gradient.extend(gradients.flatten(1).any(dim=1).tolist())
        return random_search(model, inputs, targets, attack)

    turned = 1 - attack.goal.is_right(logits_of(model, survivors, search), survivors.labels).mean()
    without_gradient = 1 - np.mean(has_gradient)
    signs = []
    if without_gradient > _WORRYING_SHARE:
        signs.append(f"the model's gradient vanishes on {without_gradient:.0%}")
    if turned > _WORRYING_SHARE:
        signs.append(f"a random search that uses no gradient turns {turned:.0%}")
    return [
        f"The robust accuracy is too high to trust: {sign} of the records that withstood the attack." for sign in signs
    ]


def doubts_of_job(model: nn.Module, test: HeldOut, job: Job) -> list[str]:
    """About the robust accuracy that `metrics_of` gives. It looks at the first few hundred records of that sample."""
    if (wanted := job.evaluation.attack) is None:
        return []
    goal = test.task.attack_goal()
    sample = test.sample(min(wanted.samples, 2 * _MOST_RECORDS))
    attack = evasion.evaluation_attack(goal, wanted.radius, wanted.steps, wanted.norm)
    withstood = goal.is_right(logits_of(model, sample, by_gradient(model, attack)), sample.labels)
    return doubts_about(model, sample, attack, withstood)
