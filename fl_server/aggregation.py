"""The rules that combine the groups' means into one step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist, squareform

from fl_core.arrays import Floats
from fl_core.codec import clip_norm
from fl_core.job_sections import Aggregation
from fl_server.screening import Screening

_BLOCK = 1 << 14


@dataclass(frozen=True)
class Combination:
    update: Floats
    trimmed: int = 0
    """How many values were cut from each end of each coordinate."""
    outvoted: frozenset[int] = frozenset()
    """The groups that passed the screen, and that Multi-Krum left out."""


def combine(
    means: Mapping[int, Floats], sizes: Mapping[int, int], rule: Aggregation, screening: Screening
) -> Combination:
    """Groups are taken in order of number, so that the order of arrival cannot change the result."""
    numbers = sorted(means)
    kept = {number: clip_norm(means[number], screening.limit) for number in numbers if number not in screening.screened}
    if rule.rule == "mean":
        return Combination(weighted_mean(list(kept.values()), [sizes[number] for number in kept]))
    if rule.rule == "multi_krum":
        # On every group that arrived: its guarantee needs 2f + 3 of them, which the screen may not leave.
        scores = krum_scores([means[number] for number in numbers], rule.bad_groups(len(numbers)))
        ranked = [numbers[index] for index in np.argsort(scores, kind="stable")]
        best = ranked[: len(numbers) - rule.bad_groups(len(numbers))]
        chosen = [number for number in kept if number in best] or list(kept)
        update = weighted_mean([kept[number] for number in chosen], [1] * len(chosen))
        return Combination(update, outvoted=frozenset(kept.keys() - set(chosen)))
    # The median is the trimmed mean that trims all it can.
    trim = min(rule.bad_groups(len(numbers)), (len(kept) - 1) // 2)
    return Combination(trimmed_mean(list(kept.values()), trim), trim)


def combine_alike(
    means: Mapping[int, Floats], sizes: Mapping[int, int], rule: Aggregation, screening: Screening, done: Combination
) -> Floats:
    """What came with the updates, from the same groups and under the same trim."""
    kept = sorted(means.keys() - screening.screened - done.outvoted)
    if rule.rule == "mean":
        return weighted_mean([means[number] for number in kept], [sizes[number] for number in kept])
    return trimmed_mean([means[number] for number in kept], done.trimmed)


def weighted_mean(vectors: Sequence[Floats], weights: Sequence[int]) -> Floats:
    total, whole = np.zeros_like(vectors[0]), sum(weights)
    for vector, weight in zip(vectors, weights, strict=True):
        total += vector * (weight / whole)
    return total


def trimmed_mean(vectors: Sequence[Floats], trim: int) -> Floats:
    """Paper A, Eq. 5: for each coordinate, the mean without its `trim` lowest and `trim` highest values."""
    result = np.empty_like(vectors[0])
    for start in range(0, len(result), _BLOCK):
        block = np.sort(np.stack([vector[start : start + _BLOCK] for vector in vectors], axis=1))
        result[start : start + _BLOCK] = block[:, trim : len(vectors) - trim].mean(axis=1, dtype=np.float64)
    return result


def krum_scores(vectors: Sequence[Floats], bad: int) -> Floats:
    """Each vector's summed squared distance to its n − f − 2 nearest others (Blanchard et al., 2017)."""
    squared = np.zeros((len(vectors), len(vectors)))
    for start in range(0, len(vectors[0]), _BLOCK):
        squared += squareform(pdist(np.stack([vector[start : start + _BLOCK] for vector in vectors]), "sqeuclidean"))
    return np.sort(squared)[:, 1 : len(vectors) - bad - 1].sum(axis=1)
