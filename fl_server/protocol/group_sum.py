"""The coordinator's side of one group's secure aggregation. No I/O.

Each step asks the members that are still there one question, and ends when all have answered or
its deadline passes. Whoever is silent or answers wrongly is out. With fewer than the threshold
the group is left out; otherwise the result is exactly the survivors' sum.
"""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any, ClassVar

import numpy as np

from fl_core.base.arrays import Integers
from fl_core.base.errors import ProtocolError, Reason
from fl_core.job.schema import Job
from fl_core.secagg.group import Group, survivors_statement, unusable_keys
from fl_core.secagg.masks import is_usable_key
from fl_core.secagg.sealing import SEALED_BYTES
from fl_core.secagg.shamir import SHARE_BYTES
from fl_core.vectors import codec, packing
from fl_core.vectors.codec import Codec
from fl_core.wire.messages import (
    Advert,
    Assignment,
    Confirmation,
    Decrypted,
    Parcel,
    PeerShares,
    Roster,
    RoundMessage,
    Shares,
    Survivors,
    UnmaskReply,
    UnmaskRequest,
    Upload,
)
from fl_server.protocol.effects import Send
from fl_server.protocol.pacing import Pacing
from fl_server.protocol.round_kinds import sum_width
from fl_server.protocol.unmasking import unmask
from fl_server.records.rounds import Phase

# An upload, or its decryption, may take as long as the job's deadline. The other steps carry a few kilobytes.
SHORT_STEP_SECONDS = 60
_PHASES: dict[type[RoundMessage], Phase] = {Advert: "keys", Shares: "shares", Upload: "uploading"}

Steps = dict[type[RoundMessage], tuple[Callable[..., Any], Callable[..., list[Send]]]]
"""For each kind of answer: how one is checked, and what follows once all are in."""


class GroupSum:
    def __init__(
        self, job: Job, group: Group, round_codec: Codec, pacing: Pacing, own_count: int = 0, full_hash: bool = False
    ) -> None:
        self._full_hash = full_hash
        self.bytes_per_second: dict[str, float] = {}
        self._own_count = own_count
        self.group = group
        self.awaited: set[str] = set()
        self.phase_ends: dict[Phase, float] = {}
        self._pacing, self._asked_at = pacing, 0.0
        self.survivors: tuple[str, ...] = ()
        self.total: Integers | None = None
        self.left_out: Reason | None = None
        self._job, self.codec = job, round_codec
        self._masked = job.masked and len(group.members) > 1
        """In a masked job, only a site that lets its own figures be seen is a group of one."""
        self._address = (group.job_id, group.round)
        self._expected: type[RoundMessage] = Advert
        self._present: set[str] = set()
        self._answers: dict[str, Any] = {}
        self._adverts: dict[str, Advert] = {}
        self._sharers: list[str] = []
        self._survivors_statement = b""
        self._accumulator = np.zeros(0, np.uint32)
        self._width = 0

    @property
    def phase(self) -> Phase:
        return _PHASES.get(self._expected, "unmasking")

    @property
    def deadline(self) -> float:
        allowed = self._pacing.deadline_seconds
        return self._asked_at + (allowed if self._expected in (Upload, Decrypted) else min(allowed, SHORT_STEP_SECONDS))

    @property
    def noise_multiplier(self) -> float:
        """What the members agreed on, once they have."""
        return max(advert.noise_multiplier for advert in self._adverts.values())

    @property
    def done(self) -> bool:
        return self.total is not None or self.left_out is not None

    def start(self, ready: Collection[str], now: float) -> list[Send]:
        self._present = {name for name in self.group.seats if name in ready}
        self._accumulator = np.zeros(self.codec.length, np.uint32)
        assignment = self._assignment()
        return self._ask(Advert if self._masked else Upload, lambda _: assignment, now)

    def receive(self, name: str, message: RoundMessage, now: float) -> list[Send]:
        """A message that is not awaited, such as an upload after the freeze, is discarded."""
        if name not in self.awaited:
            return []
        if type(message) is not self._expected:
            raise ProtocolError(
                Reason.BAD_MESSAGE, f"{type(message).__name__} came in place of {self._expected.__name__}"
            )
        check, _ = self._STEPS[self._expected]
        self._answers[name] = check(self, name, message)
        if isinstance(message, Upload) and now > self._asked_at:
            self.bytes_per_second[name] = (len(message.packed) + len(message.coordinates)) / (now - self._asked_at)
        self.awaited.remove(name)
        return self._advance(now)

    def lose(self, name: str, now: float) -> list[Send]:
        self._present.discard(name)
        self.awaited.discard(name)
        return self._advance(now)

    def discard_if_holding(self, name: str) -> None:
        if self.left_out is None and (name in self.survivors or (self._expected is Upload and name in self._answers)):
            self.total = None
            self._leave_out(Reason.REVOKED)

    def forget_total(self) -> None:
        """It is as large as the model."""
        self.total = np.zeros(0, np.int32)

    def _assignment(self) -> Assignment:
        group = self.group
        return Assignment(
            *self._address, group.number, group.members, group.full_weight_records, self._own_count, self._full_hash
        )

    def _advance(self, now: float) -> list[Send]:
        if self.done:
            return []
        if len(self._answers) + len(self.awaited) < self.group.threshold:
            return self._leave_out(Reason.BELOW_THRESHOLD)
        if self.awaited:
            return []
        self.phase_ends[self.phase] = now
        _, conclude = self._STEPS[self._expected]
        return conclude(self, dict(sorted(self._answers.items())), now)

    def _ask(self, answer: type[RoundMessage], question: Callable[[str], RoundMessage], now: float) -> list[Send]:
        if len(self._present) < self.group.threshold:
            return self._leave_out(Reason.BELOW_THRESHOLD)
        self._asked_at = now
        self._expected, self._answers, self.awaited = answer, {}, set(self._present)
        return [Send(name, question(name)) for name in sorted(self._present)]

    def _leave_out(self, reason: Reason) -> list[Send]:
        self.left_out, self.survivors, self.awaited = reason, (), set()
        return []

    def _width_for(self, noise_multiplier: float) -> int:
        return sum_width(self._job, self.group.round_id.kind, self.codec, len(self.group.members), noise_multiplier)

    def _check_advert(self, name: str, advert: Advert) -> Advert:
        if advert.name != name:
            raise ProtocolError(Reason.BAD_SIGNATURE, "the advert is in another client's name")
        self.group.check_advert(advert)
        if not (is_usable_key(advert.mask_key) and is_usable_key(advert.channel_key)):
            raise unusable_keys(name)
        self._width_for(advert.noise_multiplier)
        return advert

    def _send_roster(self, adverts: dict[str, Advert], now: float) -> list[Send]:
        self._adverts = adverts
        roster = Roster(*self._address, tuple(adverts.values()))
        return self._ask(Shares, lambda _: roster, now)

    def _check_shares(self, name: str, shares: Shares) -> dict[str, bytes]:
        _check_parcels(shares.sealed, self._adverts.keys() - {name}, SEALED_BYTES)
        return {parcel.name: parcel.content for parcel in shares.sealed}

    def _forward_shares(self, sealed: dict[str, dict[str, bytes]], now: float) -> list[Send]:
        self._sharers = list(sealed)

        def for_recipient(name: str) -> PeerShares:
            parcels = (Parcel(sender, sealed[sender][name]) for sender in sealed if sender != name)
            return PeerShares(*self._address, tuple(parcels))

        return self._ask(Upload, for_recipient, now)

    def _add_upload(self, name: str, upload: Upload) -> None:
        if self._own_count:
            self._take_own_codec(upload)
        if self._masked:
            self._width = self._width_for(self.noise_multiplier)
        else:
            self._width = self._width_for(upload.noise_multiplier)
        packing.add_unpacked(self._accumulator, upload.packed, self._width)

    def _take_own_codec(self, upload: Upload) -> None:
        chosen = codec.chosen_by(upload.coordinates, len(self.codec.chosen))
        self.codec = dataclasses.replace(self.codec, chosen=chosen, step=upload.step)
        least, most = codec.STEP_RANGE
        if self.codec.count != self._own_count or not least < upload.step < most / codec.levels(self.codec.bits):
            raise ProtocolError(Reason.BAD_MESSAGE, "the upload's own coordinates or step are not allowed")
        self._accumulator = np.zeros(self.codec.length, np.uint32)

    def _freeze_survivors(self, uploads: dict[str, None], now: float) -> list[Send]:
        self.survivors = tuple(uploads)
        if not self._masked:
            return self._finish()
        roster_digest = self.group.roster_digest(self._adverts.values())
        self._survivors_statement = survivors_statement(roster_digest, self.survivors)
        return self._ask(Confirmation, lambda _: Survivors(*self._address, self.survivors), now)

    def _check_confirmation(self, name: str, confirmation: Confirmation) -> Parcel:
        self.group.check_signature(name, self._survivors_statement, confirmation.signature)
        return Parcel(name, confirmation.signature)

    def _request_shares(self, confirmations: dict[str, Parcel], now: float) -> list[Send]:
        request = UnmaskRequest(*self._address, tuple(confirmations.values())[: self.group.threshold])
        return self._ask(UnmaskReply, lambda _: request, now)

    def _check_reply(self, name: str, reply: UnmaskReply) -> UnmaskReply:
        _check_parcels(reply.shares, self._sharers, SHARE_BYTES)
        return reply

    def _unmask(self, replies: dict[str, UnmaskReply], now: float) -> list[Send]:
        try:
            unmask(self._accumulator, self.group, self._adverts, self.survivors, replies)
        except ProtocolError as error:
            return self._leave_out(error.reason)
        return self._finish()

    def _finish(self) -> list[Send]:
        self.total = codec.from_ring(self._accumulator, self._width)
        self._accumulator = np.zeros(0, np.uint32)
        return []

    _STEPS: ClassVar[Steps] = {
        Advert: (_check_advert, _send_roster),
        Shares: (_check_shares, _forward_shares),
        Upload: (_add_upload, _freeze_survivors),
        Confirmation: (_check_confirmation, _request_shares),
        UnmaskReply: (_check_reply, _unmask),
    }


def _check_parcels(parcels: tuple[Parcel, ...], names: Collection[str], size: int) -> None:
    if sorted(parcel.name for parcel in parcels) != sorted(names):
        raise ProtocolError(Reason.BAD_SHARES, "the shares are not one for each member")
    if any(len(parcel.content) != size for parcel in parcels):
        raise ProtocolError(Reason.WRONG_LENGTH, "a share has the wrong length")
