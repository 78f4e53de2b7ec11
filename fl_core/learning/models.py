"""The models that a job can name: built in, or installed at the site. Never code from the network."""

from collections.abc import Callable
from importlib.metadata import entry_points
from pathlib import Path

import torch
from torch import nn

from fl_core.arrays import Floats
from fl_core.errors import InputError
from fl_core.job import Job, Model
from fl_core.learning import flat
from fl_core.learning.architectures import BUILT_IN
from fl_core.learning.devices import suitable_threads
from fl_core.model_file import read_model
from fl_core.weights import Layout

Builder = Callable[[Model, int], nn.Module]

MAX_PARAMETERS = 1_000_000_000


def build(spec: Model, classes: int) -> nn.Module:
    if spec.name in BUILT_IN:
        with torch.device("meta"):
            size = sum(parameter.numel() for parameter in BUILT_IN[spec.name](spec, classes).parameters())
        if size > MAX_PARAMETERS:
            raise InputError(f"model: {size:,} parameters is over the limit of {MAX_PARAMETERS:,}.")
        return BUILT_IN[spec.name](spec, classes)
    installed = {point.name.lower(): point for point in entry_points(group="shieldwall.models")}
    if spec.name not in installed:
        raise InputError(
            f"model.name: '{spec.name}' is not installed. Use one of {', '.join([*BUILT_IN, *installed])}."
        )
    if spec.hidden or spec.activation:
        raise InputError("model: hidden and activation apply to built-in models only. Remove them.")
    return installed[spec.name].load()(input_shape=spec.input, classes=classes)


def build_checked(job: Job, builder: Builder = build) -> nn.Module:
    """Tries a step on made-up data, so that a model which cannot do the job is refused before round 1."""
    model = builder(job.model, job.class_count)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError("model: it has no trainable parameters.")
    try:
        with torch.no_grad(), suitable_threads(flat.layout_of(model).size):
            shape = tuple(model.eval()(torch.zeros(2, *job.model.input)).shape)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"model: it cannot take an input of {list(job.model.input)}: {error}") from None
    if shape != (2, job.class_count):
        raise InputError(f"model: it gives outputs of {list(shape[1:])}, and the job has {job.class_count} classes.")
    if job.unit == "record":
        from fl_core.learning.dp_check import require_private_trainable  # Opacus takes a second to import

        with suitable_threads(flat.layout_of(model).size):
            require_private_trainable(enter_training(builder(job.model, job.class_count)), job.model.input)
    return model


def initial_weights(job: Job, builder: Builder = build) -> tuple[Layout, Floats]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        model = build_checked(job, builder)
    return flat.layout_of(model), flat.weights_of(model)


def enter_training(model: nn.Module) -> nn.Module:
    """Running statistics stay frozen: they are not parameters, and no round sends them."""
    model.train()
    for layer in model.modules():
        if getattr(layer, "track_running_stats", False):
            layer.eval()
    return model


def load(path: Path, builder: Builder = build) -> nn.Module:
    stored = read_model(path)
    model = builder(stored.model, stored.classes if isinstance(stored.classes, int) else len(stored.classes))
    if flat.layout_of(model) != stored.layout:
        raise InputError(f"The tensors in {path} are not those of the model '{stored.model.name}' here.")
    flat.load_weights(model, stored.weights)
    return model.eval()
