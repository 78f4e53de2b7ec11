"""An attack that needs no gradient, as a check on those that do.

It is a random search in the manner of the Square Attack (Andriushchenko et al., arXiv 1912.00049): change one patch of
the offsets, and keep the change if the answer gets closer to wrong. It is much weaker than a PGD that is working.
"""

import numpy as np
import torch
from torch import Tensor, nn

from fl_core.learning.attacks.evasion import Attack
from fl_core.learning.attacks.norms import geometry_of

_QUERIES = 200
_FIRST_SHARE = 0.3


@torch.no_grad()
def random_search(model: nn.Module, inputs: Tensor, targets: Tensor, attack: Attack) -> Tensor:
    """Within the same ball as `attack`."""
    rng = np.random.default_rng(0)
    geometry = geometry_of(attack.norm)

    def attacked(signs: Tensor) -> Tensor:
        offsets = geometry.project(attack.radius * signs.flatten(1), attack.radius)
        return (inputs + offsets.view(inputs.shape)).clamp(0, 1)

    def margins(signs: Tensor) -> Tensor:
        return attack.goal.margins(model(attacked(signs)), targets)

    best = torch.from_numpy(rng.choice([-1.0, 1.0], inputs.shape)).to(inputs)
    lowest = margins(best)
    for query in range(_QUERIES):
        trial = best.clone()
        patch = _patch(inputs.shape[1:], _FIRST_SHARE * (1 - query / _QUERIES) ** 3, rng)
        trial[(slice(None), *patch)] = float(rng.choice([-1, 1]))
        found = margins(trial)
        is_better = found < lowest
        best[is_better] = trial[is_better]
        lowest = torch.where(is_better, found, lowest)
    return attacked(best)


def _patch(shape: tuple[int, ...], share: float, rng: np.random.Generator) -> list[slice]:
    """A box that holds about that share of a record's values, and at least one."""
    sides = [max(1, round(length * share ** (1 / len(shape)))) for length in shape]
    starts = [int(rng.integers(length - side + 1)) for length, side in zip(shape, sides, strict=True)]
    return [slice(start, start + side) for start, side in zip(starts, sides, strict=True)]
