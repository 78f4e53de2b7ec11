"""Shamir's secret sharing of 32-byte secrets, over the smallest prime above 2**256."""

import functools
from collections.abc import Mapping

from fl_core.base.randomness import SecureRandom

PRIME = 2**256 + 297
SECRET_BYTES, SHARE_BYTES = 32, 33


def split(secret: bytes, holders: int, threshold: int, rng: SecureRandom) -> list[bytes]:
    """Holder `i`, counting from 0, gets the polynomial's value at `i + 1`."""
    # 512 random bits a coefficient leave no bias after the reduction.
    coefficients = [int.from_bytes(rng.take(64), "big") % PRIME for _ in range(threshold - 1)]
    coefficients.append(int.from_bytes(secret, "big"))
    return [_evaluate(coefficients, holder + 1).to_bytes(SHARE_BYTES, "big") for holder in range(holders)]


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Wrong shares give a wrong secret, so the caller checks it against a commitment."""
    weights = _lagrange_at_zero(tuple(holder + 1 for holder in shares))
    terms = (weight * int.from_bytes(share, "big") for weight, share in zip(weights, shares.values(), strict=True))
    return (sum(terms) % PRIME).to_bytes(SHARE_BYTES, "big")[-SECRET_BYTES:]


def _evaluate(coefficients: list[int], point: int) -> int:
    value = 0
    for coefficient in coefficients:
        value = (value * point + coefficient) % PRIME
    return value


@functools.lru_cache(maxsize=32)
def _lagrange_at_zero(points: tuple[int, ...]) -> tuple[int, ...]:
    weights = []
    for point in points:
        numerator = denominator = 1
        for other in points:
            if other != point:
                numerator, denominator = numerator * other, denominator * (other - point)
        weights.append(numerator * pow(denominator, -1, PRIME) % PRIME)
    return tuple(weights)
