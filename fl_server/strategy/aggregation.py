"""The rules that combine the groups' means into one step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist, squareform

from fl_core.base.arrays import Floats, blocks
from fl_core.job.sections.aggregation import Aggregation
from fl_core.vectors.codec import clip_norm
from fl_server.strategy.screening import Screening

_BLOCK = 1 << 14
# Past this trim a sort is quicker.
_MOST_SIFTED = 5
_SORTED_VALUES = 1 << 17


@dataclass(frozen=True)
class Combination:
    update: Floats
    counted: tuple[int, ...]
    """The groups that passed the screen and, under Multi-Krum, the vote."""
    trimmed: int = 0
    """How many values were cut from each end of each coordinate."""

    def alike(self, means: Mapping[int, Floats], weights: Mapping[int, float]) -> Floats:
        """Combines what came with the updates, from the same groups and under the same trim."""
        return trimmed_mean([means[n] for n in self.counted], self.trimmed, [weights[n] for n in self.counted])


def combine(
    means: Mapping[int, Floats], weights: Mapping[int, float], rule: Aggregation, screening: Screening
) -> Combination:
    """Groups are taken in order of number, so that the order of arrival cannot change the result."""
    numbers, trim = sorted(means), 0
    kept = [number for number in numbers if number not in screening.screened]
    if rule.rule == "multi_krum":
        # On every group that arrived: its guarantee needs 2f + 3 of them, which the screen may not leave.
        scores = krum_scores([means[number] for number in numbers], rule.bad_groups(len(numbers)))
        ranked = [numbers[index] for index in np.argsort(scores, kind="stable")]
        best = ranked[: len(numbers) - rule.bad_groups(len(numbers))]
        kept = [number for number in kept if number in best] or kept
    elif rule.rule != "mean":
        # The median is the trimmed mean that trims all it can.
        trim = min(rule.bad_groups(len(numbers)), (len(kept) - 1) // 2)
    bounded = [clip_norm(means[number], screening.limit) for number in kept]
    return Combination(trimmed_mean(bounded, trim, [weights[number] for number in kept]), tuple(kept), trim)


def weighted_mean(vectors: Sequence[Floats], weights: Sequence[float]) -> Floats:
    if len(vectors) == 1:
        return vectors[0]
    total, whole = np.zeros_like(vectors[0]), sum(weights)
    for block in blocks(len(total)):
        for vector, weight in zip(vectors, weights, strict=True):
            total[block] += vector[block] * (weight / whole)
    return total


def trimmed_mean(vectors: Sequence[Floats], trim: int, weights: Sequence[float] | None = None) -> Floats:
    """Paper A, Eq. 5: for each coordinate, the mean without its `trim` lowest and `trim` highest values.

    Weights act on what is left, so none can keep a value from being trimmed.
    """
    weights = weights or [1] * len(vectors)
    if trim == 0:
        return weighted_mean(vectors, weights)
    result, even = np.empty_like(vectors[0]), len(set(weights)) == 1
    sifted = even and trim <= _MOST_SIFTED
    for block in blocks(len(result), _BLOCK if sifted else max(256, _SORTED_VALUES // len(vectors))):
        parts = [vector[block] for vector in vectors]
        if sifted:
            result[block] = _sifted_mean(parts, trim)
        elif even:
            (rows := np.array(parts)).sort(axis=0)
            result[block] = rows[trim:-trim].sum(axis=0) / (len(parts) - 2 * trim)
        else:
            rows = np.stack(parts, axis=1)
            left = np.argsort(rows, kind="stable")[:, trim:-trim]
            values = np.take_along_axis(rows, left, axis=1)
            result[block] = np.average(values, axis=1, weights=np.array(weights)[left])
    return result


def _sifted_mean(parts: Sequence[Floats], trim: int) -> Floats:
    """Each value passes the lowest and the highest so far, and what falls through is added.

    To add them all and subtract the extremes would let one huge value wipe out the digits of the rest.
    """
    lowest: list[Floats] = []
    highest: list[Floats] = []
    total, spare = np.zeros_like(parts[0]), np.empty_like(parts[0])
    for part in parts:
        value = part.copy()
        for held, keep, let_go in ((lowest, np.minimum, np.maximum), (highest, np.maximum, np.minimum)):
            for extreme in held:
                let_go(extreme, value, out=spare)
                keep(extreme, value, out=extreme)
                value, spare = spare, value
            if len(held) < trim:
                held.append(value)
                break
        else:
            total += value
    return total / (len(parts) - 2 * trim)


def krum_scores(vectors: Sequence[Floats], bad: int) -> Floats:
    """Each vector's summed squared distance to its n − f − 2 nearest others (Blanchard et al., 2017)."""
    squared = np.zeros((len(vectors), len(vectors)))
    for start in range(0, len(vectors[0]), _BLOCK):
        squared += squareform(pdist(np.stack([vector[start : start + _BLOCK] for vector in vectors]), "sqeuclidean"))
    return np.sort(squared)[:, 1 : len(vectors) - bad - 1].sum(axis=1)
