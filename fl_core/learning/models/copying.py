"""Copies a model, whatever its layers have kept from a pass."""

import copy
from typing import TypeVar

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

M = TypeVar("M", bound=nn.Module)


def copy_of(model: M) -> M:
    """`deepcopy` refuses a lazy buffer, and a tensor with a history, such as the weight that `weight_norm` makes."""
    stand_ins: dict[int, Tensor] = {}
    for held in tree_leaves([vars(layer) for layer in model.modules()]):
        if isinstance(held, nn.UninitializedBuffer):
            stand_ins[id(held)] = nn.UninitializedBuffer()
        elif isinstance(held, Tensor) and not held.is_leaf:
            stand_ins[id(held)] = held.detach().clone()
    return copy.deepcopy(model, stand_ins)
