"""Keys and masks: X25519, HKDF-SHA256 to full 256-bit keys, and AES-256-CTR.

Masks are added modulo 2**32. Every narrower ring divides that, so they cancel there too.
"""

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fl_core.arrays import RingElements
from fl_core.randomness import keystream

_BLOCK_WORDS = 1 << 15  # 128 KiB stays in the cache
_ZEROS = memoryview(bytes(4 * _BLOCK_WORDS))
_PROBE = X25519PrivateKey.from_private_bytes(bytes(range(32)))


def public_key(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def is_usable_key(key: bytes) -> bool:
    """A point of small order would give every peer the same, known, shared secret."""
    try:
        _PROBE.exchange(X25519PublicKey.from_public_bytes(key))
    except ValueError:
        return False
    return True


def agree(secret: bytes, peer_key: bytes, *, salt: bytes, purpose: str) -> bytes:
    shared = X25519PrivateKey.from_private_bytes(secret).exchange(X25519PublicKey.from_public_bytes(peer_key))
    return _derive(shared, salt, purpose)


def add_own_mask(total: RingElements, seed: bytes, *, salt: bytes, sign: int) -> None:
    _add_mask(total, _derive(seed, salt, "own mask"), sign)


def add_pair_mask(
    total: RingElements, secret: bytes, peer_key: bytes, *, salt: bytes, seat: int, peer_seat: int
) -> None:
    """The lower seat adds the pair's mask and the higher one subtracts it."""
    purpose = f"pair mask {min(seat, peer_seat)} {max(seat, peer_seat)}"
    _add_mask(total, agree(secret, peer_key, salt=salt, purpose=purpose), 1 if seat < peer_seat else -1)


def _derive(material: bytes, salt: bytes, purpose: str) -> bytes:
    return HKDF(hashes.SHA256(), 32, salt, f"shieldwall.v1 {purpose}".encode()).derive(material)


def _add_mask(total: RingElements, key: bytes, sign: int) -> None:
    stream, buffer = keystream(key), bytearray(len(_ZEROS) + 16)
    operation = np.add if sign > 0 else np.subtract
    for start in range(0, len(total), _BLOCK_WORDS):
        block = total[start : start + _BLOCK_WORDS]
        stream.update_into(_ZEROS[: block.nbytes], buffer)
        operation(block, np.frombuffer(buffer, "<u4", len(block)), out=block)
