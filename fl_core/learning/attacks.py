"""Evasion attacks, in [0, 1] pixel space."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fl_core.arrays import Floats
from fl_core.job import Adversarial


@dataclass(frozen=True)
class Attack:
    radius: float
    steps: int
    step_size: float
    random_start: bool = True


def training_attack(adversarial: Adversarial, radius: float) -> Attack:
    """`auto` lets the steps reach the radius. A literal step size starts at the input, as Paper A's does."""
    if adversarial.step_size == "auto":
        return Attack(radius, adversarial.steps, 1.5 * radius / adversarial.steps)
    return Attack(radius, adversarial.steps, adversarial.step_size, random_start=False)


def evaluation_attack(radius: float, steps: int) -> Attack:
    """Long enough steps to cross the whole ball from any start."""
    return Attack(radius, steps, 2.5 * radius / steps)


def pgd(model: nn.Module, inputs: Tensor, targets: Tensor, attack: Attack, uniform: Callable[[int], Floats]) -> Tensor:
    """Paper A, Eq. 4, kept inside the pixel range. Each record's result depends on that record alone."""
    low, high = (inputs - attack.radius).clamp(min=0), (inputs + attack.radius).clamp(max=1)
    crafted = inputs
    if attack.random_start:
        offsets = torch.from_numpy(2 * uniform(inputs.numel()) - 1).to(inputs).view(inputs.shape)
        crafted = (inputs + attack.radius * offsets).clamp(low, high)
    for _ in range(attack.steps):
        crafted = crafted.detach().requires_grad_()
        loss = nn.functional.cross_entropy(model(crafted), targets, reduction="sum")
        (gradient,) = torch.autograd.grad(loss, crafted)
        crafted = (crafted.detach() + attack.step_size * gradient.nan_to_num().sign()).clamp(low, high)
    return crafted
