"""Calls an installed task's function on one record at a time, so that no record can affect another's value.

That covers errors too. One that reached the round would blank every record, and a coordinator could choose weights
under which a single record raises it.
"""

from __future__ import annotations

import functools
import logging
import math
from typing import TYPE_CHECKING, Any

from fl_core.base.errors import printable
from fl_core.learning.tasks.goals import Losses
from fl_core.learning.tasks.outputs import named, rows_of

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)


def one_at_a_time(function: Losses, outputs: Any, targets: Tensor) -> Tensor:
    """A record on which it fails, forwards or backwards, gets NaN and no gradient."""
    import torch

    rows = (slice(row, row + 1) for row in range(len(targets)))
    return torch.cat([_alone(function, rows_of(outputs, own), targets[own]) for own in rows])


def _alone(function: Losses, outputs: Any, target: Tensor) -> Tensor:
    import torch

    from fl_core.learning.devices import is_out_of_memory

    moving = [own for own in named(outputs).values() if own.requires_grad]
    try:
        value = function(outputs, target).float().reshape(1)
        slopes = torch.autograd.grad(value, moving, materialize_grads=True) if moving else ()
    except Exception as error:  # a site's own code can fail in any way
        if is_out_of_memory(error):
            raise
        _warn_once(printable(repr(error), 200))
        value = torch.full((1,), math.nan, device=target.device)
        slopes = tuple(map(torch.zeros_like, moving))
    # The same value and gradient, through which no later backward pass enters the task's code again.
    return value.detach() + sum(((own - own.detach()) * slope).sum() for own, slope in zip(moving, slopes, strict=True))


@functools.lru_cache(maxsize=16)
def _warn_once(error: str) -> None:
    log.warning("The task fails on some records, which add nothing: %s", error)
