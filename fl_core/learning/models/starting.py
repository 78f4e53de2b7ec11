"""A job's first weights, from a pretrained network, a file or an earlier job.

Every tensor but the head's and the learners' must be there. One that was left at random would be frozen so, unnoticed.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors
import torch
from torch import Tensor, nn

from fl_core.base.errors import InputError
from fl_core.base.names import folded
from fl_core.job.sections.model import Hub, Model
from fl_core.job.tasks import class_names
from fl_core.learning.few_samples import additions
from fl_core.learning.models import backbones, flat, lora
from fl_core.learning.models.normalised import Normalised
from fl_core.learning.models.text import TextClassifier
from fl_core.vectors.model_file import METADATA_KEY, read_model


@dataclass(frozen=True)
class Source:
    name: str
    tensors: Mapping[str, Tensor]
    classes: Sequence[str] | None
    """What the rows of its head stand for. None if it does not say."""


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
def start_from(source: Source, model: nn.Module, head: Collection[str], classes: Sequence[str]) -> None:
    """The head keeps its rows for the classes that both know by name. Its other rows start afresh."""
    saved, theirs = model.state_dict().keys(), set(filter(additions.is_added, source.tensors))
    if lost := sorted(theirs - saved):
        raise InputError(
            f"model.init: {source.name} has '{lost[0]}'. Give the job the pirf and ngpa sections that made it."
        )
    if any(name not in saved for name in filter(lora.is_adapter, source.tensors)):
        raise InputError(
            f"model.init: {source.name} has adapters that this job would drop. Give it the same model.lora."
        )
    new = set(filter(additions.is_added, saved)) - theirs
    new |= set(filter(lora.is_adapter, saved)) - source.tensors.keys()
    # A head that read the features means nothing on a task code.
    new |= {name for name in head if f"{name.rpartition('.')[0]}.{additions.TASK_CODE}" in new}
    for name, tensor in flat.tensors_of(model).items():
        plain = lora.without_wrapper(name)
        spellings = (name, plain, plain.removeprefix(backbones.PREFIX))
        given = next((source.tensors[own] for own in spellings if own in source.tensors), None)
        is_preprocessing = isinstance(model, Normalised | TextClassifier) and "." not in name
        if name in new:
            continue
        if name in head and source.classes is not None:
            _copy_rows(tensor, given, source.classes, classes)
        elif given is not None and given.shape == tensor.shape:
            tensor.copy_(given)
        elif name in saved and name not in head and not is_preprocessing:
            found = "lacks it" if given is None else f"has it as {list(given.shape)}"
            raise InputError(
                f"model.init: the model has '{name}' of {list(tensor.shape)}, and {source.name} {found}. "
                "Give the model.name, model.input and model.batch_norm that the weights were made for."
            )
        if not tensor.isfinite().all():
            raise InputError(f"model.init: '{name}' holds a NaN or an infinity.")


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
