"""The inverse of the Gaussian distribution function, with no branch, so that a CPU takes many values at once.

For u in (0, 1), let x = 2u − 1 and w = −ln(1 − x²). The quantile over x is a smooth function of w, as Giles observed
("Approximating the erfinv function", 2011). A Möbius map takes w to t in ±1, where one polynomial serves the tails
too. It is fitted here to SciPy's function, and is within 10⁻¹³ of that. Every value takes the same time.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray
from scipy.special import erfcinv, erfinv

from fl_core.base.arrays import Floats
from fl_core.base.compiling import kernel

# A uniform of 52 bits gives a w of at most 51 ln 2.
_LARGEST_W = 35.4
_POLE = 9.0
_STRETCH = 2 * (_LARGEST_W + _POLE) / _LARGEST_W
_DEGREE = 35
_MANTISSA_BITS = 52
_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _quantile_over_x(t: Floats) -> Floats:
    w = _POLE * (t + 1) / (_STRETCH - (t + 1))
    x = np.sqrt(-np.expm1(-w))
    # Near 1, x has lost the digits that 1 − x needs.
    return math.sqrt(2) * np.where(x < 0.5, erfinv(x), erfcinv(np.exp(-w) / (1 + x))) / x


def _fitted() -> tuple[float, ...]:
    """Highest power first."""
    nodes = chebyshev.chebpts1(20 * _DEGREE)
    return tuple(chebyshev.cheb2poly(chebyshev.chebfit(nodes, _quantile_over_x(nodes), _DEGREE))[::-1].tolist())


_QUANTILE = _fitted()
# ln m = 2 artanh(s), with s = (m − 1) / (m + 1). This is its series in s².
_LOGARITHM = tuple(2 / power for power in range(19, 0, -2))


@kernel("contract")
def add_normals(total: Floats, words: NDArray[np.uint64]) -> None:
    """Adds a standard Gaussian to each value, from the top 52 bits of its word.

    Three short loops are quicker than one long one, in which each operation would wait for the last.
    """
    scratch = np.empty(len(total))
    for index in range(len(total)):
        u = _uniform(words[index])
        scratch[index] = -_logarithm(4 * u * (1 - u))
    for index in range(len(total)):
        w = scratch[index]
        scratch[index] = _STRETCH * w / (w + _POLE) - 1
    for index in range(len(total)):
        total[index] += (2 * _uniform(words[index]) - 1) * _polynomial(_QUANTILE, scratch[index])


@kernel()
def _uniform(word: np.uint64) -> float:
    return (np.int64(word >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel("contract")
def _logarithm(value: float) -> float:
    """The C library's takes one value at a time."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> _MANTISSA_BITS
    mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    return exponent * math.log(2) + s * _polynomial(_LOGARITHM, s * s)


@kernel("contract")
def _polynomial(coefficients: tuple[float, ...], at: float) -> float:
    """Of an even number of coefficients. The odd and the even powers are two chains, which a CPU runs side by side."""
    square = at * at
    odd = coefficients[0]
    even = coefficients[1]
    for index in range(2, len(coefficients), 2):
        odd = odd * square + coefficients[index]
        even = even * square + coefficients[index + 1]
    return odd * at + even
