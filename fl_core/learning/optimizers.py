"""The local optimisers. Each round makes a new one, so none carries anything from round to round.

Under DP-SGD an optimiser is given only gradients that have been clipped and noised, so any of them is safe there.
"""

import functools
from collections.abc import Callable

import torch

from fl_core.base.errors import refuse_unknown
from fl_core.job.sections.training import Training

Factory = Callable[..., torch.optim.Optimizer]
"""It is called with the parameters, and with the round's learning rate as `lr`."""


def optimizer_of(training: Training) -> Factory:
    match training.optimizer:
        case "sgd":
            return functools.partial(torch.optim.SGD, momentum=training.momentum, weight_decay=training.weight_decay)
        case "adamw":
            return functools.partial(torch.optim.AdamW, weight_decay=training.weight_decay)
        case _:
            refuse_unknown("training.optimizer", training.optimizer)
