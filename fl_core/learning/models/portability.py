"""Refuses, by name, any state of a model that the float32 vector cannot carry."""

import itertools

import torch
from torch import Tensor, nn

from fl_core.base.errors import InputError
from fl_core.learning.models import flat

# Up to here, float32 has every whole number.
_LARGEST_WHOLE = 2**24


def require_portable(model: nn.Module) -> None:
    registered = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
    for name, value in model.state_dict(keep_vars=True).items():
        if id(value) not in registered:
            raise InputError(
                f"model: '{name}' is in its state_dict, and is neither a parameter nor a buffer, so it would be lost. "
                "Keep it in a buffer."
            )
    for name, tensor in itertools.chain(model.named_parameters(), model.named_buffers()):
        if not _is_dense(tensor):
            raise InputError(f"model: '{name}' is sparse, quantised or without values. Make it a plain dense tensor.")
        if isinstance(tensor, nn.Parameter) and tensor.is_complex():
            raise InputError(f"model: the parameter '{name}' is complex. Keep it real, and use torch.view_as_complex.")
    require_separate(model)
    require_representable(model)


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_meta)


def require_separate(model: nn.Module) -> None:
    """Each would travel by itself, and the last to be loaded would overwrite what the other had learnt."""
    starts: dict[int, str] = {}
    trained = {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    for name, tensor in itertools.chain(model.named_parameters(), model.named_buffers()):
        if nn.parameter.is_lazy(tensor) or not _is_dense(tensor) or tensor.numel() == 0:
            continue
        first = starts.setdefault(tensor.data_ptr(), name)
        if first != name and trained & {first, name}:
            raise InputError(
                f"model: '{first}' and '{name}' are two tensors in the same memory. "
                "To tie them, give both layers the one Parameter. Otherwise clone one."
            )


def require_representable(model: nn.Module) -> None:
    """A float64 is rounded, alike wherever the model is used. A whole number that was rounded would be another one."""
    for name, tensor in flat.tensors_of(model).items():
        if tensor.dtype == torch.float64 and (tensor.isfinite() & ~tensor.float().isfinite()).any():
            raise InputError(f"model: '{name}' holds a value that is too large for float32, in which it travels.")
        if not tensor.is_floating_point() and (tensor.double().abs() > _LARGEST_WHOLE).any():
            raise InputError(
                f"model: '{name}' holds a whole number beyond ±{_LARGEST_WHOLE:,}, which would be rounded on its way. "
                "Keep it in smaller parts or, if it is a constant, in the model's code."
            )
