"""Puts PIRF's encoder, and either learner's attention, into any image classifier.

Each hangs from one of the classifier's own layers and runs in its hook. So the classifier's tensors keep their names,
and pretrained weights still load.
"""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fl_core.base.errors import InputError
from fl_core.job.sections.learners import Additions
from fl_core.learning.few_samples.attention import ChannelAndSpatialAttention, ChannelAttention

_ADDED = "addition"
TASK_CODE = f"{_ADDED}.mean.weight"
_FIRST_LOG_VARIANCE, _LOG_VARIANCES = -4.0, (-12.0, 4.0)


class Encoder(nn.Module):
    """Eq. 6–8, for one of the two codes. Out of training it gives the mean."""

    def __init__(self, features: int, width: int, *, stochastic: bool) -> None:
        super().__init__()
        self.mean = nn.Linear(features, width)
        self.spread = nn.Linear(features, width) if stochastic else None

    def log_variance(self, features: Tensor) -> Tensor | None:
        """Of a diagonal covariance. It starts small, so that the first steps are not drowned."""
        return None if self.spread is None else (self.spread(features) + _FIRST_LOG_VARIANCE).clamp(*_LOG_VARIANCES)

    def forward(self, features: Tensor) -> Tensor:
        mean = self.mean(features)
        if not self.training or (log_variance := self.log_variance(features)) is None:
            return mean
        return reparameterised(mean, log_variance)


def reparameterised(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Eq. 7."""
    return mean + (log_variance / 2).exp() * torch.randn_like(mean)


def add(model: nn.Module, additions: Additions, classes: int) -> None:
    kinds = {"pirf": ChannelAttention} if additions.pirf_attention else {}
    if wanted := kinds | ({"ngpa": ChannelAndSpatialAttention} if additions.ngpa_attention else {}):
        if not (convolutions := [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]):
            raise InputError("attention follows a model's last convolution, and this one has none. Remove it.")
        last = convolutions[-1]
        parts = OrderedDict[str, nn.Module]((name, kind(last.out_channels)) for name, kind in wanted.items())
        last.add_module(_ADDED, nn.Sequential(parts))
        last.register_forward_hook(_attend)
    if additions.task_code:
        name, replaced = output_layer(model, classes)
        output = nn.Linear(additions.task_code, classes)
        output.add_module(_ADDED, Encoder(replaced.in_features, additions.task_code, stochastic=additions.stochastic))
        output.register_forward_pre_hook(_encode)
        parent, _, own = name.rpartition(".")
        setattr(model.get_submodule(parent), own, output)


def _attend(layer: nn.Module, _: object, maps: Tensor) -> Tensor:
    return layer.get_submodule(_ADDED)(maps)


def _encode(layer: nn.Module, given: tuple[Tensor]) -> Tensor:
    return layer.get_submodule(_ADDED)(given[0])


def is_added(name: str) -> bool:
    return _ADDED in name.split(".")


def output_layer(model: nn.Module, classes: int) -> tuple[str, nn.Linear]:
    for name, layer in reversed(list(model.named_modules())):
        if name and isinstance(layer, nn.Linear) and layer.out_features == classes and not is_added(name):
            return name, layer
    raise InputError("model: pirf, ngpa and the probe read what its last linear layer is given, and it ends in none.")


def task_encoder(model: nn.Module, classes: int) -> Encoder:
    return getattr(output_layer(model, classes)[1], _ADDED)


@dataclass(frozen=True)
class Reading:
    """What went through the end of a model."""

    features: Tensor
    code: Tensor
    """What the output layer is given: PIRF's task code, and otherwise the features."""
    logits: Tensor


@contextmanager
def readings(model: nn.Module, classes: int) -> Iterator[list[Reading]]:
    """One for each pass through the model."""
    layer, features, found = output_layer(model, classes)[1], list[Tensor](), list[Reading]()
    with (
        layer.register_forward_pre_hook(lambda _, given: features.append(given[0]), prepend=True),
        layer.register_forward_hook(lambda _, given, logits: found.append(Reading(features.pop(), given[0], logits))),
    ):
        yield found


def read(model: nn.Module, inputs: Tensor, classes: int) -> Reading:
    """In float32, whatever precision the model ran in."""
    with readings(model, classes) as found:
        logits = model(inputs)
    if len(found) != 1 or found[0].code.dim() != 2 or not torch.allclose(found[0].logits, logits, equal_nan=True):
        raise InputError("model: pirf, ngpa and the probe need one whose answer is that of its last linear layer.")
    return Reading(found[0].features.float(), found[0].code.float(), found[0].logits.float())
