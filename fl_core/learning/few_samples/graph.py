"""Targets for a site's unlabelled images: the model's guesses, spread among images that look alike.

A site's few labels cover few classes, so they cannot label the rest. The global model has learnt from every site's.
Its guesses are spread as labels are in Zhou et al. (2004), on a graph of nearest neighbours.

A model that is trained on its own guesses soon gives everything one class. So they are evened out among the classes,
but only so far that a site which plainly lacks a class does not invent it. At a skewed site that still makes some
targets wrong, so the further its guesses are from even, the less they count.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fl_core.learning.few_samples.selection import largest_places

_PAIRS_AT_ONCE = 1 << 22
_COSINE_BITS = 24
_LIKENESS_POWER = 3
_LEAST_LIKENESS = 1e-3
_SPREADING_STEPS = 5
_SHARPNESS = 4
_EVENING_STEPS = 5
_DISTRUST = 6
_TINY = 1e-6


@dataclass(frozen=True)
class Graph:
    """Each tensor is images by neighbours. An edge carries its weight both ways."""

    neighbours: Tensor
    weights: Tensor
    """Over the root of the degrees at both ends."""

    @classmethod
    def of(cls, features: Tensor, count: int) -> "Graph":
        """By the cosine of the features, less their mean. The likenesses exist a block of rows at a time."""
        units = nn.functional.normalize(features - features.mean(dim=0), dim=1)
        likenesses, places = [], []
        for rows in torch.arange(len(units), device=units.device).split(max(1, _PAIRS_AT_ONCE // len(units))):
            cosines = (units[rows] @ units.T).nan_to_num_()
            places.append(_nearest(cosines, rows, min(count, len(units) - 1)))
            likenesses.append(cosines.gather(1, places[-1]))
        neighbours = torch.cat(places)
        weights = torch.cat(likenesses).clamp(min=_LEAST_LIKENESS) ** _LIKENESS_POWER
        scales = weights.sum(dim=1).index_add(0, neighbours.flatten(), weights.flatten()).rsqrt()
        return cls(neighbours, weights * scales[:, None] * scales[neighbours])

    def spread(self, guesses: Tensor, share: float) -> Tensor:
        """`guesses` is images by classes. Each takes that share from its neighbours, and keeps the rest."""
        found = guesses
        for _ in range(_SPREADING_STEPS):
            found = share * self._from_neighbours(found) + (1 - share) * guesses
        return _as_shares(found)

    def _from_neighbours(self, values: Tensor) -> Tensor:
        total = torch.zeros_like(values)
        for places, weights in zip(self.neighbours.T, self.weights.T, strict=True):
            total += weights[:, None] * values[places]
            total.index_add_(0, places, weights[:, None] * values)
        return total


def _nearest(cosines: Tensor, rows: Tensor, count: int) -> Tensor:
    """For each of those rows, the places of its largest cosines but its own."""
    ranks = ((cosines + 2) * 2**_COSINE_BITS).long()
    return largest_places(ranks.scatter_(1, rows[:, None], 0), count)


def evenness(guesses: Tensor) -> Tensor:
    """1 where the guesses give each class an equal share, and less by their divergence from that."""
    shares = _sharpened(guesses).mean(dim=0)
    return torch.exp(-_DISTRUST * (shares * (shares * len(shares) + _TINY).log()).sum())


def evened_out(guesses: Tensor) -> Tensor:
    """Sharpened, and then a few of Sinkhorn's steps towards classes of equal size."""
    targets = _sharpened(guesses)
    for _ in range(_EVENING_STEPS):
        targets = _as_shares(targets / (targets.mean(dim=0) * targets.shape[1] + _TINY))
    return targets


def sureness(targets: Tensor) -> Tensor:
    """Each image's weight. They average 1."""
    weights = targets.amax(dim=1).square()
    return weights / weights.mean()


def _sharpened(guesses: Tensor) -> Tensor:
    return _as_shares((guesses / guesses.amax(dim=1, keepdim=True)) ** _SHARPNESS)


def _as_shares(values: Tensor) -> Tensor:
    return values / values.sum(dim=1, keepdim=True)
