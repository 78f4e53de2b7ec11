"""Steers a CPU round the slow kernels of a convolutional network. The results differ only in rounding."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


def gains_from_channels_last(model: nn.Module) -> bool:
    """Pooling does, on any CPU. Without AVX-512, GroupNorm loses more than the convolutions gain."""
    pools = any(isinstance(layer, nn.MaxPool2d) for layer in model.modules())
    return pools or torch.backends.cpu.get_cpu_capability() == "AVX512"


def channels_last(model: nn.Module) -> None:
    """Saves a reordering at each convolution. Only for a model that never calls `view` on its maps."""
    convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    norms = [layer for layer in model.modules() if isinstance(layer, nn.GroupNorm)]
    # In this layout, torch 2.6 crashes on a GroupNorm that trains while its input needs no gradient.
    if any(map(_trains, norms)) and not all(map(_trains, convolutions)):
        return
    for layer in convolutions:
        if layer.weight.is_cpu:
            # Through `data`, so that the parameter stays the same object.
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)


def _trains(layer: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in layer.parameters())


class _GreyConvolution(torch.autograd.Function):
    """oneDNN pads one channel to sixteen for the input's gradient. A product and a fold do a sixteenth of the work."""

    @staticmethod
    def forward(ctx: Any, layer: nn.Conv2d, images: Tensor) -> Tensor:
        ctx.layer, ctx.size = layer, images.shape[2:]
        return nn.Conv2d.forward(layer, images)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        layer, (maps,) = ctx.layer, gradients
        patches = torch.bmm(layer.weight.flatten(1).T.expand(len(maps), -1, -1), maps.flatten(2))
        return None, nn.functional.fold(
            patches, ctx.size, layer.kernel_size, layer.dilation, layer.padding, layer.stride
        )


def _reads_grey(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and "forward" not in vars(layer)
        and (layer.in_channels, layer.padding_mode, layer.weight.is_cpu) == (1, "zeros", True)
        and not isinstance(layer.padding, str)
    )


@contextmanager
def for_input_gradients(model: nn.Module) -> Iterator[None]:
    """Inside it, a convolution of one channel gives no gradient for its own weights."""
    layers = list(filter(_reads_grey, model.modules()))
    for layer in layers:
        vars(layer)["forward"] = functools.partial(_GreyConvolution.apply, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
