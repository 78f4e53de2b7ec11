"""Combines the groups' means into one step: screen by norm, then trim (Paper A, Eq. 5)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fl_core.arrays import Floats
from fl_core.codec import norm
from fl_core.job import Aggregation

_BLOCK = 1 << 14


@dataclass(frozen=True)
class Combination:
    update: Floats
    norms: dict[int, float]
    screened: frozenset[int]
    trimmed: int

    @property
    def median_norm(self) -> float:
        return _low_median(list(self.norms.values()))


def combine(means: Mapping[int, Floats], sizes: Mapping[int, int], rule: Aggregation) -> Combination:
    """Groups are taken in order of number, so that the order of arrival cannot change the result."""
    norms = {number: norm(means[number]) for number in sorted(means)}
    screened = screen(norms, rule.screen_factor)
    kept = [number for number in norms if number not in screened]
    vectors = [means[number] for number in kept]
    if rule.rule == "mean":
        return Combination(weighted_mean(vectors, [sizes[number] for number in kept]), norms, screened, 0)
    trim = min(rule.trim or 0, (len(kept) - 1) // 2)
    return Combination(trimmed_mean(vectors, trim), norms, screened, trim)


def screen(norms: Mapping[int, float], factor: float | None) -> frozenset[int]:
    """The groups whose norm is over `factor` times the median. At least half always pass."""
    if factor is None:
        return frozenset()
    limit = factor * _low_median(list(norms.values()))
    return frozenset(number for number, length in norms.items() if length > limit)


def weighted_mean(vectors: Sequence[Floats], weights: Sequence[int]) -> Floats:
    total = np.zeros_like(vectors[0])
    for vector, weight in zip(vectors, weights, strict=True):
        total += vector * (weight / sum(weights))
    return total


def trimmed_mean(vectors: Sequence[Floats], trim: int) -> Floats:
    """Eq. 5: for each coordinate, the mean without its `trim` lowest and `trim` highest values."""
    result = np.empty_like(vectors[0])
    for start in range(0, len(result), _BLOCK):
        block = np.sort(np.stack([vector[start : start + _BLOCK] for vector in vectors], axis=1))
        result[start : start + _BLOCK] = block[:, trim : len(vectors) - trim].mean(axis=1, dtype=np.float64)
    return result


def _low_median(values: list[float]) -> float:
    """One group's own value. The mean of the middle two could be half an attacker's."""
    return sorted(values)[(len(values) - 1) // 2]
