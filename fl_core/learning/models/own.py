"""Readies a user's own model, whether it is installed or given as an object."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fl_core.base.errors import InputError, printable
from fl_core.learning.models import portability
from fl_core.learning.models.copying import copy_of
from fl_core.learning.models.trials import trial_outputs


def require_module(model: object) -> None:
    if isinstance(model, type):
        raise InputError(f"model: {model.__name__} is a class. Give an instance of it.")
    if not isinstance(model, nn.Module):
        raise InputError(f"model: it should be a torch.nn.Module, and its type is {type(model).__name__}.")
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in model.modules()):
        raise InputError("model: a TorchScript module cannot take hooks. Give it as it was before it was scripted.")


def given(model: nn.Module) -> nn.Module:
    """A copy on the CPU, out of any wrapper that spreads or compiles it."""
    require_module(model)
    wrappers = (nn.DataParallel, nn.parallel.DistributedDataParallel)
    while isinstance(model, wrappers) or "_orig_mod" in model._modules:
        model = next(model.children())
    # Before the copy, in which each would have memory of its own.
    portability.require_separate(model)
    try:
        return copy_of(model).cpu()
    except Exception as error:  # it may hold anything
        raise InputError(f"model: it cannot be copied for each client: {printable(str(error), 200)}") from None


def readied(model: nn.Module, input_shape: tuple[int, ...]) -> nn.Module:
    """Its answers stay as they were. Every tensor now has a shape, and can be loaded."""
    require_module(model)
    if model.train(model.training) is not model:
        raise InputError("model: its train() should end in `return self`, as torch's does.")
    if _lazy_tensors(model):
        trial_outputs(model, input_shape)
    if unsized := _lazy_tensors(model):
        raise InputError(f"model: '{unsized[0]}' is lazy, and a pass in eval mode does not reach it. Give its size.")
    for layer in model.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.sparse = False  # only plain SGD takes a sparse gradient
        for name, buffer in list(layer.named_buffers(recurse=False)):
            if buffer.layout == torch.strided and (buffer.requires_grad or buffer.is_conj() or 0 in buffer.stride()):
                setattr(layer, name, buffer.detach().resolve_conj().contiguous())
    return model


def _lazy_tensors(model: nn.Module) -> list[str]:
    tensors = itertools.chain(model.named_parameters(), model.named_buffers())
    return [name for name, tensor in tensors if nn.parameter.is_lazy(tensor)]


def attributes(model: nn.Module) -> dict[str, Any]:
    """What its layers hold besides their parameters, their buffers and what every module has."""
    usual = vars(nn.Module()).keys()
    return {
        f"{prefix}.{name}".removeprefix("."): value
        for prefix, layer in model.named_modules()
        for name, value in vars(layer).items()
        if name not in usual and not _is_recomputed(layer, name)
    }


def _is_recomputed(layer: nn.Module, name: str) -> bool:
    """By the hook of torch's pruning or `weight_norm`, from parameters that are named after it."""
    return hasattr(layer, f"{name}_orig") or hasattr(layer, f"{name}_v")


def unsaved_tensors(model: nn.Module) -> list[str]:
    return [name for name, value in attributes(model).items() if isinstance(value, Tensor | np.ndarray)]


def unsaved_warnings(model: nn.Module) -> list[str]:
    """An object does not tell whether its constructor would make the same values again."""
    return [
        f"The model's '{name}' is neither a parameter nor a buffer, so the model file lacks it. "
        "If the constructor does not always give it the same values, register it with register_buffer."
        for name in unsaved_tensors(model)
    ]
