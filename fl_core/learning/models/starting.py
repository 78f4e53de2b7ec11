"""A job's first weights, from a pretrained network, a file or an earlier job.

Every tensor but the head's and the learners' must be there. One that was left at random would be frozen so, unnoticed.
Nor may a file have more: the first blocks of a deeper network would load, and mean nothing.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors
import torch
from torch import Tensor, nn

from fl_core.base.errors import InputError, printable
from fl_core.base.names import folded
from fl_core.job.sections.model import Hub, Model
from fl_core.job.tasks import class_names
from fl_core.learning.few_samples import additions
from fl_core.learning.models import buffers, constants, flat, lora, tensor_names
from fl_core.learning.models.text import TextClassifier
from fl_core.vectors.model_file import METADATA_KEY, read_model

ClassAxes = Mapping[str, Collection[int]]
"""For each tensor of a head, the axes whose length depends on the number of classes."""

_SAME_MODEL = "Give the model.name, model.input and model.batch_norm that the weights were made for."


@dataclass(frozen=True)
class Source:
    name: str
    tensors: Mapping[str, Tensor]
    classes: Sequence[str] | None
    """What the rows of its head stand for. None if it does not say."""
    is_pretrained: bool = False
    """Whether the model's own library gave it, and so knows what it may leave unused."""


def read_source(path: Path) -> Source:
    try:
        with safetensors.safe_open(path, "pt") as file:
            names, is_ours = file.keys(), METADATA_KEY in (file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in names}
    except OSError as error:
        raise InputError(f"model.init: cannot read {path}: {error.strerror or error}") from None
    except safetensors.SafetensorError:
        raise InputError(
            "model.init: the file is not safetensors. Save a state dict with `safetensors.torch.save_file`."
        ) from None
    return Source("the file", tensors, class_names(read_model(path).classes) if is_ours else None)


def hub_in(path: Path, spec: Model) -> Hub | None:
    """None for a file that is only a state dict."""
    if read_source(path).classes is None:
        return None
    if (theirs := read_model(path).model).name != spec.name:
        raise InputError(f"model.init: that model is {theirs.name}. Give the job the same model.name.")
    return theirs.hub


@torch.no_grad()
def zero_head(model: nn.Module, head: Collection[str]) -> None:
    """A few labels move a head in few directions. In all the others, random weights would stay, and be noise."""
    if not head:
        raise InputError("model.zero_head: no tensor of this model depends on the number of classes. Remove it.")
    for name, parameter in model.named_parameters():
        if name in head:
            parameter.zero_()


@torch.no_grad()
def start_from(source: Source, model: nn.Module, head: ClassAxes, classes: Sequence[str]) -> None:
    """The head keeps its rows for the classes that both know by name. Its other rows start afresh."""
    matches = tensor_names.matched(model, tensor_names.aliases_of(model) | _replaced_statistics(model), source.tensors)
    surplus = [name for name in tensor_names.unmatched(source.tensors, matches) if not _is_pooler(model, name)]
    if lost := sorted(filter(additions.is_added, surplus)):
        raise InputError(
            f"model.init: {source.name} has '{lost[0]}'. Give the job the pirf and ngpa sections that made it."
        )
    if any(map(lora.is_adapter, surplus)):
        raise InputError(
            f"model.init: {source.name} has adapters that this job would drop. Give it the same model.lora."
        )
    if constant := constants.contradicted(model, source.tensors, matches):
        raise InputError(
            f"model.init: {source.name} has other values in '{constant}' than the model always builds it with. "
            "Build it with those values, or keep it as floats, so that it is sent to the sites."
        )
    new = {name for name, found in matches.items() if not found and (additions.is_added(name) or lora.is_adapter(name))}
    # A head that read the features means nothing on a task code.
    new |= {name for name in head if f"{name.rpartition('.')[0]}.{additions.TASK_CODE}" in new}
    needed = _needed(source, model) - head.keys()
    for name, tensor in flat.tensors_of(model).items():
        if name in new:
            continue
        given = _one_of(source, matches[name])
        # A buffer may be a mask of -inf.
        must_be_finite = isinstance(tensor, nn.Parameter) or bool(tensor.isfinite().all())
        if name in head and source.classes is not None:
            _copy_rows(tensor, given, source.classes, classes)
        elif given is None:
            if name in needed:
                raise _lacking(source, name, tensor, surplus)
        elif given.shape == tensor.shape:
            tensor.copy_(given)
            if not tensor.is_floating_point() and not torch.equal(tensor.double(), given.double()):
                raise InputError(f"model.init: '{name}' is of {tensor.dtype}, which cannot hold the values given.")
        elif name not in head or not _differ_only_in(head[name], given, tensor):
            raise _misfit(source, name, tensor, f"has it as {list(given.shape)}", _SAME_MODEL)
        if must_be_finite and not tensor.isfinite().all():
            raise InputError(f"model.init: '{name}' holds a NaN or an infinity.")
    if surplus and not source.is_pretrained:
        more = f" and {len(surplus) - 1} more" * (len(surplus) > 1)
        raise InputError(
            f"model.init: {source.name} has '{printable(surplus[0])}'{more}, for which the model has no place. "
            "Give the model that the weights were made for, or remove those tensors from the file."
        )


def _replaced_statistics(model: nn.Module) -> dict[str, list[str]]:
    """Those of the BatchNorm layers that a GroupNorm may stand in for."""
    layers = [name for name, layer in model.named_modules() if isinstance(layer, nn.GroupNorm)]
    names = [f"{layer}.{kind}" for layer in layers for kind in ("running_mean", "running_var", "num_batches_tracked")]
    return {name: [name] for name in names}


def _is_pooler(model: nn.Module, name: str) -> bool:
    """A text encoder's own way of pooling, which ours replaces."""
    return isinstance(model, TextClassifier) and "pooler" in name.split(".")


def _needed(source: Source, model: nn.Module) -> set[str]:
    needed = {name for name in model.state_dict() if not tensor_names.is_preprocessing(model, name)}
    if source.classes is not None:
        # Release 0.1.0 stored none of these.
        needed -= buffers.not_floating(model).keys()
    return needed


def _one_of(source: Source, names: Sequence[str]) -> Tensor | None:
    """`names` are those of one tensor of the model."""
    if not names:
        return None
    for name in names[1:]:
        if not buffers.are_equal(source.tensors[names[0]], source.tensors[name]):
            raise InputError(f"model.init: the model ties '{names[0]}' to '{name}', and in {source.name} they differ.")
    return flat.as_real(source.tensors[names[0]])


def _differ_only_in(axes: Collection[int], given: Tensor, tensor: Tensor) -> bool:
    others = (axis for axis in range(tensor.dim()) if axis not in axes)
    return given.dim() == tensor.dim() and all(given.shape[axis] == tensor.shape[axis] for axis in others)


def _lacking(source: Source, name: str, tensor: Tensor, surplus: Sequence[str]) -> InputError:
    if other := tensor_names.with_another_prefix(name, surplus):
        return _misfit(source, name, tensor, f"calls it '{printable(other)}'", "Save it again with the model's names.")
    return _misfit(source, name, tensor, "lacks it", _SAME_MODEL)


def _misfit(source: Source, name: str, tensor: Tensor, found: str, fix: str) -> InputError:
    return InputError(f"model.init: the model has '{name}' of {list(tensor.shape)}, and {source.name} {found}. {fix}")


def _copy_rows(tensor: Tensor, given: Tensor | None, theirs: Sequence[str], ours: Sequence[str]) -> None:
    rows = {folded(name): row for row, name in enumerate(theirs)}
    if given is None or not rows.keys() & set(map(folded, ours)):
        return
    if given.shape[1:] != tensor.shape[1:] and (len(given), len(tensor)) == (len(theirs), len(ours)):
        raise InputError("model.init: its head reads another width. Give the model and pirf that it was trained with.")
    if (len(given), len(tensor)) != (len(theirs), len(ours)) or given.shape[1:] != tensor.shape[1:]:
        if list(map(folded, theirs)) != list(map(folded, ours)) or given.shape != tensor.shape:
            raise InputError("model.init: this model's head has no row for each class, so its classes cannot change.")
        tensor.copy_(given)
        return
    for row, name in enumerate(map(folded, ours)):
        if name in rows:
            tensor[row] = given[rows[name]]
