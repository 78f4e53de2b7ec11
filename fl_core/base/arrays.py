"""Names for the array types that cross module boundaries."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.signedinteger[Any]]
RingElements = NDArray[np.uint32]
Flags = NDArray[np.bool_]
Where = Integers | slice
"""Some places in a vector. A slice, where it can be one, costs no copy."""

# A few arrays of this many values stay in the cache, and so a chain of operations reads memory only once.
BLOCK = 1 << 15
_LONG = 1 << 17


def is_long(count: int) -> bool:
    """Whether a round's work on that many values repays loading the compiled kernels."""
    return count >= _LONG


def blocks(length: int, size: int = BLOCK) -> Iterator[slice]:
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def in_parts(rows: Integers, most: int) -> list[Integers]:
    """The fewest of at most that size, and as even as can be."""
    return np.array_split(rows, -(-len(rows) // most))
