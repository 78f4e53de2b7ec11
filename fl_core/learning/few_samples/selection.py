"""Picks each row's largest values in a time that does not depend on them.

The time of `topk` does, and a coordinator could choose weights under which one record changes all the values. So each
is made an integer that ends in its place, and the largest is taken again and again.
"""

import torch
from torch import Tensor

HIGHEST_RANK = 2**31 - 1

_PLACE_BITS = 32
_TAKEN = -1


def largest_places(ranks: Tensor, count: int) -> Tensor:
    """`ranks` is rows by candidates, in int64 from 0 to `HIGHEST_RANK`. The largest comes first."""
    keys = (ranks << _PLACE_BITS) + torch.arange(ranks.shape[1], device=ranks.device)
    found = []
    for _ in range(count):
        found.append(keys.amax(dim=1, keepdim=True) % 2**_PLACE_BITS)
        keys.scatter_(1, found[-1], _TAKEN)
    return torch.cat(found, dim=1)
