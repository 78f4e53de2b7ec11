"""Weighted and trimmed means of long vectors, a block at a time."""

from collections.abc import Sequence

import numpy as np

from fl_core.base.arrays import Floats, blocks, is_long

_BLOCK = 1 << 14
# Past this trim a sort is quicker.
_MOST_SIFTED = 5
_SORTED_VALUES = 1 << 17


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
    even = len(set(weights)) == 1
    if even and is_long(len(vectors[0])) and vectors[0].dtype == np.float32:
        from fl_server.strategy.rules import selection_kernel

        return selection_kernel.trimmed_mean(vectors, trim)
    result = np.empty_like(vectors[0])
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
