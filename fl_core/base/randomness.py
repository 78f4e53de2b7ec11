"""Randomness that an observer cannot predict: the keystream of AES-256-CTR."""

import hashlib
import json
import math
import os

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from scipy.special import ndtri

from fl_core.base.arrays import Floats, Integers

_POISSON_DEVIATIONS = 9


def keystream(key: bytes) -> CipherContext:
    """Encrypting zeros gives the stream. The counter starts at 0, so a key serves one stream."""
    return Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()


def derive_seed(*parts: str | int) -> int:
    """A public seed for what should repeat from run to run. Never for noise, keys or DP sampling."""
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:8], "big") >> 1


class SecureRandom:
    """Keyed by the operating system. Only the simulator and the tests give a key of their own."""

    def __init__(self, key: bytes | None = None, taken: int = 0) -> None:
        self._seeded = key is not None
        self._key = os.urandom(32) if key is None else key
        self._stream, self._taken = keystream(self._key), 0
        self.take(taken)

    def __reduce__(self) -> tuple[type["SecureRandom"], tuple[bytes, int]]:
        """For the simulator's workers. A copy of a real one would give two releases the same noise."""
        if not self._seeded:
            raise TypeError("a generator that the operating system keyed cannot be copied")
        return SecureRandom, (self._key, self._taken)

    def take(self, count: int) -> bytes:
        self._taken += count
        return self._stream.update(bytes(count))

    def twin(self) -> "SecureRandom":
        """One that will make the same draws as this one. Only for doing again work whose result was thrown away."""
        return self._child(self._key, self._taken)

    def fork(self) -> "SecureRandom":
        """An independent generator, for another thread."""
        return self._child(self.take(32), 0)

    def _child(self, key: bytes, taken: int) -> "SecureRandom":
        child = SecureRandom(key, taken)
        child._seeded = self._seeded
        return child

    def uniform(self, count: int) -> Floats:
        """Doubles strictly between 0 and 1, symmetric about a half."""
        words = np.frombuffer(self.take(8 * count), "<u8")
        return ((words >> np.uint64(12)).astype(np.float64) + 0.5) * 2.0**-52

    def generator(self) -> np.random.Generator:
        """NumPy's, from a secret seed. It is quick, and is for stochastic rounding and never for noise."""
        return np.random.default_rng([int.from_bytes(self.take(16), "big"), 1])

    def normal(self, count: int, std: float) -> Floats:
        """Gaussian noise, as the sum of four draws.

        One floating-point draw can be inverted to tell which value it was added to. A sum of four
        cannot in practice; it is the defence of Opacus's `secure_mode`.
        """
        total = ndtri(self.uniform(count))
        for _ in range(3):
            total += ndtri(self.uniform(count))
        return total * (std / 2)

    def skellam(self, count: int, variance: float) -> Integers:
        """The difference of two Poisson draws. Sums of such noise are Skellam again."""
        cumulative = _poisson_cdf(variance / 2)
        first, second = (np.searchsorted(cumulative, self.uniform(count)) for _ in range(2))
        return first.astype(np.int64) - second


def _poisson_cdf(mean: float) -> Floats:
    """The distribution function over the counts that a double can tell from impossible.

    It is built from the ratios of neighbouring masses, which stay accurate at means where the
    closed form loses its digits. The table's offset cancels in a difference of two draws.
    """
    reach = _POISSON_DEVIATIONS * math.sqrt(mean) + 30
    counts = np.arange(max(0, math.floor(mean - reach)) + 1, math.ceil(mean + reach), dtype=np.float64)
    log_mass = np.concatenate([[0.0], np.cumsum(np.log(mean / counts))])
    cumulative = np.cumsum(np.exp(log_mass - log_mass.max()))
    return cumulative / cumulative[-1]
