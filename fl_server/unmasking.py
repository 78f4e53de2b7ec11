"""Takes the masks off a group's sum, with the secrets that a threshold of members gave shares of."""

from collections.abc import Collection, Mapping

from fl_core.arrays import RingElements
from fl_core.errors import ProtocolError, Reason
from fl_core.messages import Advert, UnmaskReply
from fl_core.secagg import masks, shamir
from fl_core.secagg.group import Group


def unmask(
    total: RingElements,
    group: Group,
    adverts: Mapping[str, Advert],
    survivors: Collection[str],
    replies: Mapping[str, UnmaskReply],
) -> None:
    """Removes each survivor's own mask, and adds the pair masks that each dropout would have."""
    for name, secret in _reconstruct(group, replies).items():
        if name in survivors:
            _require(group.seed_commitment(name, secret) == adverts[name].seed_commitment)
            masks.add_own_mask(total, secret, salt=group.digest, sign=-1)
            continue
        _require(masks.public_key(secret) == adverts[name].mask_key)
        for peer in survivors:
            seat, peer_seat = group.seats[name], group.seats[peer]
            masks.add_pair_mask(
                total, secret, adverts[peer].mask_key, salt=group.digest, seat=seat, peer_seat=peer_seat
            )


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
