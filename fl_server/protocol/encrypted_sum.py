"""The coordinator's side of one homomorphic group: it adds ciphertexts, and has the key holder open the sum. No I/O.

It gives the same sum as `group_sum`, with the same threshold. Its secrecy assumes that the key holder and the
coordinator do not work together. `fl_core.secagg.vouchers` says what holds the key holder to whole sums.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from fl_core.base.errors import ProtocolError, Reason
from fl_core.job.schema import Job
from fl_core.secagg import vouchers
from fl_core.secagg.group import Group
from fl_core.secagg.homomorphic import EncryptedTotal, PublicKey
from fl_core.vectors import packing
from fl_core.vectors.codec import Codec
from fl_core.wire.messages import Decrypted, DecryptRequest, EncryptRequest, HolderKey, RoundMessage, Upload, Voucher
from fl_server.protocol.effects import Send
from fl_server.protocol.group_sum import GroupSum, Steps
from fl_server.protocol.pacing import Pacing


@dataclass(frozen=True)
class Holder:
    """The job's key holder, while it is connected."""

    name: str
    key: HolderKey
    public_key: PublicKey


class EncryptedSum(GroupSum):
    _total: EncryptedTotal

    def __init__(
        self,
        job: Job,
        group: Group,
        round_codec: Codec,
        pacing: Pacing,
        holder: Holder,
        noise_multiplier: float,
        full_hash: bool = False,
    ) -> None:
        super().__init__(job, group, round_codec, pacing, full_hash=full_hash)
        self._holder, self._noise_multiplier = holder, noise_multiplier

    @property
    def noise_multiplier(self) -> float:
        return self._noise_multiplier

    def start(self, ready: Collection[str], now: float) -> list[Send]:
        self._present = {name for name in self.group.seats if name in ready}
        request = EncryptRequest(*self._address, self._holder.key, self._noise_multiplier)
        if not (requests := self._ask(Upload, lambda _: request, now)):
            return []
        self._width = self._width_for(self._noise_multiplier)
        self._total = self._holder.public_key.zeros(self.codec.length)
        return [*(Send(sent.client, self._assignment()) for sent in requests), *requests]

    def receive(self, name: str, message: RoundMessage, now: float) -> list[Send]:
        if name in self.awaited and isinstance(message, Decrypted) and self._expected is Decrypted:
            self.phase_ends[self.phase], self.awaited = now, set()
            try:
                self._accumulator = packing.unpack(message.packed, self.codec.length, 32)
            except ProtocolError:
                return self._leave_out(Reason.NOT_DECRYPTED)
            return self._finish()
        return super().receive(name, message, now)

    def lose(self, name: str, now: float) -> list[Send]:
        """A member that has uploaded is needed no more."""
        return [] if self._expected is Decrypted else super().lose(name, now)

    def lose_holder(self) -> None:
        if not self.done:
            self._leave_out(Reason.KEYHOLDER_AWAY)

    def _add_ciphertexts(self, name: str, upload: Upload) -> Voucher:
        voucher = Voucher(name, upload.mask_key, upload.signature)
        vouchers.check_voucher(self.group, self._holder.key, self._noise_multiplier, voucher)
        self._total.add(upload.packed)
        return voucher

    def _request_decryption(self, given: dict[str, Voucher], now: float) -> list[Send]:
        group, self.survivors = self.group, tuple(given)
        self._expected, self._asked_at, self._answers, self.awaited = Decrypted, now, {}, {self._holder.name}
        request = DecryptRequest(
            *self._address,
            group.number,
            group.members,
            group.spec_digest,
            group.model_hash,
            group.codec_digest,
            group.full_weight_records,
            self._noise_multiplier,
            tuple(given.values()),
            self.codec.length,
            group.version,
            self._total.serialised(),
        )
        del self._total
        return [Send(self._holder.name, request)]

    _STEPS: ClassVar[Steps] = {Upload: (_add_ciphertexts, _request_decryption)}
