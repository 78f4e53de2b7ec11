"""The classifiers of timm and torchvision, behind the pixels in [0, 1] that every model here takes.

A job gives only a name from the library's own list. timm would also read a name as a path or a
repository to load from, so nothing else is passed on.
"""

import importlib
import os
import re
from types import ModuleType
from unittest.mock import patch

import torch
from torch import Tensor, nn

from fl_core.base.errors import InputError, missing_extra, printable
from fl_core.job.sections.model import Model

PREFIX = "backbone."

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# In training these give several outputs, and their pretrained weights expect inputs scaled another way.
_UNSUPPORTED = ("googlenet", "inception_v3")


class Normalised(nn.Module):
    """The figures are buffers, so they travel with the weights and not with the site's copy of the library."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        for key, default in _IMAGENET.items():
            values = getattr(backbone, "pretrained_cfg", {}).get(key, default)
            self.register_buffer(key, torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.backbone((pixels.expand(-1, 3, -1, -1) - self.mean) / self.std)


def build(spec: Model, classes: int) -> nn.Module:
    if len(spec.input) != 3 or spec.input[0] not in (1, 3):
        raise InputError(f"model.input: {spec.name} takes [1 or 3, height, width].")
    try:
        return Normalised(_BUILDERS[str(spec.library)](spec, classes, False))
    except InputError:
        raise
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"model: {spec.name} cannot be built for {list(spec.input)}: {error}") from None


def require_library(spec: Model) -> str:
    if spec.library is None:
        raise InputError(f"model.init: '{spec.name}' has no pretrained weights. Use a timm/ or torchvision/ model.")
    return spec.library


def pretrained(spec: Model, classes: int) -> dict[str, Tensor]:
    """Downloads them, unless the library's cache has them. Only a coordinator calls this."""
    library = require_library(spec)
    try:
        # torchvision's files are pickles. With this set, torch reads tensors from them and runs nothing.
        with patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
            return _BUILDERS[library](spec, classes, True).state_dict()
    except InputError:
        raise
    except Exception as error:  # each library, and each hub's client, has errors of its own
        raise InputError(
            f"model.init: the pretrained weights of {spec.name} cannot be had ({printable(str(error), 200)}). "
            "Let the coordinator reach the model hub, or give a safetensors file."
        ) from None


def _library(spec: Model) -> tuple[ModuleType, str]:
    library, _, name = spec.name.partition("/")
    try:
        return importlib.import_module(library), name
    except ImportError:
        raise missing_extra(spec.name, "models") from None


def _from_timm(spec: Model, classes: int, with_weights: bool) -> nn.Module:
    timm, name = _library(spec)
    if not (re.fullmatch(r"\w+(\.[\w-]+)?", name) and timm.is_model(name)):
        raise InputError(f"model.name: timm has no model '{name}'. See `timm.list_pretrained()`.")
    config = timm.get_pretrained_cfg(name)
    size = {"img_size": spec.input[1:]} if config and config.fixed_input_size else {}
    return timm.create_model(name, pretrained=with_weights, num_classes=classes, **size)


def _from_torchvision(spec: Model, classes: int, with_weights: bool) -> nn.Module:
    torchvision, name = _library(spec)
    if name not in torchvision.models.list_models(torchvision.models) or name in _UNSUPPORTED:
        raise InputError(f"model.name: '{name}' is not among the classifiers of torchvision that can be used.")
    if with_weights:
        return torchvision.models.get_model(name, weights="DEFAULT")
    size = {"image_size": spec.input[1]} if name.startswith("vit_") else {}
    return torchvision.models.get_model(name, num_classes=classes, **size)


_BUILDERS = {"timm": _from_timm, "torchvision": _from_torchvision}
