"""Evasion attacks by gradient, in [0, 1] pixel space. Each record's result depends on that record alone."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.job.sections.attacks import Adversarial, Norm
from fl_core.learning.attacks.norms import geometry_of, unit_l1
from fl_core.learning.cudnn import differentiable_in_eval
from fl_core.learning.kernels import for_input_gradients
from fl_core.learning.tasks.goals import AttackGoal

Uniform = Callable[[int], Floats]

# How far all of a training attack's steps reach, in radii, with `step_size: auto`.
AUTO_REACH = 1.5


@dataclass(frozen=True)
class Attack:
    goal: AttackGoal
    radius: float
    steps: int
    step_size: float
    random_start: bool = True
    norm: Norm = "linf"
    momentum: float = 0.0
    idle_steps: int = 0
    """Further steps that are worked out and thrown away, so that the time does not show `steps`."""
    noise: float | None = None
    """For N-FGSM, the reach of the random start, in radii. The result is then not held to the radius."""


def training_attack(
    goal: AttackGoal, adversarial: Adversarial, radius: float, steps: int, reach: float = AUTO_REACH
) -> Attack:
    if adversarial.method == "n_fgsm":
        return Attack(goal, radius, 1, radius, noise=adversarial.noise)
    attack = functools.partial(Attack, goal, radius, steps, norm=adversarial.norm, momentum=adversarial.momentum)
    if isinstance(adversarial.step_size, str):
        return attack(reach * radius / steps)
    # A literal step size starts at the input, as Paper A's does, and may never reach the radius.
    return attack(adversarial.step_size, random_start=False)


def evaluation_attack(goal: AttackGoal, radius: float, steps: int, norm: Norm = "linf") -> Attack:
    """Long enough steps to cross the whole ball from any start."""
    return Attack(goal, radius, steps, 2.5 * radius / steps, norm=norm)


def fgsm(goal: AttackGoal, radius: float, norm: Norm = "linf") -> Attack:
    return Attack(goal, radius, 1, radius, random_start=False, norm=norm)


def crafted_by(attack: Attack, model: nn.Module, inputs: Tensor, targets: Tensor, uniform: Uniform) -> Tensor:
    if attack.noise is None:
        return pgd(model, inputs, targets, attack, uniform)
    return signed_step(model, noised(inputs, attack, uniform), targets, attack)


def noised(inputs: Tensor, attack: Attack, uniform: Uniform) -> Tensor:
    """Where N-FGSM starts (de Jorge et al., arXiv 2202.01181). The strong noise keeps one step from being fooled."""
    offsets = torch.from_numpy(uniform(inputs.numel())).to(inputs).view(inputs.shape).mul_(2).sub_(1)
    return inputs.add(offsets, alpha=(attack.noise or 0) * attack.radius).clamp_(0, 1)


def signed_step(model: nn.Module, start: Tensor, targets: Tensor, attack: Attack) -> Tensor:
    return start.add(loss_gradient(model, start, targets, attack.goal).sign_(), alpha=attack.step_size).clamp_(0, 1)


def pgd(model: nn.Module, inputs: Tensor, targets: Tensor, attack: Attack, uniform: Uniform) -> Tensor:
    """Paper A, Eq. 4. Clamping to the pixel range only shortens an offset, so it stays in the ball."""
    geometry = geometry_of(attack.norm)
    origin = inputs.flatten(1)

    def moved(offsets: Tensor) -> Tensor:
        return (origin + geometry.project(offsets, attack.radius)).clamp(0, 1)

    crafted = origin
    velocity = torch.zeros_like(origin)
    if attack.random_start:
        crafted = moved(attack.radius * torch.from_numpy(2 * uniform(origin.numel()) - 1).to(origin).view(origin.shape))
    result = crafted
    for step in range(attack.steps + attack.idle_steps):
        gradient = loss_gradient(model, crafted.view(inputs.shape), targets, attack.goal).flatten(1)
        if attack.momentum:
            gradient = velocity = attack.momentum * velocity + unit_l1(gradient)
        if attack.norm != "linf":
            # These norms share one budget among the pixels. None goes to one that cannot move.
            gradient = gradient.masked_fill(crafted == (gradient > 0), 0)
        crafted = moved(crafted - origin + attack.step_size * geometry.direction(gradient))
        if step < attack.steps:
            result = crafted
    return result.view(inputs.shape)


def loss_gradient(model: nn.Module, inputs: Tensor, targets: Tensor, goal: AttackGoal) -> Tensor:
    inputs = inputs.detach().requires_grad_()
    with for_input_gradients(model), differentiable_in_eval(model):
        loss = goal.losses(model(inputs), targets).sum()
    gradient = torch.autograd.grad(loss, inputs, allow_unused=True)[0] if loss.requires_grad else None
    if gradient is None:
        raise InputError(
            "An attack needs the gradient of the model's input, and none reaches it. "
            "In the model, freeze layers with requires_grad_(False) in place of no_grad() or detach()."
        )
    return gradient.nan_to_num(0, 0, 0)
