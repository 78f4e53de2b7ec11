"""Carries a pair of Shamir shares from one member to another, through the coordinator."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fl_core.base.errors import ProtocolError, Reason
from fl_core.secagg import masks
from fl_core.secagg.shamir import SHARE_BYTES

SEALED_BYTES = 2 * SHARE_BYTES + 16
# A key seals one parcel, in one direction, so the nonce can be fixed.
_NONCE = bytes(12)


def parcel_key(shared: bytes, *, roster_digest: bytes, sender: int, recipient: int) -> bytes:
    """Bound to the roster: a parcel that opens shows that its sender saw the same one."""
    return masks.derive(shared, salt=roster_digest, purpose=f"shares {sender} to {recipient}")


def seal(key: bytes, seed_share: bytes, key_share: bytes) -> bytes:
    return AESGCM(key).encrypt(_NONCE, seed_share + key_share, None)


def unseal(key: bytes, sealed: bytes, sender: str) -> tuple[bytes, bytes]:
    try:
        shares = AESGCM(key).decrypt(_NONCE, sealed, None)
    except InvalidTag:
        shares = b""
    if len(shares) != 2 * SHARE_BYTES:
        raise ProtocolError(Reason.BAD_SHARES, f"the shares from {sender} were altered, or made for another roster")
    return shares[:SHARE_BYTES], shares[SHARE_BYTES:]
