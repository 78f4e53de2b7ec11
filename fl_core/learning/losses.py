"""Each record's loss."""

from collections.abc import Callable

from torch import Tensor, nn

Objective = Callable[[nn.Module, Tensor, Tensor], Tensor]
"""From a model, inputs and targets to a loss for each record, which may depend on that record alone."""


def task_losses(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    """Only a regression has a single output."""
    outputs = model(inputs)
    if outputs.shape[1] == 1:
        return (outputs[:, 0].float() - targets) ** 2
    return nn.functional.cross_entropy(outputs, targets, reduction="none")
