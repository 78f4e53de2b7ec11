"""Adds ring elements under encryption, with TenSEAL's BFV. It is exact on integers.

CKKS is not used: its decryptions are approximate, and their error can give the key away.
"""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from fl_core.arrays import RingElements
from fl_core.errors import ProtocolError, Reason, missing_extra

# With SEAL's default modulus for this degree, which it rates at 128 bits of security.
_SLOTS = 4096
# A prime that allows batching, and is over twice the sum of 128 values of 32 bits, so that none wraps.
_PLAIN_MODULUS = 2199023190017
# A block is about 88,500 bytes.
_LARGEST_BLOCK_BYTES = 90_000
_LENGTH = struct.Struct("<I")


def largest_size(values: int) -> int:
    return -(-values // _SLOTS) * _LARGEST_BLOCK_BYTES


def _tenseal() -> Any:
    try:
        import tenseal
    except ImportError:
        raise missing_extra("scheme: homomorphic", "homomorphic") from None
    return tenseal


class SecretKey:
    """It is never stored, and only its public half is ever serialised."""

    def __init__(self) -> None:
        library = _tenseal()
        self._context = library.context(library.SCHEME_TYPE.BFV, _SLOTS, plain_modulus=_PLAIN_MODULUS, n_threads=1)
        self.public: bytes = self._context.serialize(
            save_secret_key=False, save_galois_keys=False, save_relin_keys=False
        )

    def decrypt(self, ciphertexts: bytes, length: int) -> RingElements:
        values = [np.array(block.decrypt(), np.int64) for block in _blocks(self._context, ciphertexts, length)]
        return np.concatenate(values).astype(np.uint32)


class PublicKey:
    def __init__(self, serialised: bytes) -> None:
        try:
            self._context = _tenseal().context_from(serialised, n_threads=1)
            usable = self._context.has_public_key() and not self._context.has_secret_key()
            usable = (
                usable and self._encrypted(np.zeros(1, np.uint32))[0].ciphertext()[0].poly_modulus_degree() == _SLOTS
            )
        except (ValueError, RuntimeError, TypeError):
            usable = False
        if not usable:
            raise ProtocolError(Reason.BAD_MESSAGE, "the key holder's key is malformed, or is not only a public one")

    def encrypt(self, values: RingElements) -> bytes:
        return _joined(self._encrypted(values))

    def zeros(self, length: int) -> "EncryptedTotal":
        return EncryptedTotal(self._context, self._encrypted(np.zeros(length, np.uint32)), length)

    def _encrypted(self, values: RingElements) -> list[Any]:
        blocks = np.split(values, range(_SLOTS, len(values), _SLOTS))
        return [_tenseal().bfv_vector(self._context, block.tolist()) for block in blocks]


class EncryptedTotal:
    def __init__(self, context: Any, blocks: list[Any], length: int) -> None:
        self._context, self._blocks, self._length = context, blocks, length

    def add(self, ciphertexts: bytes) -> None:
        """All of them, or none."""
        given = _blocks(self._context, ciphertexts, self._length)
        try:
            self._blocks = [total + block for total, block in zip(self._blocks, given, strict=True)]
        except (ValueError, RuntimeError):
            raise _malformed() from None

    def serialised(self) -> bytes:
        return _joined(self._blocks)


def _joined(blocks: list[Any]) -> bytes:
    return b"".join(_LENGTH.pack(len(content := block.serialize())) + content for block in blocks)


def _blocks(context: Any, ciphertexts: bytes, length: int) -> Iterator[Any]:
    """Each has the shape of a fresh one. TenSEAL would take others, and then fail on an honest member's."""
    place = 0
    for start in range(0, max(1, length), _SLOTS):
        try:
            (size,) = _LENGTH.unpack_from(ciphertexts, place)
            place += _LENGTH.size + size
            block = _tenseal().bfv_vector_from(context, ciphertexts[place - size : place])
            shapes = [(own.size(), own.coeff_modulus_size(), own.is_ntt_form()) for own in block.ciphertext()]
        except (ValueError, RuntimeError, struct.error):
            raise _malformed() from None
        if (block.size(), shapes) != (min(_SLOTS, length - start), [(2, 2, False)]):
            raise _malformed()
        yield block
    if place != len(ciphertexts):
        raise _malformed()


def _malformed() -> ProtocolError:
    return ProtocolError(Reason.WRONG_LENGTH, "the ciphertexts are malformed, or not of the round's length")
