"""The geometry of an attack's ball, for each norm. Every tensor here has one row for each record."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fl_core.base.errors import refuse_unknown
from fl_core.job.sections.attacks import Norm

# Steepest ascent in ℓ1 moves one pixel at a time, which a few steps cannot afford. It moves this share.
_L1_SHARE = 0.02
_TINY = 1e-30


@dataclass(frozen=True)
class Geometry:
    direction: Callable[[Tensor], Tensor]
    """A step of length 1 that raises the loss, from its gradient."""
    project: Callable[[Tensor, float], Tensor]
    """The nearest offsets within a radius."""


def _unit(rows: Tensor, order: int) -> Tensor:
    """Scaled twice: a confident model's gradient is so small that its square underflows."""
    rows = rows / rows.abs().amax(dim=1, keepdim=True).clamp(min=_TINY)
    return rows / rows.norm(order, dim=1, keepdim=True).clamp(min=_TINY)


def unit_l1(rows: Tensor) -> Tensor:
    return _unit(rows, 1)


def _sparse_direction(gradient: Tensor) -> Tensor:
    largest = gradient.abs().topk(max(1, round(_L1_SHARE * gradient.shape[1])), dim=1).indices
    return unit_l1(torch.zeros_like(gradient).scatter(1, largest, gradient.gather(1, largest).sign()))


def _project_l2(offsets: Tensor, radius: float) -> Tensor:
    return offsets * (radius / offsets.norm(dim=1, keepdim=True).clamp(min=_TINY)).clamp(max=1)


def _project_l1(offsets: Tensor, radius: float) -> Tensor:
    """Shrinks every magnitude by the least amount that brings their sum within the radius."""
    sums = offsets.abs().sort(dim=1, descending=True).values.double().cumsum(dim=1)
    counts = torch.arange(1, offsets.shape[1] + 1, device=offsets.device)
    shrink = ((sums - radius) / counts).amax(dim=1, keepdim=True).clamp(min=0)
    return offsets.sign() * (offsets.abs() - shrink).clamp(min=0).to(offsets.dtype)


def geometry_of(norm: Norm) -> Geometry:
    match norm:
        case "linf":
            return Geometry(torch.sign, lambda offsets, radius: offsets.clamp(-radius, radius))
        case "l2":
            return Geometry(lambda gradient: _unit(gradient, 2), _project_l2)
        case "l1":
            return Geometry(_sparse_direction, _project_l1)
        case _:
            refuse_unknown("norm", norm)
