"""Between a torch module and the one float32 vector that the protocol moves."""

import numpy as np
import torch
from torch import Tensor, nn

from fl_core.base.arrays import Floats
from fl_core.learning.models import buffers
from fl_core.learning.models.batch_norm import shared_statistics
from fl_core.vectors.weights import Layout


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """In the layout's order. A complex buffer is seen as pairs of reals."""
    trainable = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    floating = {name: buffer for name, buffer in model.named_buffers() if buffer.is_floating_point()}
    others = {name: as_real(buffer) for name, buffer in buffers.not_floating(model).items()}
    return {**trainable, **shared_statistics(model), **dict(model.named_parameters()), **floating, **others}


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def layout_of(model: nn.Module) -> Layout:
    tensors = tensors_of(model)
    return Layout(
        tuple((name, tuple(tensor.shape)) for name, tensor in tensors.items()),
        sum(tensor.numel() for tensor in tensors.values() if tensor.requires_grad),
        sum(tensor.numel() for tensor in shared_statistics(model).values()),
    )


def weights_of(model: nn.Module) -> Floats:
    return np.concatenate([tensor.detach().float().cpu().numpy().ravel() for tensor in tensors_of(model).values()])


@torch.no_grad()
def load_weights(model: nn.Module, weights: Floats) -> None:
    parts = layout_of(model).split(weights)
    for name, tensor in tensors_of(model).items():
        tensor.copy_(torch.from_numpy(parts[name]))


@torch.no_grad()
def load_moving(model: nn.Module, weights: Floats) -> None:
    """Only the values that can move, which come first. The back of a model has the same ones as the whole."""
    start = 0
    moving = layout_of(model).moving
    for tensor in tensors_of(model).values():
        if start >= moving:
            return
        tensor.copy_(torch.from_numpy(weights[start : start + tensor.numel()]).view(tensor.shape))
        start += tensor.numel()
