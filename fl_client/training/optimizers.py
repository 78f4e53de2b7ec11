"""The local optimisers. Each round makes a new one, so none carries anything from round to round.

Under DP-SGD an optimiser is given only gradients that have been clipped and noised, so any of them is safe there.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fl_core.base.errors import refuse_unknown
from fl_core.job.sections.training import Training


def optimizer_of(training: Training, parameters: Sequence[Tensor], rate: float) -> torch.optim.Optimizer:
    match training.optimizer:
        case "sgd":
            return torch.optim.SGD(parameters, lr=rate, momentum=training.momentum, weight_decay=training.weight_decay)
        case _:
            refuse_unknown("training.optimizer", training.optimizer)
