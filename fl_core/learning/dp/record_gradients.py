"""Each record's own gradient, from one backward pass and Opacus's formula for each kind of layer.

A linear layer's gradient for one record is the outer product of its input and its output's
gradient. It is kept as those two factors: writing it out is most of what DP-SGD usually costs.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from opacus import GradSampleModule
from opacus.grad_sample.functorch import ft_compute_per_sample_gradient
from torch import Tensor, nn

from fl_core.learning.tasks.task import Objective


@dataclass(frozen=True)
class RecordGradients:
    """One parameter's gradients. Record `i`'s is `rows[i]`, or its outer product with `factor[i]`."""

    rows: Tensor
    factor: Tensor | None = None

    def norms(self) -> Tensor:
        return _row_norms(self.rows) if self.factor is None else _row_norms(self.rows) * _row_norms(self.factor)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        """In double precision, where the tiny weight of a huge gradient stays exact. A weight of 0 hides a NaN."""
        rows = self.rows.nan_to_num().double()
        if self.factor is None:
            return weights @ rows
        return ((rows * weights[:, None]).T @ self.factor.nan_to_num().double()).flatten()


def record_gradients(
    model: nn.Module, inputs: Tensor, targets: Tensor, objective: Objective
) -> dict[Tensor, RecordGradients]:
    """Hooks exist only inside this call, so an attack's passes never meet them."""
    calls: list[tuple[nn.Module, list[Tensor], Tensor]] = []

    def keep(layer: nn.Module, arguments: Any, output: Tensor) -> Tensor:
        calls.append((layer, [argument.detach() for argument in arguments], output))
        # An in-place activation then changes the copy, and not the output whose gradient we need.
        return output.clone()

    handles = [layer.register_forward_hook(keep) for layer in dict.fromkeys(_trainable_layers(model))]
    try:
        loss = objective(model, inputs, targets).sum()
    finally:
        for handle in handles:
            handle.remove()
    backprops = torch.autograd.grad(loss, [output for _, _, output in calls])

    uses = Counter(parameter for layer, _, _ in calls for parameter in layer.parameters())
    found: dict[Tensor, RecordGradients] = {}
    for (layer, activations, _), backprop in zip(calls, backprops, strict=True):
        if type(layer) is nn.Linear and backprop.dim() == 2 and all(uses[own] == 1 for own in layer.parameters()):
            found[layer.weight] = RecordGradients(backprop, activations[0])
            found |= {} if layer.bias is None else {layer.bias: RecordGradients(backprop)}
            continue
        sampler = GradSampleModule.GRAD_SAMPLERS.get(type(layer), ft_compute_per_sample_gradient)
        for parameter, samples in sampler(layer, activations, backprop).items():
            rows = samples.detach().reshape(len(inputs), parameter.numel())
            found[parameter] = RecordGradients(found[parameter].rows + rows if parameter in found else rows)
    return {parameter: gradients for parameter, gradients in found.items() if parameter.requires_grad}


def _trainable_layers(module: nn.Module) -> Iterator[nn.Module]:
    """A layer that Opacus has no formula for is differentiated whole, with the layers inside it."""
    if any(parameter.requires_grad for parameter in module.parameters(recurse=False)):
        yield module
    else:
        for child in module.children():
            yield from _trainable_layers(child)


def _row_norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)
