"""A client's part in one round, from its group's assignment to its shares for the unmasking. No I/O."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from fl_client import encoding
from fl_client.budget import Engagement, Quote
from fl_client.effects import Effect, Send, StoreGroup, Train
from fl_client.masking import Masking
from fl_client.policy import Policy
from fl_core import codec, identity, packing
from fl_core.arrays import Floats, RingElements
from fl_core.codec import Codec
from fl_core.errors import ProtocolError, Reason
from fl_core.job import MAX_GROUP
from fl_core.messages import (
    Assignment,
    Confirmation,
    Member,
    PeerShares,
    Ready,
    Roster,
    RoundMessage,
    Shares,
    Survivors,
    UnmaskReply,
    UnmaskRequest,
    Upload,
)
from fl_core.privacy import client_level
from fl_core.randomness import SecureRandom
from fl_core.secagg.group import Group


@dataclass
class Site:
    """What outlasts a round."""

    name: str
    key: identity.PrivateKey = field(repr=False)
    policy: Policy
    rng: SecureRandom = field(repr=False)
    fixed_groups: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass
class HeldModel:
    """What a client keeps of its current job, in memory only: losing it costs a download."""

    job_id: str
    version: int
    weights: Floats = field(repr=False)
    residual: Floats | None = field(default=None, repr=False)


class Turn:
    _masking: Masking
    _update: Floats

    def __init__(
        self,
        site: Site,
        engagement: Engagement,
        quote: Quote,
        task: Train,
        held: HeldModel,
        round_codec: Codec,
        model_hash: bytes,
    ) -> None:
        self.task = task
        self.address = (engagement.job_id, task.round)
        self._site, self._engagement, self._job, self._quote = site, engagement, engagement.job, quote
        self._held, self._codec, self._model_hash = held, round_codec, model_hash
        self._expected: type[RoundMessage] | None = None
        self._group_size = 1

    def trained(self, update: Floats | None) -> list[Effect]:
        if hasattr(self, "_update"):
            return []
        self._update = encoding.checked_update(update, self._job, self._engagement.profile.parameters)
        self._expected = Assignment
        return [Send(Ready(*self.address))]

    def receive(self, message: RoundMessage) -> list[Effect]:
        """Each request is answered once, in order. So there is one upload and one unmasking a round."""
        if type(message) is not self._expected:
            raise ProtocolError(Reason.BAD_MESSAGE, f"{type(message).__name__} was repeated or out of turn")
        answer, following = self._STEPS[type(message)]
        self._expected = following if self._job.masked else None
        return answer(self, message)

    def _join_group(self, assignment: Assignment) -> list[Effect]:
        site, members = self._site, assignment.members
        if not self._job.masked:
            values, width = self._encode(self._quote.noise_multiplier)
            return [Send(Upload(*self.address, self._quote.noise_multiplier, packing.pack(values, width)))]
        self._check_members(members)
        self._group_size = len(members)
        setting = (self._engagement.spec_digest, self._model_hash, self._codec.digest)
        group = Group(assignment.job_id, assignment.round, assignment.group, members, *setting)
        self._masking = Masking(group, site.name, site.key, self._quote.noise_multiplier, site.rng)
        return [*self._hold_to_first_group(members), Send(self._masking.advert)]

    def _check_members(self, members: tuple[Member, ...]) -> None:
        site = self._site
        own = Member(site.name, identity.public_bytes(site.key.public_key()))
        smallest = max(self._job.smallest_group, site.policy.min_group_size)
        if not smallest <= len(members) <= MAX_GROUP:
            raise ProtocolError(Reason.BAD_ROSTER, f"a group of {len(members)} is outside {smallest} to {MAX_GROUP}")
        if own not in members or not all(re.fullmatch(identity.NAME_PATTERN, member.name) for member in members):
            raise ProtocolError(Reason.BAD_ROSTER, "the group does not hold this client, or holds a bad name")
        if (
            not len(members)
            == len({member.name for member in members})
            == len({member.public_key for member in members})
        ):
            raise ProtocolError(Reason.BAD_ROSTER, "the group holds a client twice")
        for member in members:
            if member != own and not site.policy.accepts_peer(member):
                raise ProtocolError(Reason.POLICY, f"{member.name} is not among the site's pinned peers")

    def _hold_to_first_group(self, members: tuple[Member, ...]) -> list[Effect]:
        if not self._job.fixed_groups:
            return []
        job_id = self._engagement.job_id
        fingerprints = tuple(sorted(identity.fingerprint(member.public_key) for member in members))
        if job_id not in self._site.fixed_groups:
            self._site.fixed_groups[job_id] = fingerprints
            return [StoreGroup(job_id, fingerprints)]
        if self._site.fixed_groups[job_id] != fingerprints:
            raise ProtocolError(Reason.BAD_ROSTER, "the job's groups are fixed, and this is not the first one")
        return []

    def _share(self, roster: Roster) -> list[Effect]:
        return [Send(Shares(*self.address, self._masking.share(roster.adverts)))]

    def _upload(self, shares: PeerShares) -> list[Effect]:
        self._masking.accept_shares(shares.sealed)
        values, width = self._encode(self._masking.noise_multiplier)
        self._masking.mask(values)
        return [Send(Upload(*self.address, self._masking.noise_multiplier, packing.pack(values, width)))]

    def _encode(self, noise_multiplier: float) -> tuple[RingElements, int]:
        """The residual is spent here: from now on the group may be unmasked, whether we hear of it or not."""
        job, used = self._job, self._codec
        width = client_level.ring_width(job, used.count, used.bits, self._group_size, noise_multiplier)
        # Under DP nothing that touches the data may be foreseeable from the job's seed.
        seed = int.from_bytes(self._site.rng.take(16), "big") if job.privacy else self.task.seed
        integers, self._held.residual = encoding.encode(
            self._update, self._held.residual, job, used, np.random.default_rng([seed, 1])
        )
        if job.privacy and job.privacy.unit == "client":
            variance = client_level.mechanism(job.privacy.clip, used.count, used.bits, noise_multiplier).variance
            if not self._quote.whole_noise:
                variance = client_level.share_variance(variance, self._group_size, job.privacy.colluders)
            integers = integers + self._site.rng.skellam(used.count, variance)
        return codec.to_ring(integers), width

    def _confirm(self, survivors: Survivors) -> list[Effect]:
        return [Send(Confirmation(*self.address, self._masking.confirm(survivors.names)))]

    def _reveal(self, request: UnmaskRequest) -> list[Effect]:
        return [Send(UnmaskReply(*self.address, self._masking.reveal(request.confirmations)))]

    # For each request: how it is answered, and the only one that may follow it.
    _STEPS: ClassVar[dict[type[RoundMessage], tuple[Callable[[Any, Any], list[Effect]], type[RoundMessage] | None]]] = {
        Assignment: (_join_group, Roster),
        Roster: (_share, PeerShares),
        PeerShares: (_upload, Survivors),
        Survivors: (_confirm, UnmaskRequest),
        UnmaskRequest: (_reveal, None),
    }
