"""The key holder's state machine: it decrypts at most one sum for each group in a round. No I/O.

With pinned `peers`, it opens a sum only for a group of those. Without them it cannot tell a real group from one that
the coordinator made up, and so decrypts whatever it is given. The encryption then hides nothing, but an upload is still
behind its mask, which comes off only with vouchers from a threshold of the group that its own site agreed to.

Its keys last only as long as its process. So what it has opened need not be stored: after a restart nothing earlier can
be opened at all.
"""

from fl_client.protocol.policy import Policy
from fl_core.base import identity
from fl_core.base.arrays import RingElements
from fl_core.base.errors import InputError, ProtocolError, Reason
from fl_core.base.randomness import SecureRandom
from fl_core.job.files import job_from_json
from fl_core.job.sections.secure_aggregation import MAX_GROUP
from fl_core.secagg import masks, vouchers
from fl_core.secagg.group import Group
from fl_core.secagg.homomorphic import SecretKey
from fl_core.vectors import packing
from fl_core.wire.messages import Answer, Decrypted, DecryptRequest, HolderKey, Message, Offer
from fl_core.wire.rounds import RoundKind


class KeyHolder:
    def __init__(self, name: str, key: identity.PrivateKey, policy: Policy | None = None) -> None:
        self._name = name
        self._policy = policy or Policy()
        self._secret_key = SecretKey()
        self._mask_secret = SecureRandom().take(32)
        keys = (self._secret_key.public, masks.public_key(self._mask_secret))
        own = identity.public_bytes(key.public_key())
        self.key = HolderKey(own, *keys, identity.sign(key, vouchers.key_statement(*keys)))
        self._last_opened: dict[tuple[str, RoundKind, bytes], int] = {}

    def receive(self, message: Message) -> list[Message]:
        if isinstance(message, Offer):
            return self._answer(message)
        if not isinstance(message, DecryptRequest):
            return []
        try:
            packed, refusal = packing.pack(self._open(message), 32), ""
        except ProtocolError as error:
            packed, refusal = b"", str(error)
        return [Decrypted(message.job_id, message.round, message.group, refusal, packed)]

    def _answer(self, offer: Offer) -> list[Message]:
        try:
            if job_from_json(offer.spec).keyholder == self._name:
                return [self.key, Answer(offer.job_id)]
        except InputError as error:
            return [Answer(offer.job_id, Reason.UNSUITABLE_JOB, str(error))]
        return [Answer(offer.job_id, Reason.UNSUITABLE_JOB, "it is a key holder, and has no data")]

    def _open(self, request: DecryptRequest) -> RingElements:
        setting = (request.spec_digest, request.model_hash, request.codec_digest, request.full_weight_records)
        group = Group(request.job_id, request.round, request.group, request.members, *setting, request.version)
        self._spend_vouchers(group, request)
        total = self._secret_key.decrypt(request.ciphertexts, request.length)
        for voucher in request.vouchers:
            vouchers.add_mask(total, group, voucher.name, secret=self._mask_secret, peer_key=voucher.mask_key, sign=-1)
        return total

    def _spend_vouchers(self, group: Group, request: DecryptRequest) -> None:
        names = {voucher.name for voucher in request.vouchers}
        if not all(map(self._policy.accepts_peer, group.members)):
            raise ProtocolError(Reason.POLICY, "the group holds a member that the key holder has not pinned")
        if len({member.public_key for member in group.members}) < len(group.members):
            raise ProtocolError(Reason.BAD_ROSTER, "the group holds a member twice")
        if not self._policy.min_group_size <= len(group.members) <= MAX_GROUP or not names <= group.seats.keys():
            raise ProtocolError(Reason.BAD_ROSTER, "the group is of no allowed size, or a voucher is not a member's")
        if not group.threshold <= len(names) == len(request.vouchers):
            raise ProtocolError(Reason.BAD_ROSTER, f"a sum needs vouchers from {group.threshold} members, one each")
        for voucher in request.vouchers:
            vouchers.check_voucher(group, self.key, request.noise_multiplier, voucher)
        opening = group.round_id
        signers = [(group.job_id, opening.kind, group.members[group.seats[name]].public_key) for name in names]
        # Two sums that differed by one member would give that member away.
        if any(self._last_opened.get(signer, 0) >= opening.number for signer in signers):
            raise ProtocolError(
                Reason.WRONG_ROUND, "a member's upload for this round, or a later one, was opened already"
            )
        self._last_opened |= dict.fromkeys(signers, opening.number)
