"""Adds ring elements under encryption, with TenSEAL's BFV. It is exact on integers.

CKKS is not used: its decryptions are approximate, and their error can give the key away.
"""

import functools
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from fl_core.base.arrays import RingElements
from fl_core.base.attachments import Attachment
from fl_core.base.errors import ProtocolError, Reason, missing_extra

# With SEAL's default modulus for this degree, which it rates at 128 bits of security.
_SLOTS = 4096
# A prime that allows batching, and is over twice the sum of 128 values of 32 bits, so that none wraps.
_PLAIN_MODULUS = 2199023190017
# A block is about 88,500 bytes.
_LARGEST_BLOCK_BYTES = 90_000
_LENGTH = struct.Struct("<I")
# SEAL 4's format: a header's size, where it names its compression, and what a ciphertext has before its coefficients.
_HEADER_BYTES, _MODE, _PLAIN, _ZSTD, _FIELDS_BYTES = 16, 5, 0, 2, 73
_INFLATED_BYTES = _FIELDS_BYTES + _HEADER_BYTES + 8 + 2 * 2 * _SLOTS * 8


def largest_size(values: int) -> int:
    return -(-values // _SLOTS) * _LARGEST_BLOCK_BYTES


def _tenseal() -> Any:
    try:
        import tenseal
    except ImportError:
        raise missing_extra("scheme: homomorphic", "homomorphic") from None
    return tenseal


def _new_context() -> Any:
    library = _tenseal()
    return library.context(library.SCHEME_TYPE.BFV, _SLOTS, plain_modulus=_PLAIN_MODULUS, n_threads=1)


@functools.cache
def _parameters_id() -> list[int]:
    """SEAL's hash of the scheme, the degree and the moduli."""
    return _tenseal().bfv_vector(_new_context(), [0]).ciphertext()[0].parms_id()


class SecretKey:
    """It is never stored, and only its public half is ever serialised."""

    def __init__(self) -> None:
        self._context = _new_context()
        self.public: bytes = self._context.serialize(
            save_secret_key=False, save_galois_keys=False, save_relin_keys=False
        )

    def decrypt(self, ciphertexts: Attachment, length: int) -> RingElements:
        values = [np.array(block.decrypt(), np.int64) for block in _blocks(self._context, ciphertexts, length)]
        return np.concatenate(values).astype(np.uint32)


class PublicKey:
    def __init__(self, serialised: bytes) -> None:
        try:
            self._context = _tenseal().context_from(serialised, n_threads=1)
            usable = self._context.has_public_key() and not self._context.has_secret_key()
            probe = next(_blocks(self._context, self.encrypt(np.zeros(1, np.uint32)), 1))
            usable = usable and probe.ciphertext()[0].parms_id() == _parameters_id()
        except (ValueError, RuntimeError, TypeError, ProtocolError):
            usable = False
        if not usable:
            raise ProtocolError(
                Reason.BAD_MESSAGE,
                "the key holder's key is from another version of TenSEAL, is malformed, or is not only a public one",
            )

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

    def add(self, ciphertexts: Attachment) -> None:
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


def _blocks(context: Any, ciphertexts: Attachment, length: int) -> Iterator[Any]:
    """Each has the shape of a fresh one. TenSEAL would take others, and then fail on an honest member's."""
    place = 0
    for start in range(0, max(1, length), _SLOTS):
        try:
            (size,) = _LENGTH.unpack(ciphertexts[place : place + _LENGTH.size])
            place += _LENGTH.size + size
            _require_one_ciphertext(content := ciphertexts[place - size : place], slots := min(_SLOTS, length - start))
            block = _tenseal().bfv_vector_from(context, content)
            shapes = [(own.size(), own.coeff_modulus_size(), own.is_ntt_form()) for own in block.ciphertext()]
        except (ValueError, RuntimeError, struct.error):
            raise _malformed() from None
        if (block.size(), shapes) != (slots, [(2, 2, False)]):
            raise _malformed()
        yield block
    if place != len(ciphertexts):
        raise _malformed()


def _require_one_ciphertext(block: bytes, slots: int) -> None:
    """TenSEAL inflates whatever it is given, so that a few kilobytes could take gigabytes.

    A block is a protobuf of its size and one ciphertext. That is SEAL's header and a zstd frame, in which the
    coefficients have a header of their own.
    """
    import zstandard

    counted = b"\x0a" + bytes([len(_varint(slots))]) + _varint(slots) + b"\x12"
    ciphertext = block[len(counted) + 3 :]
    if len(block) > _LARGEST_BLOCK_BYTES or block != counted + _varint(len(ciphertext)) + ciphertext:
        raise _malformed()
    try:
        frames = zstandard.ZstdDecompressor().stream_reader(ciphertext[_HEADER_BYTES:], read_across_frames=True)
        inflated = frames.read(_INFLATED_BYTES + 1)
    except zstandard.ZstdError:
        raise _malformed() from None
    if len(inflated) != _INFLATED_BYTES or (ciphertext[_MODE], inflated[_FIELDS_BYTES + _MODE]) != (_ZSTD, _PLAIN):
        raise _malformed()


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _malformed() -> ProtocolError:
    return ProtocolError(Reason.WRONG_LENGTH, "the ciphertexts are malformed, or not of the round's length")
