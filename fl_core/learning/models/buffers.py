"""The buffers of a user's own model, which must stay as they start.

A round sends back only the parameters and the norm layers' shared statistics. Any other change would be lost, and
under DP it could carry one record into the gradients of the next.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from fl_core.learning.models import batch_norm
from fl_core.learning.models.normalised import Normalised
from fl_core.learning.models.text import TextClassifier

Named = dict[str, Tensor]

CONSTANTS = "_shieldwall_constants"
"""The attribute in which `constants` marks those of a layer."""


def _in_libraries(model: nn.Module) -> set[nn.Module]:
    networks = (layer for layer in model.modules() if isinstance(layer, Normalised | TextClassifier))
    return {layer for network in networks for layer in network.modules()}


def _unset(model: nn.Module) -> list[tuple[nn.Module, str]]:
    """The layer and the name of each buffer that is registered as None."""
    in_a_library = _in_libraries(model)
    own_layers = (layer for layer in model.modules() if layer not in in_a_library)
    return [(layer, name) for layer in own_layers for name, buffer in layer._buffers.items() if buffer is None]


def _outside_libraries(model: nn.Module) -> Iterator[tuple[str, nn.Module, Tensor]]:
    """Each buffer's name, its layer and itself."""
    in_a_library = _in_libraries(model)
    for name, buffer in model.named_buffers():
        layer = model.get_submodule(name.rpartition(".")[0])
        if layer not in in_a_library:
            yield name, layer, buffer


def _is_counter(name: str, layer: nn.Module) -> bool:
    return isinstance(layer, _NormBase) and name.rpartition(".")[2] == "num_batches_tracked"


def constant(model: nn.Module) -> Named:
    return {
        name: buffer
        for name, layer, buffer in _outside_libraries(model)
        if name.rpartition(".")[2] in vars(layer).get(CONSTANTS, ())
    }


def not_floating(model: nn.Module) -> Named:
    """The integer, boolean and complex ones that travel.

    A library's are indices, which it makes alike everywhere. A norm layer's counter has no part in an answer.
    """
    constants = constant(model)
    return {
        name: buffer
        for name, layer, buffer in _outside_libraries(model)
        if not buffer.is_floating_point() and not _is_counter(name, layer) and name not in constants
    }


def fixed(model: nn.Module) -> Named:
    shared = batch_norm.shared_statistics(model)
    return {
        name: buffer
        for name, layer, buffer in _outside_libraries(model)
        if name not in shared and not _is_counter(name, layer)
    }


class Snapshot:
    """Of those tensors of a model that `select` gives."""

    def __init__(self, model: nn.Module, select: Callable[[nn.Module], Named] = fixed) -> None:
        self._model = model
        self._select = select
        self._tensors = select(model)
        self._unset = _unset(model)
        self._values = {name: tensor.detach().clone() for name, tensor in self._tensors.items()}
        self._versions = {name: tensor._version for name, tensor in self._tensors.items()}

    def changed(self) -> list[str]:
        """Those that have other values now, or that have come or gone."""
        now = self._select(self._model)
        return [name for name in {**self._values, **now} if not are_equal(self._values.get(name), now.get(name))]

    def written(self) -> list[str]:
        """Also those that were given the values which they had. Other records may give them new ones."""
        changed = self.changed()
        return changed + [
            name
            for name, tensor in self._select(self._model).items()
            if name not in changed and (tensor is not self._tensors[name] or tensor._version != self._versions[name])
        ]

    @torch.no_grad()
    def restore(self) -> None:
        """It does the same work whether or not any has changed."""
        for name, tensor in self._tensors.items():
            layer, _, own = name.rpartition(".")
            setattr(self._model.get_submodule(layer), own, tensor.copy_(self._values[name]))
        for owner, name in self._unset:
            setattr(owner, name, None)


def are_equal(one: Tensor | None, other: Tensor | None) -> bool:
    """A NaN equals a NaN."""
    if one is None or other is None or one.shape != other.shape:
        return False
    return bool(((one == other) | (one.isnan() & other.isnan())).all())
