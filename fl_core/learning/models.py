"""The models that a job can name: built in, or installed at the site. Never code from the network.

A model takes pixels in [0, 1] and normalises them itself, so that an attack's radius is in pixels.
"""

import math
from collections.abc import Callable
from importlib.metadata import entry_points
from pathlib import Path

import torch
from torch import Tensor, nn

from fl_core.arrays import Floats
from fl_core.errors import InputError
from fl_core.job import Job, Model
from fl_core.learning import flat
from fl_core.model_file import read_model
from fl_core.weights import Layout

Builder = Callable[[Model, int], nn.Module]

MAX_PARAMETERS = 1_000_000_000
_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}


class Centre(nn.Module):
    def forward(self, pixels: Tensor) -> Tensor:
        return 2 * pixels - 1


def mlp(spec: Model, classes: int) -> nn.Module:
    return nn.Sequential(Centre(), *_head(math.prod(spec.input), spec.hidden or 128, spec, classes))


def cnn_small(spec: Model, classes: int) -> nn.Module:
    """Two strided convolutions: 106k parameters on 28 × 28."""
    channels, height, width = _image_shape(spec)
    activation = _ACTIVATIONS[spec.activation]
    return nn.Sequential(
        Centre(),
        *(nn.Conv2d(channels, 16, 4, stride=2, padding=1), nn.GroupNorm(4, 16), activation()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.GroupNorm(4, 32), activation()),
        *_head(32 * ((height + 2) // 4) * ((width + 2) // 4), spec.hidden or 64, spec, classes),
    )


def cnn(spec: Model, classes: int) -> nn.Module:
    """Paper B's: convolutions of 32 and 64, each pooled, and a hidden layer of 512."""
    channels, height, width = _image_shape(spec)
    activation = _ACTIVATIONS[spec.activation]
    return nn.Sequential(
        Centre(),
        *(nn.Conv2d(channels, 32, 5, padding=2), nn.GroupNorm(4, 32), activation(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 5, padding=2), nn.GroupNorm(4, 64), activation(), nn.MaxPool2d(2)),
        *_head(64 * (height // 4) * (width // 4), spec.hidden or 512, spec, classes),
    )


def _head(features: int, hidden: int, spec: Model, classes: int) -> list[nn.Module]:
    return [nn.Flatten(), nn.Linear(features, hidden), _ACTIVATIONS[spec.activation](), nn.Linear(hidden, classes)]


def _image_shape(spec: Model) -> tuple[int, ...]:
    if len(spec.input) != 3 or min(spec.input[1:]) < 4:
        raise InputError(f"model.input: {spec.name} takes [channels, height, width], at least 4 pixels a side.")
    return spec.input


_BUILT_IN: dict[str, Builder] = {"mlp": mlp, "cnn-small": cnn_small, "cnn": cnn}


def build(spec: Model, classes: int) -> nn.Module:
    if spec.name in _BUILT_IN:
        with torch.device("meta"):
            size = sum(parameter.numel() for parameter in _BUILT_IN[spec.name](spec, classes).parameters())
        if size > MAX_PARAMETERS:
            raise InputError(f"model: {size:,} parameters is over the limit of {MAX_PARAMETERS:,}.")
        return _BUILT_IN[spec.name](spec, classes)
    installed = {point.name.lower(): point for point in entry_points(group="shieldwall.models")}
    if spec.name not in installed:
        raise InputError(
            f"model.name: '{spec.name}' is not installed. Use one of {', '.join([*_BUILT_IN, *installed])}."
        )
    if spec.model_fields_set & {"hidden", "activation"}:
        raise InputError("model: hidden and activation apply to built-in models only. Remove them.")
    return installed[spec.name].load()(input_shape=spec.input, classes=classes)


def build_checked(job: Job, builder: Builder = build) -> nn.Module:
    """Tries a step on made-up data, so that a model which cannot do the job is refused before round 1."""
    model = builder(job.model, job.class_count)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError("model: it has no trainable parameters.")
    try:
        with torch.no_grad():
            shape = tuple(model.eval()(torch.zeros(2, *job.model.input)).shape)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"model: it cannot take an input of {list(job.model.input)}: {error}") from None
    if shape != (2, job.class_count):
        raise InputError(f"model: it gives outputs of {list(shape[1:])}, and the job has {job.class_count} classes.")
    if job.unit == "record":
        from fl_core.learning.dp_check import require_private_trainable  # Opacus takes a second to import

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
