"""Where a GPU's libraries must be steered away from their defaults."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def reproducible(device: str) -> Iterator[None]:
    """On a GPU: full float32, and kernels that add in a fixed order.

    DP-SGD batches records only if each rounds alike wherever it stands, and under cuDNN's defaults none does.
    """
    if device == "cpu":
        yield
        return
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.backends.cudnn.flags(torch.backends.cudnn.enabled, False, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_float32_matmul_precision(precision)


@contextmanager
def differentiable_in_eval(model: nn.Module) -> Iterator[None]:
    """cuDNN's recurrent layers have no backward pass in eval mode, which attacks and frozen layers are in."""
    was_enabled = torch.backends.cudnn.enabled
    if not (was_enabled and any(isinstance(layer, nn.RNNBase) for layer in model.modules())):
        yield
        return
    torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_enabled
