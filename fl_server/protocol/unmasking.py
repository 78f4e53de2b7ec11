"""Takes the masks off a group's sum, with the secrets that a threshold of members gave shares of.

Each secret is checked against what its owner signed at the start. So a wrong share drops the group, and cannot turn
into a wrong sum.
"""

from collections.abc import Collection, Mapping

from fl_core.base.arrays import RingElements
from fl_core.base.errors import ProtocolError, Reason
from fl_core.secagg import masks, shamir
from fl_core.secagg.group import Group
from fl_core.wire.messages import Advert, UnmaskReply


def unmask(
    total: RingElements,
    group: Group,
    adverts: Mapping[str, Advert],
    survivors: Collection[str],
    replies: Mapping[str, UnmaskReply],
) -> None:
    """Removes each survivor's own mask, and adds the pair masks that each dropout would have."""
    found, salt, seats = [], group.digest, group.seats
    for name, secret in _reconstruct(group, replies).items():
        if name in survivors:
            _require(group.seed_commitment(name, secret) == adverts[name].seed_commitment)
            found.append(masks.own_mask(secret, salt=salt, sign=-1))
            continue
        _require((keys := masks.KeyPair(secret)).public == adverts[name].mask_key)
        for peer in survivors:
            shared = keys.shared_with(adverts[peer].mask_key)
            found.append(masks.pair_mask(shared, salt=salt, seat=seats[name], peer_seat=seats[peer]))
    masks.add_masks(total, found)


def _reconstruct(group: Group, replies: Mapping[str, UnmaskReply]) -> dict[str, bytes]:
    shares: dict[str, dict[int, bytes]] = {}
    for holder in sorted(replies)[: group.threshold]:
        for share in replies[holder].shares:
            shares.setdefault(share.name, {})[group.seats[holder]] = share.content
    return {name: shamir.combine(held) for name, held in shares.items()}


def _require(matches: bool) -> None:
    # The dealer and any holder could each have caused it, so nobody is named.
    if not matches:
        raise ProtocolError(Reason.BAD_SHARES, "a reconstructed secret does not match its commitment")
