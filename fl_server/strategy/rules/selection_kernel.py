"""The trimmed mean of many coordinates at once, by a comparison network.

A network compares the same pairs of rows whatever they hold. So it has no branch, and one instruction serves a dozen
coordinates.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from numba.typed import List

from fl_core.base.arrays import Floats, Integers
from fl_core.base.compiling import kernel

_TILE = 256
Pair = tuple[int, int]
"""Two rows. The first takes the lower value."""


def trimmed_mean(vectors: Sequence[Floats], trim: int) -> Floats:
    """Of finite float32 vectors."""
    if len({vector.shape for vector in vectors}) != 1 or not 0 < 2 * trim < len(vectors):
        raise ValueError("the vectors differ in length, or are too few to trim")
    result = np.empty(len(vectors[0]), np.float32)
    rows = List([np.require(vector, np.float32, ["C", "W"]) for vector in vectors])
    _trim(rows, network(len(vectors), trim), trim, result)
    return result


@functools.lru_cache(maxsize=16)
def network(count: int, trim: int) -> Integers:
    """Pairs that take the `trim` lowest values to the first rows, and the highest to the last."""
    sorting = _pruned(list(_merge_exchange(count)), count, trim)
    is_sifting_shorter = 2 * trim * (count - trim) < len(sorting)
    return np.array(list(_sifting(count, trim)) if is_sifting_shorter else sorting, np.int32)


def _sifting(count: int, trim: int) -> Iterator[Pair]:
    for low in range(trim):
        high = count - 1 - low
        yield from ((low, other) for other in range(low + 1, high + 1))
        yield from ((other, high) for other in range(low + 1, high))


def _merge_exchange(count: int) -> Iterator[Pair]:
    """Batcher's sort, as in Knuth's Algorithm 5.2.2M."""
    top = 1 << ((count - 1).bit_length() - 1)
    bit = top
    while bit:
        span, wanted, distance = top, 0, bit
        while distance:
            yield from ((row, row + distance) for row in range(count - distance) if row & bit == wanted)
            span, wanted, distance = span // 2, bit, span - bit
        bit //= 2


def _pruned(pairs: list[Pair], count: int, trim: int) -> list[Pair]:
    """Without those that only order the low, the middle or the high values among themselves."""
    parts: list[int | None] = [(row >= trim) + (row >= count - trim) for row in range(count)]
    kept = []
    for first, second in reversed(pairs):
        if parts[first] is None or parts[first] != parts[second]:
            kept.append((first, second))
            parts[first] = parts[second] = None
    return kept[::-1]


@kernel()
def _trim(vectors: Sequence[Floats], pairs: Integers, trim: int, result: Floats) -> None:
    """Indices are unsigned, or Numba would test each for a minus sign, and take one value at a time."""
    count = len(vectors)
    tile = np.zeros((count, _TILE), np.float32)
    total = np.empty(_TILE, np.float32)
    for start in range(0, len(result), _TILE):
        width = min(_TILE, len(result) - start)
        for row in range(count):
            vector = vectors[row]
            for column in range(np.uint64(width)):
                tile[row, column] = vector[np.uint64(start) + column]
        for pair in range(len(pairs)):
            first = np.uint32(pairs[pair, 0])
            second = np.uint32(pairs[pair, 1])
            for column in range(_TILE):
                one = tile[first, column]
                other = tile[second, column]
                tile[first, column] = one if one < other else other
                tile[second, column] = one if one > other else other
        total[:] = 0
        for row in range(trim, count - trim):
            for column in range(_TILE):
                total[column] += tile[row, column]
        for column in range(np.uint64(width)):
            result[np.uint64(start) + column] = total[column] / np.float32(count - 2 * trim)
