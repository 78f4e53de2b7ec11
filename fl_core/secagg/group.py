"""One group in one round, and the statements that its members sign.

Every key and signature is bound to the group's digest. Members that were told a different job,
round, membership, model, codec or weighting therefore fail each other's signatures, and nothing is summed.
"""

import functools
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass

from fl_core.base import identity
from fl_core.base.errors import ProtocolError, Reason
from fl_core.job.schema import Job
from fl_core.job.sections.secure_aggregation import MAX_GROUP, MIN_GROUP
from fl_core.wire.messages import Advert, Member
from fl_core.wire.rounds import RoundId


def threshold(size: int) -> int:
    """The fewest members whose sum may be unmasked. A client without masks is a group of one."""
    return 1 if size == 1 else max(MIN_GROUP, 2 * size // 3 + 1)


def colluders_tolerated(size: int) -> int:
    """Any two thresholds of members overlap in one more than this, so they share an honest member."""
    return 2 * threshold(size) - size - 1


def group_sizes(job: Job, clients: int) -> list[int]:
    """How this many clients are dealt. Leftover clients make some groups larger, never smaller."""
    if clients < job.smallest_group:
        return []
    if job.secure_aggregation and job.secure_aggregation.group_size == "all":
        count = -(-clients // MAX_GROUP)
    else:
        count = clients // job.smallest_group
    size, larger = divmod(clients, count)
    return [min(MAX_GROUP, size + (index < larger)) for index in range(count)]


def largest_group(job: Job, clients: int | None) -> int:
    if job.secure_aggregation and job.secure_aggregation.group_size == "all":
        return min(MAX_GROUP, job.selected_of(clients or MAX_GROUP))
    # Late joiners and absences can leave anything short of a second group over.
    return min(MAX_GROUP, 2 * job.smallest_group - 1)


def possible_sizes(job: Job) -> range:
    return range(job.smallest_group, max(job.smallest_group, largest_group(job, None)) + 1)


@dataclass(frozen=True)
class Group:
    job_id: str
    round: int
    """The serial number, as it is signed."""
    number: int
    members: tuple[Member, ...]
    spec_digest: str
    model_hash: bytes
    codec_digest: str
    full_weight_records: int = 0
    version: int = 0
    """It sets the learning rate. Told apart, all members but one could be made to send next to nothing."""

    @property
    def round_id(self) -> RoundId:
        return RoundId.from_serial(self.round)

    @property
    def threshold(self) -> int:
        return threshold(len(self.members))

    @functools.cached_property
    def seats(self) -> dict[str, int]:
        return {member.name: seat for seat, member in enumerate(self.members)}

    @functools.cached_property
    def digest(self) -> bytes:
        members = [[member.name, member.public_key.hex()] for member in self.members]
        setting = [self.spec_digest, self.model_hash.hex(), self.codec_digest, self.full_weight_records, self.version]
        return statement("group", self.job_id, self.round, self.number, members, setting)

    def seed_commitment(self, name: str, seed: bytes) -> bytes:
        return statement("seed", self.digest.hex(), name, seed.hex())

    def advert_statement(self, advert: Advert) -> bytes:
        keys = [advert.mask_key.hex(), advert.channel_key.hex(), advert.seed_commitment.hex()]
        return statement("advert", self.digest.hex(), advert.name, keys, float(advert.noise_multiplier).hex())

    def roster_digest(self, adverts: Iterable[Advert]) -> bytes:
        return statement("roster", sorted(self.advert_statement(advert).hex() for advert in adverts))

    def check_advert(self, advert: Advert) -> None:
        self.check_signature(advert.name, self.advert_statement(advert), advert.signature)
        if len(advert.seed_commitment) != 32:
            raise unusable_keys(advert.name)

    def check_signature(self, name: str, signed: bytes, signature: bytes) -> None:
        if not identity.is_signed(self.members[self.seats[name]].public_key, signed, signature):
            raise ProtocolError(Reason.BAD_SIGNATURE, f"the signature of {name} does not hold for this round")


def unusable_keys(name: str) -> ProtocolError:
    return ProtocolError(Reason.BAD_ROSTER, f"the keys of {name} are unusable")


def survivors_statement(roster_digest: bytes, survivors: Iterable[str]) -> bytes:
    return statement("survivors", roster_digest.hex(), sorted(survivors))


def statement(purpose: str, *parts: object) -> bytes:
    return hashlib.sha256(json.dumps([f"shieldwall.v1 {purpose}", *parts]).encode()).digest()
