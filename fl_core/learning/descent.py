"""The direction in which a model's loss falls on the coordinator's own data, by which the groups' means are judged."""

import numpy as np
import torch
from torch import nn

from fl_core.base.arrays import Floats
from fl_core.data.streamed import in_memory
from fl_core.learning.devices import suitable_threads
from fl_core.learning.evaluation import HeldOut
from fl_core.learning.models import flat
from fl_core.learning.models.text import tokenised

_RECORDS = 256
_MICRO_BATCH = 32


def descent_of(model: nn.Module, weights: Floats, test: HeldOut) -> Floats | None:
    """A value for each parameter that is trained. None if the loss is not finite. It overwrites the model's weights."""
    flat.load_weights(model, weights)
    model.eval().zero_grad()
    data = tokenised(test.sample(_RECORDS).data, model)
    targets = test.task.targets(data).values
    with suitable_threads(len(weights)), torch.enable_grad():
        for rows in np.array_split(np.arange(len(data)), -(-len(data) // _MICRO_BATCH)):
            inputs = torch.from_numpy(data.pixels(rows)).reshape(-1, *test.input_shape)
            test.task.losses(model(inputs), torch.from_numpy(in_memory(targets[rows]))).sum().backward()
    trained = (parameter for parameter in model.parameters() if parameter.requires_grad)
    gradient = torch.cat([(torch.zeros_like(own) if own.grad is None else own.grad).flatten() for own in trained])
    return -gradient.float().numpy() if gradient.isfinite().all() else None
