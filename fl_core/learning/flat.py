"""Between a torch module and the one float32 vector that the protocol moves."""

import numpy as np
import torch
from torch import Tensor, nn

from fl_core.arrays import Floats
from fl_core.weights import Layout


def _tensors(model: nn.Module) -> list[tuple[str, Tensor]]:
    """Trainable parameters first. Integer buffers are counters and indices, which the constructor makes."""
    parameters = sorted(model.named_parameters(), key=lambda named: not named[1].requires_grad)
    return [*parameters, *((name, buffer) for name, buffer in model.named_buffers() if buffer.is_floating_point())]


def layout_of(model: nn.Module) -> Layout:
    tensors = _tensors(model)
    trainable = sum(tensor.numel() for _, tensor in tensors if tensor.requires_grad)
    return Layout(tuple((name, tuple(tensor.shape)) for name, tensor in tensors), trainable)


def weights_of(model: nn.Module) -> Floats:
    return np.concatenate([tensor.detach().float().cpu().numpy().ravel() for _, tensor in _tensors(model)])


@torch.no_grad()
def load_weights(model: nn.Module, weights: Floats) -> None:
    parts = layout_of(model).split(weights)
    for name, tensor in _tensors(model):
        tensor.copy_(torch.from_numpy(parts[name]))
