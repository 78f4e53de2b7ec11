"""A client's part in one round, from its group's assignment to its shares for the unmasking. No I/O.

It guarantees that each request is answered once and in order, so that a round has one upload and one unmasking. Nothing
is uploaded to a group that is too small, holds an unpinned peer, or differs from the job's fixed one. It assumes
nothing of the coordinator. Without pinned peers it cannot tell a real member from one that the coordinator made up.
"""

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from fl_client.protocol.approval import Decision
from fl_client.protocol.budget import Engagement
from fl_client.protocol.contributions import Contribution, Encoded, HeldModel, Terms
from fl_client.protocol.effects import Effect, Result, Send, StoreCohort, StoreGroup
from fl_client.protocol.kept_tally import KeptTally
from fl_client.protocol.masking import Masking
from fl_client.protocol.policy import Policy
from fl_core.base import identity
from fl_core.base.arrays import RingElements
from fl_core.base.errors import ProtocolError, Reason
from fl_core.base.randomness import SecureRandom
from fl_core.job.schema import Job
from fl_core.job.sections.secure_aggregation import MAX_GROUP
from fl_core.learning.algorithms.table import algorithm_of
from fl_core.review.uploads import own_coordinates
from fl_core.secagg import masks, vouchers
from fl_core.secagg.group import Group, possible_sizes
from fl_core.secagg.homomorphic import PublicKey
from fl_core.vectors import codec, packing
from fl_core.vectors.weights import model_hash
from fl_core.wire.messages import (
    Answer,
    Assignment,
    Confirmation,
    EncryptRequest,
    Member,
    PeerShares,
    Plan,
    Ready,
    Roster,
    RoundMessage,
    Shares,
    Survivors,
    UnmaskReply,
    UnmaskRequest,
    Upload,
)


@dataclass
class Site:
    """What outlasts a round."""

    name: str
    key: identity.PrivateKey = field(repr=False)
    policy: Policy
    rng: SecureRandom = field(repr=False)
    fixed_groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    cohort: tuple[str, ...] = ()
    """Under `fixed_cohort`, the fingerprints of the peers in its first group without DP."""
    tallies: dict[str, KeptTally] = field(default_factory=dict)
    decisions: Mapping[str, Decision] = field(default_factory=dict)
    listed: dict[str, str] | None = None
    """The digest of each job that `client jobs` shows as open. None in a simulation, which has no such list."""

    def keeps_cohort(self, job: Job) -> bool:
        return self.policy.fixed_cohort and job.privacy is None

    def summed_with(self, job_id: str) -> tuple[str, ...]:
        """The fingerprints in the first sum of a job that does not train."""
        return self.fixed_groups.get(_sum_key(job_id), ())


def _sum_key(job_id: str) -> str:
    """It is stored beside the job's fixed group. No job's id has a slash."""
    return f"{job_id}/sum"


class Turn:
    _masking: Masking
    _group: Group

    def __init__(
        self, site: Site, engagement: Engagement, contribution: Contribution, plan: Plan, model: HeldModel
    ) -> None:
        self.work = contribution.work
        self.address = (plan.job_id, plan.round)
        self.contribution = contribution
        self._site = site
        self._engagement = engagement
        self.job = engagement.job
        self._quote = contribution.quote
        self._model = model
        self._expected: type[RoundMessage] | None = None
        self._ready = False
        self._masked = self.job.masked
        # Apart from the site's noise, so that both schemes draw the same of that.
        self._secrets = site.rng.fork()
        self._terms = Terms(1, 0.0)

    def trained(self, result: Result | None) -> list[Effect]:
        if self._ready:
            return []
        self.contribution.accept(result)
        self._ready = True
        self._expected = Assignment
        declared = self._engagement.profile.trained_on if algorithm_of(self.job).declares_records else 0
        multiplier = self._quote.noise_multiplier(possible_sizes(self.job))
        adds_it_all = self.job.sums_gradients and self._quote.charge.noise_from == "site"
        on_the_tally = self._quote.tally_noise.multiplier if self._quote.tally_noise else 0.0
        ready = Ready(*self.address, declared, multiplier, adds_it_all, on_the_tally)
        return [*self.contribution.to_store(), Send(ready)]

    def receive(self, message: RoundMessage) -> list[Effect]:
        """Each request is answered once, in order. So there is one upload and one unmasking a round."""
        if type(message) is not self._expected:
            raise ProtocolError(Reason.BAD_MESSAGE, f"{type(message).__name__} was repeated or out of turn")
        answer, following = self._STEPS[type(message)]
        self._expected = following if self._masked else None
        return answer(self, message)

    def _join_group(self, assignment: Assignment) -> list[Effect]:
        site = self._site
        members = assignment.members
        if self._masked and members == (self._own_member,) and self._may_be_alone:
            self._masked = False
            self._expected = None
        if self._masked:
            self._check_members(members)
        self._terms = self._agreed_terms(assignment)
        if not self._masked:
            # Once its figures have been seen alone, they could be subtracted from any sum that held them.
            held = self._hold_to_first_group(members)
            upload = self._open_upload(self.contribution.encode(self._terms))
            return [*held, *self.contribution.to_store(), Send(upload)]
        model = self._model
        signed_hash = model_hash(model.weights, model.control) if assignment.full_hash else model.hash
        setting = (self._engagement.spec_digest, signed_hash, self.contribution.codec.digest)
        group = Group(
            assignment.job_id,
            assignment.round,
            assignment.group,
            members,
            *setting,
            assignment.full_weight_records,
            self.work.version,
        )
        self._group = group
        if self.job.keyholder:
            self._expected = EncryptRequest
            return self._hold_to_first_group(members)
        whole = site.keeps_cohort(self.job)
        self._masking = Masking(group, site.name, site.key, self._terms.noise_multiplier, self._secrets, whole=whole)
        return [*self._hold_to_first_group(members), *self._hold_to_cohort(members), Send(self._masking.advert)]

    @property
    def _own_member(self) -> Member:
        return Member(self._site.name, identity.public_bytes(self._site.key.public_key()))

    @property
    def _may_be_alone(self) -> bool:
        """The ledger must say so too, and it was written under the policy of the job's first round."""
        return self._site.policy.shows_own_figures(self.job) and not self._quote.charge.masked

    def _agreed_terms(self, assignment: Assignment) -> Terms:
        job, profile = self.job, self._engagement.profile
        own_counts = job.sparse_counts(profile.parameters) if own_coordinates(job) else []
        if assignment.own_count not in (0, *own_counts):
            raise ProtocolError(Reason.BAD_MESSAGE, "the job does not let a client send that many values of its own")
        if assignment.full_weight_records and job.aggregation.weighting != "samples":
            raise ProtocolError(Reason.BAD_ROSTER, "the job weights a group's members equally")
        weight = codec.member_weight(profile.trained_on, assignment.full_weight_records)
        size = len(assignment.members) if self._masked else 1
        return Terms(size, self._noise_for(size), weight, assignment.own_count)

    def _noise_for(self, size: int) -> float:
        """A homomorphic group agrees on its noise before its size is known. Masks match that, unless it is dear."""
        needed = self._quote.noise_multiplier(range(size, size + 1))
        secure = self.job.secure_aggregation
        if secure is None or secure.group_size == "all":
            return needed
        return max(needed, self._quote.noise_multiplier(possible_sizes(self.job)))

    def _open_upload(self, encoded: Encoded) -> Upload:
        packed, own = packing.pack(codec.to_ring(encoded.integers), encoded.width), encoded.own_codec
        upload = Upload(*self.address, self._terms.noise_multiplier, packed)
        return dataclasses.replace(upload, coordinates=own.coordinates, step=own.step) if own else upload

    def _check_members(self, members: tuple[Member, ...]) -> None:
        site = self._site
        own = self._own_member
        smallest = max(self.job.smallest_group, site.policy.min_group_size)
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
            if not self.job.clients.includes(member.name):
                raise ProtocolError(Reason.BAD_ROSTER, f"{member.name} is not among the job's clients.names")
            if member != own and not site.policy.accepts_peer(member):
                raise ProtocolError(Reason.POLICY, f"{member.name} is not among the site's pinned peers")
        if site.keeps_cohort(self.job) and site.cohort and self._peers_in(members) != site.cohort:
            raise ProtocolError(Reason.POLICY, "the site sets fixed_cohort, and these are not the peers that it had")

    def _peers_in(self, members: tuple[Member, ...]) -> tuple[str, ...]:
        peers = (member for member in members if member.name != self._site.name)
        return tuple(sorted(identity.fingerprint(peer.public_key) for peer in peers))

    def _hold_to_cohort(self, members: tuple[Member, ...]) -> list[Effect]:
        site = self._site
        if site.cohort or not site.keeps_cohort(self.job):
            return []
        site.cohort = self._peers_in(members)
        news = Answer(self.address[0], held_version=self.work.version, cohort=site.cohort)
        return [StoreCohort(site.cohort), Send(news)]

    def _hold_to_first_group(self, members: tuple[Member, ...]) -> list[Effect]:
        if not self.job.fixed_groups:
            return []
        return self._hold_to(self.address[0], members, "the job's groups are fixed, and this is not the first one")

    def _hold_to_first_sum(self, survivors: Collection[str]) -> list[Effect]:
        """Every round of such a job adds the same tallies, so two sums that differed by a member would give its own."""
        if self.job.trains:
            return []
        members = [member for member in self._group.members if member.name in survivors]
        job_id = self.address[0]
        stored = self._hold_to(_sum_key(job_id), members, "the job's tallies were first summed over other sites")
        news = Answer(job_id, held_version=self.work.version, summed_with=self._site.summed_with(job_id))
        return [*stored, Send(news)]

    def _hold_to(self, key: str, members: Collection[Member], otherwise: str) -> list[Effect]:
        fingerprints = tuple(sorted(identity.fingerprint(member.public_key) for member in members))
        if key not in self._site.fixed_groups:
            self._site.fixed_groups[key] = fingerprints
            return [StoreGroup(key, fingerprints)]
        if self._site.fixed_groups[key] != fingerprints:
            raise ProtocolError(Reason.BAD_ROSTER, otherwise)
        return []

    def _share(self, roster: Roster) -> list[Effect]:
        return [Send(Shares(*self.address, self._masking.share(roster.adverts)))]

    def _upload(self, shares: PeerShares) -> list[Effect]:
        self._masking.accept_shares(shares.sealed)
        values, width = self._encode(self._masking.noise_multiplier)
        self._masking.mask(values)
        upload = Upload(*self.address, self._masking.noise_multiplier, packing.pack(values, width))
        return [*self.contribution.to_store(), Send(upload)]

    def _encrypt(self, request: EncryptRequest) -> list[Effect]:
        site, group, key, noise = self._site, self._group, request.key, request.noise_multiplier
        vouchers.check_key(key, site.policy.keyholder)
        if not noise >= self._terms.noise_multiplier:
            raise ProtocolError(Reason.BAD_ROSTER, "the group would add less noise than this site needs")
        public_key, secret = PublicKey(key.encryption_key), self._secrets.take(32)
        values, _ = self._encode(noise)
        vouchers.add_mask(values, group, site.name, secret=secret, peer_key=key.mask_key, sign=1)
        mask_key = masks.public_key(secret)
        signature = identity.sign(site.key, vouchers.voucher_statement(group, key, noise, site.name, mask_key))
        upload = Upload(*self.address, noise, public_key.encrypt(values), mask_key=mask_key, signature=signature)
        return [*self.contribution.to_store(), Send(upload)]

    def _encode(self, noise_multiplier: float) -> tuple[RingElements, int]:
        encoded = self.contribution.encode(dataclasses.replace(self._terms, noise_multiplier=noise_multiplier))
        return codec.to_ring(encoded.integers), encoded.width

    def _confirm(self, survivors: Survivors) -> list[Effect]:
        signature = self._masking.confirm(survivors.names)
        return [*self._hold_to_first_sum(survivors.names), Send(Confirmation(*self.address, signature))]

    def _reveal(self, request: UnmaskRequest) -> list[Effect]:
        return [Send(UnmaskReply(*self.address, self._masking.reveal(request.confirmations)))]

    # For each request: how it is answered, and the only one that may follow it.
    _STEPS: ClassVar[dict[type[RoundMessage], tuple[Callable[[Any, Any], list[Effect]], type[RoundMessage] | None]]] = {
        Assignment: (_join_group, Roster),
        Roster: (_share, PeerShares),
        PeerShares: (_upload, Survivors),
        Survivors: (_confirm, UnmaskRequest),
        UnmaskRequest: (_reveal, None),
        EncryptRequest: (_encrypt, None),
    }
