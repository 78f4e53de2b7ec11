"""Each record's own gradient, from one backward pass and Opacus's formula for each kind of layer.

A linear layer's gradient for one record is the outer product of its input and its output's
gradient. It is kept as those two factors: writing it out is most of what DP-SGD usually costs.

The formulas do not hold for every model. One for which they fail is trained a record at a time.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from opacus import GradSampleModule
from opacus.grad_sample.functorch import ft_compute_per_sample_gradient
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from fl_core.learning.devices import is_out_of_memory
from fl_core.learning.tasks.task import Objective

_TOLERANCE = 1e-3
_ROUNDING = 1e-6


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

    def add_by_unit(self, totals: Tensor, weights: Tensor) -> None:
        """`totals` is units by values, and `weights` is units by slots.

        It takes only single products and sums, which round alike wherever in the batch a unit stands.
        """
        rows = self.rows.nan_to_num().double().unflatten(0, weights.shape) * weights[..., None]
        factor = None if self.factor is None else self.factor.nan_to_num().double().unflatten(0, weights.shape)
        for slot in range(weights.shape[1]):
            if factor is None:
                totals += rows[:, slot]
            else:
                totals += (rows[:, slot, :, None] * factor[:, slot, None, :]).flatten(1)


def record_gradients(
    model: nn.Module, inputs: Tensor, targets: Tensor, objective: Objective
) -> dict[Tensor, RecordGradients]:
    """Hooks exist only inside this call, so an attack's passes never meet them."""
    calls: list[tuple[nn.Module, list[Tensor], Tensor]] = []

    def keep(layer: nn.Module, arguments: Any, keywords: dict[str, Any], output: Tensor) -> Tensor:
        if len(arguments) != 1 or any(value is not None for value in keywords.values()):
            raise TypeError("Opacus's formulas take a layer's one input, and would drop the others")
        if len(arguments[0]) != len(inputs) or len(output) != len(inputs):
            raise TypeError("Opacus's formulas take a layer's first axis for the records")
        # Opacus unfolds a convolution's input by its strides, and takes those for granted.
        calls.append((layer, [arguments[0].detach().contiguous()], output))
        # An in-place activation then changes the copy, and not the output whose gradient we need.
        return output.clone()

    handles = [layer.register_forward_hook(keep, with_kwargs=True) for layer in dict.fromkeys(_trainable_layers(model))]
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
        # The fused attention has no rule for many records at once.
        with sdpa_kernel(SDPBackend.MATH):
            sampled = sampler(layer, activations, backprop.contiguous())
        if type(layer) is nn.Embedding and layer.padding_idx is not None:
            sampled[layer.weight][:, layer.padding_idx] = 0  # torch never trains that row, and Opacus would
        for parameter, samples in sampled.items():
            rows = samples.detach().reshape(len(inputs), parameter.numel())
            found[parameter] = RecordGradients(found[parameter].rows + rows if parameter in found else rows)
    return {parameter: gradients for parameter, gradients in found.items() if parameter.requires_grad}


def lone_gradient(
    model: nn.Module, inputs: Tensor, targets: Tensor, objective: Objective
) -> dict[Tensor, RecordGradients]:
    """For a batch of one record. It is plain autograd, so it serves every model."""
    (loss,) = objective(model, inputs, targets)
    return {parameter: RecordGradients(gradient[None]) for parameter, gradient in _gradients(model, loss).items()}


def formulas_hold(model: nn.Module, inputs: Tensor, targets: Tensor, objective: Objective) -> bool:
    """Whether `record_gradients` gives the first and the last record what autograd gives for its loss alone.

    It does not where a layer's weights are used outside it, or where one output serves the whole batch.
    """
    expected: dict[int, dict[Tensor, Tensor]] = {}

    def watched(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        # From the same pass, and so with the same dropout.
        losses = objective(model, inputs, targets)
        expected.update({row: _gradients(model, losses[row], retain_graph=True) for row in (0, len(inputs) - 1)})
        return losses

    try:
        found = record_gradients(model, inputs, targets, watched)
    except Exception as error:  # a layer that Opacus cannot follow fails in any way
        if is_out_of_memory(error):
            raise
        return False
    for row, gradients in expected.items():
        only_that_record = torch.eye(len(inputs), dtype=torch.float64, device=inputs.device)[row]
        # Some gradients, such as that of the bias of attention's keys, are nothing but rounding.
        rounding = _ROUNDING * torch.stack([gradient.double().norm() for gradient in gradients.values()]).norm()
        for parameter, wanted in gradients.items():
            if parameter not in found:
                return False
            gap = (found[parameter].weighted_sum(only_that_record) - wanted).norm()
            if not gap < _TOLERANCE * wanted.double().norm() + rounding:
                return False
    return True


def _gradients(model: nn.Module, loss: Tensor, *, retain_graph: bool = False) -> dict[Tensor, Tensor]:
    """Flattened."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(loss, trainable, retain_graph=retain_graph, materialize_grads=True)
    return {parameter: own.to_dense().flatten() for parameter, own in zip(trainable, gradients, strict=True)}


def _trainable_layers(module: nn.Module) -> Iterator[nn.Module]:
    """A layer that Opacus has no formula for is differentiated whole, with the layers inside it."""
    if any(parameter.requires_grad for parameter in module.parameters(recurse=False)):
        yield module
    else:
        for child in module.children():
            yield from _trainable_layers(child)


def _row_norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)
