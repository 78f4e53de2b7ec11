"""The integer and boolean buffers that an installed model builds alike every time, such as a table of indices.

They are part of its code, which every machine has, so they do not travel. Release 0.1.0 sent no such buffer. Leaving
them out keeps the layout that its daemons, and the jobs that it began, have for these models.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

import torch
from torch import Tensor, nn

from fl_core.learning.models import buffers, flat

# A few values that are drawn at random can come out the same twice, so they are drawn more often.
_FEW_VALUES = 32
_BUILDS_FOR_FEW_VALUES = 24


def found_in(build: Callable[[], nn.Module]) -> frozenset[str]:
    """The seeds are fixed, so that every machine finds the same names."""

    def built(seed: int) -> buffers.Named:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return buffers.not_floating(build())

    alike = built(0)
    for seed in range(1, _BUILDS_FOR_FEW_VALUES):
        other = built(seed)
        alike = {name: buffer for name, buffer in alike.items() if buffers.are_equal(buffer, other.get(name))}
        if all(buffer.numel() > _FEW_VALUES for buffer in alike.values()):
            break
    return frozenset(alike)


def mark(model: nn.Module, names: Collection[str]) -> None:
    """On their layers, so that the mark outlasts whatever is wrapped round the model."""
    for name in names:
        path, _, own = name.rpartition(".")
        vars(model.get_submodule(path)).setdefault(buffers.CONSTANTS, set()).add(own)


def contradicted(model: nn.Module, given: Mapping[str, Tensor], matches: Mapping[str, Sequence[str]]) -> str | None:
    """One to which a file gives other values, which would be lost. `matches` has the file's names for each tensor."""
    for name, constant in buffers.constant(model).items():
        for spelling in matches[name]:
            if not buffers.are_equal(flat.as_real(constant).double(), flat.as_real(given[spelling]).double()):
                return name
    return None
