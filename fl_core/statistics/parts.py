"""The two things that a record can add to: one cell of several, or a sum of real numbers.

Each part states the most that one record moves it, which is what DP's noise is sized on. A site adds up its records in
floats and rounds the total once.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fl_core.base.arrays import Floats, Integers

_DIGIT_BITS = 4
_DIGITS = 12
_NOISED_SCALE = 64

MAX_RECORDS = 2**31 // _NOISED_SCALE // 2
"""In one group's sum. More could wrap the ring, with the noise on top."""


@dataclass(frozen=True)
class Sum:
    """What one part comes to over all sites, in records."""

    values: Floats
    variance: float
    """Of the noise in each value."""


class Part(Protocol):
    @property
    def length(self) -> int: ...

    @property
    def bound(self) -> float: ...

    def decoded(self, total: Integers, variance: float) -> Sum: ...


@dataclass(frozen=True)
class Cells:
    """A record adds 1 to one of them."""

    length: int
    bound = 1.0

    def of(self, places: Integers) -> Floats:
        return np.bincount(places, minlength=self.length).astype(np.float64)

    def decoded(self, total: Integers, variance: float) -> Sum:
        return Sum(total.astype(np.float64), variance)


@dataclass(frozen=True)
class ExactReals:
    """A record adds a vector of at most 1 in ℓ2. The ring is too narrow for a float, so each digit has its own sum."""

    size: int
    bound = math.inf

    @property
    def length(self) -> int:
        return self.size * _DIGITS

    def of(self, vectors: Floats) -> Floats:
        """Records by `size`."""
        fixed = np.rint(np.abs(vectors) * 2 ** (_DIGIT_BITS * _DIGITS - 1)).astype(np.int64)
        signs = np.sign(vectors)
        digits = ((fixed >> _DIGIT_BITS * place) % 2**_DIGIT_BITS for place in range(_DIGITS))
        return np.concatenate([(signs * own).sum(axis=0) for own in digits])

    def decoded(self, total: Integers, variance: float) -> Sum:
        worth = 2.0 ** (_DIGIT_BITS * (np.arange(_DIGITS) - _DIGITS) + 1)
        return Sum(worth @ total.reshape(_DIGITS, self.size), variance)


@dataclass(frozen=True)
class NoisedReals:
    """The same, on a grid that is far finer than the noise."""

    size: int

    @property
    def length(self) -> int:
        return self.size

    @property
    def bound(self) -> float:
        """Rounding can move two sites' totals apart by one more step in each value."""
        return _NOISED_SCALE + math.sqrt(self.size)

    def of(self, vectors: Floats) -> Floats:
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        return _NOISED_SCALE * (vectors / np.maximum(norms, 1)).sum(axis=0)

    def decoded(self, total: Integers, variance: float) -> Sum:
        return Sum(total / _NOISED_SCALE, variance / _NOISED_SCALE**2)


Reals = ExactReals | NoisedReals


def reals(size: int, *, noised: bool) -> Reals:
    return NoisedReals(size) if noised else ExactReals(size)
