"""What holds a key holder to sums.

It cannot see what a ciphertext is made of, so a coordinator could hand it one upload and call that a
sum. Each client therefore adds, before it encrypts, a mask that only it and the key holder can make,
and signs a voucher for it. The key holder takes masks off a threshold at a time, and each only once.
Anything but the true sum then decrypts to noise.
"""

import hashlib

from fl_core.base import identity
from fl_core.base.arrays import RingElements
from fl_core.base.errors import ProtocolError, Reason
from fl_core.secagg import masks
from fl_core.secagg.group import Group, statement
from fl_core.wire.messages import HolderKey, Voucher


def key_statement(encryption_key: bytes, mask_key: bytes) -> bytes:
    return statement("key holder", hashlib.sha256(encryption_key).hexdigest(), mask_key.hex())


def check_key(key: HolderKey, fingerprint: str | None) -> None:
    if identity.fingerprint(key.identity) != fingerprint:
        raise ProtocolError(Reason.POLICY, "the job's key holder is not the one that is pinned")
    if not identity.is_signed(key.identity, key_statement(key.encryption_key, key.mask_key), key.signature):
        raise ProtocolError(Reason.BAD_SIGNATURE, "the key holder did not sign this key")
    if not masks.is_usable_key(key.mask_key):
        raise ProtocolError(Reason.BAD_MESSAGE, "the key holder's mask key is unusable")


def voucher_statement(group: Group, key: HolderKey, noise_multiplier: float, name: str, mask_key: bytes) -> bytes:
    """The noise is in it, so that all the members of a sum have added their share of the same."""
    noise = float(noise_multiplier).hex()
    return statement("voucher", group.digest.hex(), key.mask_key.hex(), noise, name, mask_key.hex())


def check_voucher(group: Group, key: HolderKey, noise_multiplier: float, voucher: Voucher) -> None:
    signed = voucher_statement(group, key, noise_multiplier, voucher.name, voucher.mask_key)
    group.check_signature(voucher.name, signed, voucher.signature)
    if not masks.is_usable_key(voucher.mask_key):
        raise ProtocolError(Reason.BAD_MESSAGE, f"the mask key of {voucher.name} is unusable")


def add_mask(values: RingElements, group: Group, name: str, *, secret: bytes, peer_key: bytes, sign: int) -> None:
    shared = masks.KeyPair(secret).shared_with(peer_key)
    key = masks.derive(shared, salt=group.digest, purpose=f"key holder's mask for {name}")
    masks.add_masks(values, [masks.Mask(key, sign)])
