"""A client's side of secure aggregation, for one group in one round.

This is the protocol of Bonawitz et al. (CCS 2017, Figure 4), with its signatures and its consistency check against an
active server. It hides the upload within the sum of at least a threshold of members, provided that no more than
`colluders_tolerated` of them help the coordinator.

The coordinator relays everything, so each method checks what it was handed before it gives anything away. The caller
allows each step once, in order.
"""

import dataclasses
from collections.abc import Collection, Sequence

from fl_core.base import identity
from fl_core.base.arrays import RingElements
from fl_core.base.errors import ProtocolError, Reason
from fl_core.base.randomness import SecureRandom
from fl_core.secagg import masks, sealing, shamir
from fl_core.secagg.group import Group, survivors_statement, unusable_keys
from fl_core.wire.messages import Advert, Parcel


class Masking:
    def __init__(
        self,
        group: Group,
        name: str,
        key: identity.PrivateKey,
        noise_multiplier: float,
        rng: SecureRandom,
        *,
        whole: bool = False,
    ) -> None:
        """With `whole`, it goes on only while every member of the group is still there."""
        self._group = group
        self._name = name
        self._key = key
        self._rng = rng
        self._whole = whole
        self._seat = group.seats[name]
        self._seed, self._mask_secret, channel_secret = (rng.take(32) for _ in range(3))
        self._mask_keys, self._channel_keys = masks.KeyPair(self._mask_secret), masks.KeyPair(channel_secret)
        self._mask_shared: dict[str, bytes] = {}
        self._channel_shared: dict[str, bytes] = {}
        unsigned = Advert(
            group.job_id,
            group.round,
            name,
            mask_key=self._mask_keys.public,
            channel_key=self._channel_keys.public,
            seed_commitment=group.seed_commitment(name, self._seed),
            noise_multiplier=noise_multiplier,
            signature=b"",
        )
        self.advert = dataclasses.replace(unsigned, signature=identity.sign(key, group.advert_statement(unsigned)))
        self._roster: dict[str, Advert] = {}
        self._roster_digest = b""
        self._held: dict[str, tuple[bytes, bytes]] = {}
        """For each member that shared, this client's share of its seed and of its mask key."""
        self._survivors: tuple[str, ...] = ()

    @property
    def noise_multiplier(self) -> float:
        """Every member adds its share of the most that any asked for."""
        return max(self.advert.noise_multiplier, *(advert.noise_multiplier for advert in self._roster.values()))

    def share(self, adverts: Sequence[Advert]) -> tuple[Parcel, ...]:
        group = self._group
        self._check_names([advert.name for advert in adverts], group.seats, "roster")
        for advert in adverts:
            if advert != self.advert:
                group.check_advert(advert)
                self._agree_with(advert)
        if self.advert not in adverts:
            raise ProtocolError(Reason.BAD_ROSTER, "the roster does not hold this client's own keys")
        if len({key for advert in adverts for key in (advert.mask_key, advert.channel_key)}) < 2 * len(adverts):
            raise ProtocolError(Reason.BAD_ROSTER, "the roster holds a key twice")
        self._roster, self._roster_digest = ({advert.name: advert for advert in adverts}, group.roster_digest(adverts))
        seed_shares, key_shares = (
            shamir.split(secret, len(group.members), group.threshold, self._rng)
            for secret in (self._seed, self._mask_secret)
        )
        self._held[self._name] = (seed_shares[self._seat], key_shares[self._seat])
        peers = [(name, group.seats[name]) for name in self._roster if name != self._name]
        return tuple(
            Parcel(name, sealing.seal(self._parcel_key(name, self._seat, seat), seed_shares[seat], key_shares[seat]))
            for name, seat in peers
        )

    def accept_shares(self, sealed: Sequence[Parcel]) -> None:
        self._check_names([self._name, *(parcel.name for parcel in sealed)], self._roster, "list of shares")
        for parcel in sealed:
            key = self._parcel_key(parcel.name, self._group.seats[parcel.name], self._seat)
            self._held[parcel.name] = sealing.unseal(key, parcel.content, parcel.name)

    def mask(self, values: RingElements) -> None:
        """In place: this client's own mask, and one with each peer whose shares it holds."""
        salt = self._group.digest
        pairs = (
            masks.pair_mask(self._mask_shared[name], salt=salt, seat=self._seat, peer_seat=self._group.seats[name])
            for name in self._held.keys() - {self._name}
        )
        masks.add_masks(values, [masks.own_mask(self._seed, salt=salt, sign=1), *pairs])

    def confirm(self, survivors: Sequence[str]) -> bytes:
        self._check_names(survivors, self._held, "list of survivors")
        self._survivors = tuple(survivors)
        return identity.sign(self._key, survivors_statement(self._roster_digest, survivors))

    def reveal(self, confirmations: Sequence[Parcel]) -> tuple[Parcel, ...]:
        """For each member one kind of share, never both: together they would open its upload.

        Each member signs one list, and the threshold is over half. So at most one list can gather
        enough signatures, and the coordinator cannot get the other kind from other members.
        """
        signers = [confirmation.name for confirmation in confirmations]
        self._check_names(signers, self._survivors, "list of confirmations", needs_self=False)
        statement = survivors_statement(self._roster_digest, self._survivors)
        for confirmation in confirmations:
            self._group.check_signature(confirmation.name, statement, confirmation.content)
        return tuple(
            Parcel(name, seed_share if name in self._survivors else key_share)
            for name, (seed_share, key_share) in sorted(self._held.items())
        )

    def _agree_with(self, peer: Advert) -> None:
        try:
            self._mask_shared[peer.name] = self._mask_keys.shared_with(peer.mask_key)
            self._channel_shared[peer.name] = self._channel_keys.shared_with(peer.channel_key)
        except ValueError:
            raise unusable_keys(peer.name) from None

    def _parcel_key(self, peer: str, sender: int, recipient: int) -> bytes:
        return sealing.parcel_key(
            self._channel_shared[peer], roster_digest=self._roster_digest, sender=sender, recipient=recipient
        )

    def _check_names(
        self, names: Sequence[str], allowed: Collection[str], what: str, *, needs_self: bool = True
    ) -> None:
        if len(set(names)) < len(names):
            raise ProtocolError(Reason.BAD_ROSTER, f"the {what} names a member twice")
        if any(name not in allowed for name in names):
            raise ProtocolError(Reason.BAD_ROSTER, f"the {what} names a client that has no place in it")
        if len(names) < self._group.threshold:
            raise ProtocolError(Reason.BAD_ROSTER, f"the {what} is under the threshold of {self._group.threshold}")
        if needs_self and self._whole and len(names) < len(self._group.members):
            raise ProtocolError(Reason.POLICY, f"the site sets fixed_cohort, and the {what} lacks one of its peers")
        if needs_self and self._name not in names:
            raise ProtocolError(Reason.BAD_ROSTER, f"the {what} leaves this client out")
