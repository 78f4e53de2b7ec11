"""Randomness that an observer cannot predict: the keystream of AES-256-CTR."""

import hashlib
import json
import math
import os

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from scipy.special import ndtri

from fl_core.base.arrays import BLOCK, Floats, Integers, RingElements, blocks

_POISSON_DEVIATIONS = 9
_DRAWS_SUMMED = 4
# Noise is drawn at every step, so it repays the compiled kernel on shorter vectors than other work does.
_LEAST_COMPILED_DRAW = 1 << 15
_ZEROS = memoryview(bytes(4 * BLOCK))
_AES_BLOCK = 16
_BEFORE_GCM = 2 * _AES_BLOCK


def keystream(key: bytes) -> CipherContext:
    """Encrypting zeros gives the stream. The counter starts at 0, so a key serves one stream."""
    return Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()


class BulkKeystream:
    """The first 64 GB of `keystream`, as 32-bit words.

    With a nonce of zeros, GCM's stream is CTR's from its third block on. OpenSSL uses a CPU's wide AES instructions
    only for GCM, which is then twice as fast. Its tag is never read.
    """

    def __init__(self, key: bytes) -> None:
        self._opening = keystream(key).update(bytes(_BEFORE_GCM))
        self._rest = Cipher(algorithms.AES256(key), modes.GCM(bytes(12))).encryptor()

    @staticmethod
    def buffer(count: int) -> RingElements:
        """For that many words. `cryptography` wants room for one more block."""
        return np.empty(count + _AES_BLOCK // 4, "<u4")

    def words(self, count: int, buffer: RingElements | None = None) -> RingElements:
        """The next ones. They are a view of the buffer."""
        buffer = self.buffer(count) if buffer is None else buffer
        space = buffer.data.cast("B")
        size, done = 4 * count, 0
        if self._opening:
            done = min(size, len(self._opening))
            space[:done] = self._opening[:done]
            self._opening = self._opening[done:]
        while done < size:
            done += self._rest.update_into(_ZEROS[: size - done], space[done:])
        return buffer[:count]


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
        scale = std / math.sqrt(_DRAWS_SUMMED)
        if count >= _LEAST_COMPILED_DRAW:
            return _compiled_sums(BulkKeystream(self.take(32)), count, scale)
        total = np.zeros(count)
        for _ in range(_DRAWS_SUMMED):
            total += ndtri(self.uniform(count))
        return total * scale

    def skellam(self, count: int, variance: float) -> Integers:
        """The difference of two Poisson draws. Sums of such noise are Skellam again."""
        cumulative = _poisson_cdf(variance / 2)
        first, second = (np.searchsorted(cumulative, self.uniform(count)) for _ in range(2))
        return first.astype(np.int64) - second


def _compiled_sums(stream: BulkKeystream, count: int, scale: float) -> Floats:
    from fl_core.base.normal_kernel import add_normals

    total = np.zeros(count)
    buffer = stream.buffer(BLOCK)
    for block in blocks(count, BLOCK // 2):
        part = total[block]
        for _ in range(_DRAWS_SUMMED):
            add_normals(part, stream.words(2 * len(part), buffer).view("<u8"))
        part *= scale
    return total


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
