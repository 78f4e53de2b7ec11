"""What the state machines say to each other. `proto/federation.proto` explains each field."""

from dataclasses import dataclass, field

from fl_core.base.attachments import Attachment
from fl_core.base.errors import Reason
from fl_core.wire.rounds import RoundId

OLDEST_PROTOCOL = 1
PROTOCOL = 2
"""Version 2 adds cards, `EarlyModel`, the delivery of models, chained hashes, and fields in a ledger's entries."""
NO_VERSION = -1
KEY_HOLDER = "key holder"
"""What one gives as its device."""
GPU_UNUSABLE = "CPU, as its GPU cannot be used"
"""What a site gives as its device, if it has a GPU and did not choose the CPU."""
OLD_LEDGER = (
    "This folder's ledger lacks rounds that the site has paid for, so it would spend that budget again. "
    "It is an old copy: run the daemon from the later one. "
    "If that is lost, ask for `fleet invite --replace`, and join with --ledger."
)
"""Either end may be the one to notice."""
_ATTACHED = {"attachment": True}


@dataclass(frozen=True)
class Message:
    pass


@dataclass(frozen=True)
class Hello(Message):
    protocol: int
    unit: str
    delta: float
    lifetime_epsilon: float
    version: str = ""
    device: str = ""
    oldest_protocol: int = OLDEST_PROTOCOL
    conversation: bytes = b""
    ledger_entries: int = 0
    default_policy: bool = False
    history: str = ""


@dataclass(frozen=True)
class Welcome(Message):
    protocol: int
    ledger_entries: int
    conversation: bytes


@dataclass(frozen=True)
class Goodbye(Message):
    pass


@dataclass(frozen=True)
class Renewal(Message):
    certificate: bytes


@dataclass(frozen=True)
class Heartbeat(Message):
    phase: str = ""
    temperature_celsius: float | None = None
    power_watts: float | None = None
    memory_used_bytes: float | None = None
    memory_total_bytes: float | None = None


@dataclass(frozen=True)
class LedgerCopy(Message):
    entries: tuple[str, ...]


@dataclass(frozen=True)
class Cards(Message):
    cards: tuple[str, ...]


@dataclass(frozen=True)
class Offer(Message):
    job_id: str
    spec: str
    submitter: str = field(default="", compare=False)


# Daemons of 0.1.0 send these words too, and nothing else tells the two kinds of spent budget apart. So they must stay.
PAST_THE_JOBS_EPSILON = "another round would pass the job's epsilon"


@dataclass(frozen=True)
class Answer(Message):
    job_id: str
    reason: Reason | None = None
    detail: str = ""
    held_version: int = NO_VERSION
    preparing: bool = False
    cohort: tuple[str, ...] = ()
    full_tally: bool = False
    wants_model: bool = False
    own_figures: bool = False
    summed_with: tuple[str, ...] = ()
    chains_hashes: bool = False

    @property
    def is_a_verdict(self) -> bool:
        """Whether it says yes or no to the job. A site that is still preparing its data may yet refuse."""
        if self.reason is None:
            return not self.preparing
        return not self.has_paid_in_full

    @property
    def has_paid_in_full(self) -> bool:
        """The site has spent the job's own ε, as each does in a private job's last round. Its cap is not the matter."""
        return self.reason is Reason.BUDGET_SPENT and self.detail.startswith(PAST_THE_JOBS_EPSILON)


@dataclass(frozen=True)
class EarlyModel(Message):
    job_id: str
    spec: str
    version: int
    model_hash: bytes
    values: Attachment = field(repr=False, metadata=_ATTACHED)
    control: Attachment = field(default=b"", repr=False, metadata=_ATTACHED)


@dataclass(frozen=True)
class Inquiry(Message):
    open_jobs: tuple[str, ...] = ()
    received: tuple[str, ...] = ()


@dataclass(frozen=True)
class JobEnded(Message):
    job_id: str
    status: str
    model_sha256: str = ""


@dataclass(frozen=True)
class Collect(Message):
    job_id: str


@dataclass(frozen=True)
class FinishedModel(Message):
    job_id: str
    file: Attachment = field(repr=False, metadata=_ATTACHED)


@dataclass(frozen=True)
class RoundMessage(Message):
    job_id: str
    round: int
    """The serial number. Read `round_id`."""

    @property
    def round_id(self) -> RoundId:
        return RoundId.from_serial(self.round)


@dataclass(frozen=True)
class Plan(RoundMessage):
    spec: str
    version: int
    base_version: int
    model_hash: bytes
    bits: int
    step: float
    expected_rounds: int
    coordinates: Attachment = field(repr=False, metadata=_ATTACHED)
    changed: Attachment = field(repr=False, metadata=_ATTACHED)
    values: Attachment = field(repr=False, metadata=_ATTACHED)
    layout_digest: bytes = b""
    control_step: float = 0.0
    control: Attachment = field(default=b"", repr=False, metadata=_ATTACHED)
    full_tally: bool = False
    steps: int = 0


@dataclass(frozen=True)
class ModelRequest(RoundMessage):
    pass


@dataclass(frozen=True)
class Ready(RoundMessage):
    records: int = 0
    noise_multiplier: float = 0.0
    whole_noise: bool = False
    tally_multiplier: float = 0.0


@dataclass(frozen=True)
class Refusal(RoundMessage):
    reason: Reason
    detail: str


@dataclass(frozen=True, order=True)
class Member:
    name: str
    public_key: bytes = field(repr=False)


@dataclass(frozen=True)
class Assignment(RoundMessage):
    group: int
    members: tuple[Member, ...]
    full_weight_records: int = 0
    own_count: int = 0
    full_hash: bool = False


@dataclass(frozen=True)
class Advert(RoundMessage):
    name: str
    mask_key: bytes
    channel_key: bytes
    seed_commitment: bytes
    noise_multiplier: float
    signature: bytes


@dataclass(frozen=True)
class Roster(RoundMessage):
    adverts: tuple[Advert, ...]


@dataclass(frozen=True)
class Parcel:
    name: str
    content: bytes = field(repr=False)


@dataclass(frozen=True)
class Shares(RoundMessage):
    sealed: tuple[Parcel, ...]


@dataclass(frozen=True)
class PeerShares(RoundMessage):
    sealed: tuple[Parcel, ...]


@dataclass(frozen=True)
class Upload(RoundMessage):
    noise_multiplier: float
    packed: Attachment = field(repr=False, metadata=_ATTACHED)
    coordinates: Attachment = field(default=b"", repr=False, metadata=_ATTACHED)
    step: float = 0.0
    mask_key: bytes = b""
    signature: bytes = b""


@dataclass(frozen=True)
class Survivors(RoundMessage):
    names: tuple[str, ...]


@dataclass(frozen=True)
class Confirmation(RoundMessage):
    signature: bytes


@dataclass(frozen=True)
class UnmaskRequest(RoundMessage):
    confirmations: tuple[Parcel, ...]


@dataclass(frozen=True)
class UnmaskReply(RoundMessage):
    shares: tuple[Parcel, ...]


@dataclass(frozen=True)
class HolderKey(Message):
    identity: bytes = field(repr=False)
    encryption_key: bytes = field(repr=False)
    mask_key: bytes
    signature: bytes


@dataclass(frozen=True)
class EncryptRequest(RoundMessage):
    key: HolderKey
    noise_multiplier: float


@dataclass(frozen=True)
class Voucher:
    name: str
    mask_key: bytes
    signature: bytes


@dataclass(frozen=True)
class DecryptRequest(RoundMessage):
    group: int
    members: tuple[Member, ...]
    spec_digest: str
    model_hash: bytes
    codec_digest: str
    full_weight_records: int
    noise_multiplier: float
    vouchers: tuple[Voucher, ...]
    length: int
    version: int
    ciphertexts: Attachment = field(repr=False, metadata=_ATTACHED)


@dataclass(frozen=True)
class Decrypted(RoundMessage):
    group: int
    detail: str
    packed: Attachment = field(repr=False, metadata=_ATTACHED)


@dataclass(frozen=True)
class RoundClosed(RoundMessage):
    committed: bool
    counted: bool = False
