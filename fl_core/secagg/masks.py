"""Keys and masks: X25519, HKDF-SHA256 to full 256-bit keys, and AES-256-CTR.

Masks are added modulo 2**32. Every narrower ring divides that, so they cancel there too.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fl_core.base.arrays import BLOCK, RingElements, blocks
from fl_core.base.randomness import BulkKeystream


@dataclass(frozen=True)
class Mask:
    key: bytes = field(repr=False)
    sign: int


class KeyPair:
    def __init__(self, secret: bytes) -> None:
        self._private = X25519PrivateKey.from_private_bytes(secret)
        self.public = self._private.public_key().public_bytes_raw()

    def shared_with(self, peer_key: bytes) -> bytes:
        """Raises ValueError for a point of small order, which would give every peer the same, known, secret."""
        return self._private.exchange(X25519PublicKey.from_public_bytes(peer_key))


_PROBE = KeyPair(bytes(range(32)))


def public_key(secret: bytes) -> bytes:
    return KeyPair(secret).public


def is_usable_key(key: bytes) -> bool:
    try:
        _PROBE.shared_with(key)
    except ValueError:
        return False
    return True


def derive(material: bytes, *, salt: bytes, purpose: str) -> bytes:
    return HKDF(hashes.SHA256(), 32, salt, f"shieldwall.v1 {purpose}".encode()).derive(material)


def own_mask(seed: bytes, *, salt: bytes, sign: int) -> Mask:
    return Mask(derive(seed, salt=salt, purpose="own mask"), sign)


def pair_mask(shared: bytes, *, salt: bytes, seat: int, peer_seat: int) -> Mask:
    """The lower seat adds the pair's mask and the higher one subtracts it."""
    purpose = f"pair mask {min(seat, peer_seat)} {max(seat, peer_seat)}"
    return Mask(derive(shared, salt=salt, purpose=purpose), 1 if seat < peer_seat else -1)


def add_masks(total: RingElements, masks: Iterable[Mask]) -> None:
    """Every mask meets a block while it is in the cache."""
    streams = [(BulkKeystream(mask.key), np.add if mask.sign > 0 else np.subtract) for mask in masks]
    buffer = BulkKeystream.buffer(min(len(total), BLOCK))
    for block in blocks(len(total)):
        part = total[block]
        for stream, operation in streams:
            operation(part, stream.words(len(part), buffer), out=part)
