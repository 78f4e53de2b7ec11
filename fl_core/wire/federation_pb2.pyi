from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CheckRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CheckReply(_message.Message):
    __slots__ = ("protocol", "oldest_protocol", "time")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    OLDEST_PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    oldest_protocol: int
    time: float
    def __init__(self, protocol: _Optional[int] = ..., oldest_protocol: _Optional[int] = ..., time: _Optional[float] = ...) -> None: ...

class EnrolRequest(_message.Message):
    __slots__ = ("certificate_request",)
    CERTIFICATE_REQUEST_FIELD_NUMBER: _ClassVar[int]
    certificate_request: bytes
    def __init__(self, certificate_request: _Optional[bytes] = ...) -> None: ...

class EnrolReply(_message.Message):
    __slots__ = ("certificate", "ledger_entries", "ledger_incomplete")
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    LEDGER_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    LEDGER_INCOMPLETE_FIELD_NUMBER: _ClassVar[int]
    certificate: bytes
    ledger_entries: _containers.RepeatedScalarFieldContainer[str]
    ledger_incomplete: bool
    def __init__(self, certificate: _Optional[bytes] = ..., ledger_entries: _Optional[_Iterable[str]] = ..., ledger_incomplete: bool = ...) -> None: ...

class ClientFrame(_message.Message):
    __slots__ = ("attachment_sizes", "received", "chunk", "hello", "heartbeat", "ledger_copy", "answer", "model_request", "ready", "refusal", "advert", "shares", "upload", "confirmation", "unmask_reply", "holder_key", "decrypted", "goodbye", "cards", "inquiry", "collect")
    ATTACHMENT_SIZES_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    LEDGER_COPY_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    MODEL_REQUEST_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    ADVERT_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    CONFIRMATION_FIELD_NUMBER: _ClassVar[int]
    UNMASK_REPLY_FIELD_NUMBER: _ClassVar[int]
    HOLDER_KEY_FIELD_NUMBER: _ClassVar[int]
    DECRYPTED_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    CARDS_FIELD_NUMBER: _ClassVar[int]
    INQUIRY_FIELD_NUMBER: _ClassVar[int]
    COLLECT_FIELD_NUMBER: _ClassVar[int]
    attachment_sizes: _containers.RepeatedScalarFieldContainer[int]
    received: int
    chunk: bytes
    hello: Hello
    heartbeat: Heartbeat
    ledger_copy: LedgerCopy
    answer: Answer
    model_request: ModelRequest
    ready: Ready
    refusal: Refusal
    advert: Advert
    shares: Shares
    upload: Upload
    confirmation: Confirmation
    unmask_reply: UnmaskReply
    holder_key: HolderKey
    decrypted: Decrypted
    goodbye: Goodbye
    cards: Cards
    inquiry: Inquiry
    collect: Collect
    def __init__(self, attachment_sizes: _Optional[_Iterable[int]] = ..., received: _Optional[int] = ..., chunk: _Optional[bytes] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., ledger_copy: _Optional[_Union[LedgerCopy, _Mapping]] = ..., answer: _Optional[_Union[Answer, _Mapping]] = ..., model_request: _Optional[_Union[ModelRequest, _Mapping]] = ..., ready: _Optional[_Union[Ready, _Mapping]] = ..., refusal: _Optional[_Union[Refusal, _Mapping]] = ..., advert: _Optional[_Union[Advert, _Mapping]] = ..., shares: _Optional[_Union[Shares, _Mapping]] = ..., upload: _Optional[_Union[Upload, _Mapping]] = ..., confirmation: _Optional[_Union[Confirmation, _Mapping]] = ..., unmask_reply: _Optional[_Union[UnmaskReply, _Mapping]] = ..., holder_key: _Optional[_Union[HolderKey, _Mapping]] = ..., decrypted: _Optional[_Union[Decrypted, _Mapping]] = ..., goodbye: _Optional[_Union[Goodbye, _Mapping]] = ..., cards: _Optional[_Union[Cards, _Mapping]] = ..., inquiry: _Optional[_Union[Inquiry, _Mapping]] = ..., collect: _Optional[_Union[Collect, _Mapping]] = ...) -> None: ...

class CoordinatorFrame(_message.Message):
    __slots__ = ("attachment_sizes", "received", "chunk", "welcome", "offer", "plan", "assignment", "roster", "peer_shares", "survivors", "unmask_request", "round_closed", "encrypt_request", "decrypt_request", "renewal", "early_model", "job_ended", "finished_model")
    ATTACHMENT_SIZES_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    ROSTER_FIELD_NUMBER: _ClassVar[int]
    PEER_SHARES_FIELD_NUMBER: _ClassVar[int]
    SURVIVORS_FIELD_NUMBER: _ClassVar[int]
    UNMASK_REQUEST_FIELD_NUMBER: _ClassVar[int]
    ROUND_CLOSED_FIELD_NUMBER: _ClassVar[int]
    ENCRYPT_REQUEST_FIELD_NUMBER: _ClassVar[int]
    DECRYPT_REQUEST_FIELD_NUMBER: _ClassVar[int]
    RENEWAL_FIELD_NUMBER: _ClassVar[int]
    EARLY_MODEL_FIELD_NUMBER: _ClassVar[int]
    JOB_ENDED_FIELD_NUMBER: _ClassVar[int]
    FINISHED_MODEL_FIELD_NUMBER: _ClassVar[int]
    attachment_sizes: _containers.RepeatedScalarFieldContainer[int]
    received: int
    chunk: bytes
    welcome: Welcome
    offer: Offer
    plan: Plan
    assignment: Assignment
    roster: Roster
    peer_shares: PeerShares
    survivors: Survivors
    unmask_request: UnmaskRequest
    round_closed: RoundClosed
    encrypt_request: EncryptRequest
    decrypt_request: DecryptRequest
    renewal: Renewal
    early_model: EarlyModel
    job_ended: JobEnded
    finished_model: FinishedModel
    def __init__(self, attachment_sizes: _Optional[_Iterable[int]] = ..., received: _Optional[int] = ..., chunk: _Optional[bytes] = ..., welcome: _Optional[_Union[Welcome, _Mapping]] = ..., offer: _Optional[_Union[Offer, _Mapping]] = ..., plan: _Optional[_Union[Plan, _Mapping]] = ..., assignment: _Optional[_Union[Assignment, _Mapping]] = ..., roster: _Optional[_Union[Roster, _Mapping]] = ..., peer_shares: _Optional[_Union[PeerShares, _Mapping]] = ..., survivors: _Optional[_Union[Survivors, _Mapping]] = ..., unmask_request: _Optional[_Union[UnmaskRequest, _Mapping]] = ..., round_closed: _Optional[_Union[RoundClosed, _Mapping]] = ..., encrypt_request: _Optional[_Union[EncryptRequest, _Mapping]] = ..., decrypt_request: _Optional[_Union[DecryptRequest, _Mapping]] = ..., renewal: _Optional[_Union[Renewal, _Mapping]] = ..., early_model: _Optional[_Union[EarlyModel, _Mapping]] = ..., job_ended: _Optional[_Union[JobEnded, _Mapping]] = ..., finished_model: _Optional[_Union[FinishedModel, _Mapping]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol", "oldest_protocol", "unit", "delta", "lifetime_epsilon", "version", "device", "conversation", "ledger_entries", "default_policy", "history")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    OLDEST_PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    LIFETIME_EPSILON_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    LEDGER_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_POLICY_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    oldest_protocol: int
    unit: str
    delta: float
    lifetime_epsilon: float
    version: str
    device: str
    conversation: bytes
    ledger_entries: int
    default_policy: bool
    history: str
    def __init__(self, protocol: _Optional[int] = ..., oldest_protocol: _Optional[int] = ..., unit: _Optional[str] = ..., delta: _Optional[float] = ..., lifetime_epsilon: _Optional[float] = ..., version: _Optional[str] = ..., device: _Optional[str] = ..., conversation: _Optional[bytes] = ..., ledger_entries: _Optional[int] = ..., default_policy: bool = ..., history: _Optional[str] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("protocol", "ledger_entries", "conversation")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    LEDGER_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    ledger_entries: int
    conversation: bytes
    def __init__(self, protocol: _Optional[int] = ..., ledger_entries: _Optional[int] = ..., conversation: _Optional[bytes] = ...) -> None: ...

class Goodbye(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Renewal(_message.Message):
    __slots__ = ("certificate",)
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    certificate: bytes
    def __init__(self, certificate: _Optional[bytes] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ("phase", "temperature_celsius", "power_watts", "memory_used_bytes", "memory_total_bytes")
    PHASE_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_CELSIUS_FIELD_NUMBER: _ClassVar[int]
    POWER_WATTS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    phase: str
    temperature_celsius: float
    power_watts: float
    memory_used_bytes: float
    memory_total_bytes: float
    def __init__(self, phase: _Optional[str] = ..., temperature_celsius: _Optional[float] = ..., power_watts: _Optional[float] = ..., memory_used_bytes: _Optional[float] = ..., memory_total_bytes: _Optional[float] = ...) -> None: ...

class Cards(_message.Message):
    __slots__ = ("cards",)
    CARDS_FIELD_NUMBER: _ClassVar[int]
    cards: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, cards: _Optional[_Iterable[str]] = ...) -> None: ...

class LedgerCopy(_message.Message):
    __slots__ = ("entries",)
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, entries: _Optional[_Iterable[str]] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("job_id", "spec", "submitter")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SUBMITTER_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    spec: str
    submitter: str
    def __init__(self, job_id: _Optional[str] = ..., spec: _Optional[str] = ..., submitter: _Optional[str] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("job_id", "reason", "detail", "held_version", "preparing", "cohort", "full_tally", "wants_model", "own_figures", "summed_with", "chains_hashes")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    HELD_VERSION_FIELD_NUMBER: _ClassVar[int]
    PREPARING_FIELD_NUMBER: _ClassVar[int]
    COHORT_FIELD_NUMBER: _ClassVar[int]
    FULL_TALLY_FIELD_NUMBER: _ClassVar[int]
    WANTS_MODEL_FIELD_NUMBER: _ClassVar[int]
    OWN_FIGURES_FIELD_NUMBER: _ClassVar[int]
    SUMMED_WITH_FIELD_NUMBER: _ClassVar[int]
    CHAINS_HASHES_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    reason: str
    detail: str
    held_version: int
    preparing: bool
    cohort: _containers.RepeatedScalarFieldContainer[str]
    full_tally: bool
    wants_model: bool
    own_figures: bool
    summed_with: _containers.RepeatedScalarFieldContainer[str]
    chains_hashes: bool
    def __init__(self, job_id: _Optional[str] = ..., reason: _Optional[str] = ..., detail: _Optional[str] = ..., held_version: _Optional[int] = ..., preparing: bool = ..., cohort: _Optional[_Iterable[str]] = ..., full_tally: bool = ..., wants_model: bool = ..., own_figures: bool = ..., summed_with: _Optional[_Iterable[str]] = ..., chains_hashes: bool = ...) -> None: ...

class EarlyModel(_message.Message):
    __slots__ = ("job_id", "spec", "version", "model_hash")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MODEL_HASH_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    spec: str
    version: int
    model_hash: bytes
    def __init__(self, job_id: _Optional[str] = ..., spec: _Optional[str] = ..., version: _Optional[int] = ..., model_hash: _Optional[bytes] = ...) -> None: ...

class Inquiry(_message.Message):
    __slots__ = ("open_jobs", "received")
    OPEN_JOBS_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    open_jobs: _containers.RepeatedScalarFieldContainer[str]
    received: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, open_jobs: _Optional[_Iterable[str]] = ..., received: _Optional[_Iterable[str]] = ...) -> None: ...

class JobEnded(_message.Message):
    __slots__ = ("job_id", "status", "model_sha256")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    MODEL_SHA256_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    status: str
    model_sha256: str
    def __init__(self, job_id: _Optional[str] = ..., status: _Optional[str] = ..., model_sha256: _Optional[str] = ...) -> None: ...

class Collect(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class FinishedModel(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class Plan(_message.Message):
    __slots__ = ("job_id", "round", "spec", "version", "base_version", "model_hash", "bits", "step", "expected_rounds", "layout_digest", "control_step", "full_tally", "steps")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BASE_VERSION_FIELD_NUMBER: _ClassVar[int]
    MODEL_HASH_FIELD_NUMBER: _ClassVar[int]
    BITS_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_ROUNDS_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_DIGEST_FIELD_NUMBER: _ClassVar[int]
    CONTROL_STEP_FIELD_NUMBER: _ClassVar[int]
    FULL_TALLY_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    spec: str
    version: int
    base_version: int
    model_hash: bytes
    bits: int
    step: float
    expected_rounds: int
    layout_digest: bytes
    control_step: float
    full_tally: bool
    steps: int
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., spec: _Optional[str] = ..., version: _Optional[int] = ..., base_version: _Optional[int] = ..., model_hash: _Optional[bytes] = ..., bits: _Optional[int] = ..., step: _Optional[float] = ..., expected_rounds: _Optional[int] = ..., layout_digest: _Optional[bytes] = ..., control_step: _Optional[float] = ..., full_tally: bool = ..., steps: _Optional[int] = ...) -> None: ...

class ModelRequest(_message.Message):
    __slots__ = ("job_id", "round")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ...) -> None: ...

class Ready(_message.Message):
    __slots__ = ("job_id", "round", "records", "noise_multiplier", "whole_noise", "tally_multiplier")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    NOISE_MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    WHOLE_NOISE_FIELD_NUMBER: _ClassVar[int]
    TALLY_MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    records: int
    noise_multiplier: float
    whole_noise: bool
    tally_multiplier: float
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., records: _Optional[int] = ..., noise_multiplier: _Optional[float] = ..., whole_noise: bool = ..., tally_multiplier: _Optional[float] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("job_id", "round", "reason", "detail")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    reason: str
    detail: str
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., reason: _Optional[str] = ..., detail: _Optional[str] = ...) -> None: ...

class Member(_message.Message):
    __slots__ = ("name", "public_key")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    name: str
    public_key: bytes
    def __init__(self, name: _Optional[str] = ..., public_key: _Optional[bytes] = ...) -> None: ...

class Assignment(_message.Message):
    __slots__ = ("job_id", "round", "group", "members", "full_weight_records", "own_count", "full_hash")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    FULL_WEIGHT_RECORDS_FIELD_NUMBER: _ClassVar[int]
    OWN_COUNT_FIELD_NUMBER: _ClassVar[int]
    FULL_HASH_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    group: int
    members: _containers.RepeatedCompositeFieldContainer[Member]
    full_weight_records: int
    own_count: int
    full_hash: bool
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., group: _Optional[int] = ..., members: _Optional[_Iterable[_Union[Member, _Mapping]]] = ..., full_weight_records: _Optional[int] = ..., own_count: _Optional[int] = ..., full_hash: bool = ...) -> None: ...

class Advert(_message.Message):
    __slots__ = ("job_id", "round", "name", "mask_key", "channel_key", "seed_commitment", "noise_multiplier", "signature")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MASK_KEY_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_KEY_FIELD_NUMBER: _ClassVar[int]
    SEED_COMMITMENT_FIELD_NUMBER: _ClassVar[int]
    NOISE_MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    name: str
    mask_key: bytes
    channel_key: bytes
    seed_commitment: bytes
    noise_multiplier: float
    signature: bytes
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., name: _Optional[str] = ..., mask_key: _Optional[bytes] = ..., channel_key: _Optional[bytes] = ..., seed_commitment: _Optional[bytes] = ..., noise_multiplier: _Optional[float] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Roster(_message.Message):
    __slots__ = ("job_id", "round", "adverts")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ADVERTS_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    adverts: _containers.RepeatedCompositeFieldContainer[Advert]
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., adverts: _Optional[_Iterable[_Union[Advert, _Mapping]]] = ...) -> None: ...

class Parcel(_message.Message):
    __slots__ = ("name", "content")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    name: str
    content: bytes
    def __init__(self, name: _Optional[str] = ..., content: _Optional[bytes] = ...) -> None: ...

class Shares(_message.Message):
    __slots__ = ("job_id", "round", "sealed")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    SEALED_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    sealed: _containers.RepeatedCompositeFieldContainer[Parcel]
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., sealed: _Optional[_Iterable[_Union[Parcel, _Mapping]]] = ...) -> None: ...

class PeerShares(_message.Message):
    __slots__ = ("job_id", "round", "sealed")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    SEALED_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    sealed: _containers.RepeatedCompositeFieldContainer[Parcel]
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., sealed: _Optional[_Iterable[_Union[Parcel, _Mapping]]] = ...) -> None: ...

class Upload(_message.Message):
    __slots__ = ("job_id", "round", "noise_multiplier", "step", "mask_key", "signature")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    NOISE_MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    MASK_KEY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    noise_multiplier: float
    step: float
    mask_key: bytes
    signature: bytes
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., noise_multiplier: _Optional[float] = ..., step: _Optional[float] = ..., mask_key: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Survivors(_message.Message):
    __slots__ = ("job_id", "round", "names")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...

class Confirmation(_message.Message):
    __slots__ = ("job_id", "round", "signature")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    signature: bytes
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., signature: _Optional[bytes] = ...) -> None: ...

class UnmaskRequest(_message.Message):
    __slots__ = ("job_id", "round", "confirmations")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    CONFIRMATIONS_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    confirmations: _containers.RepeatedCompositeFieldContainer[Parcel]
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., confirmations: _Optional[_Iterable[_Union[Parcel, _Mapping]]] = ...) -> None: ...

class UnmaskReply(_message.Message):
    __slots__ = ("job_id", "round", "shares")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    shares: _containers.RepeatedCompositeFieldContainer[Parcel]
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., shares: _Optional[_Iterable[_Union[Parcel, _Mapping]]] = ...) -> None: ...

class HolderKey(_message.Message):
    __slots__ = ("identity", "encryption_key", "mask_key", "signature")
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    ENCRYPTION_KEY_FIELD_NUMBER: _ClassVar[int]
    MASK_KEY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    identity: bytes
    encryption_key: bytes
    mask_key: bytes
    signature: bytes
    def __init__(self, identity: _Optional[bytes] = ..., encryption_key: _Optional[bytes] = ..., mask_key: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class EncryptRequest(_message.Message):
    __slots__ = ("job_id", "round", "key", "noise_multiplier")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    NOISE_MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    key: HolderKey
    noise_multiplier: float
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., key: _Optional[_Union[HolderKey, _Mapping]] = ..., noise_multiplier: _Optional[float] = ...) -> None: ...

class Voucher(_message.Message):
    __slots__ = ("name", "mask_key", "signature")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MASK_KEY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    name: str
    mask_key: bytes
    signature: bytes
    def __init__(self, name: _Optional[str] = ..., mask_key: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class DecryptRequest(_message.Message):
    __slots__ = ("job_id", "round", "group", "members", "spec_digest", "model_hash", "codec_digest", "full_weight_records", "noise_multiplier", "vouchers", "length", "version")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    SPEC_DIGEST_FIELD_NUMBER: _ClassVar[int]
    MODEL_HASH_FIELD_NUMBER: _ClassVar[int]
    CODEC_DIGEST_FIELD_NUMBER: _ClassVar[int]
    FULL_WEIGHT_RECORDS_FIELD_NUMBER: _ClassVar[int]
    NOISE_MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    VOUCHERS_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    group: int
    members: _containers.RepeatedCompositeFieldContainer[Member]
    spec_digest: str
    model_hash: bytes
    codec_digest: str
    full_weight_records: int
    noise_multiplier: float
    vouchers: _containers.RepeatedCompositeFieldContainer[Voucher]
    length: int
    version: int
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., group: _Optional[int] = ..., members: _Optional[_Iterable[_Union[Member, _Mapping]]] = ..., spec_digest: _Optional[str] = ..., model_hash: _Optional[bytes] = ..., codec_digest: _Optional[str] = ..., full_weight_records: _Optional[int] = ..., noise_multiplier: _Optional[float] = ..., vouchers: _Optional[_Iterable[_Union[Voucher, _Mapping]]] = ..., length: _Optional[int] = ..., version: _Optional[int] = ...) -> None: ...

class Decrypted(_message.Message):
    __slots__ = ("job_id", "round", "group", "detail")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    group: int
    detail: str
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., group: _Optional[int] = ..., detail: _Optional[str] = ...) -> None: ...

class RoundClosed(_message.Message):
    __slots__ = ("job_id", "round", "committed", "counted")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_FIELD_NUMBER: _ClassVar[int]
    COUNTED_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    round: int
    committed: bool
    counted: bool
    def __init__(self, job_id: _Optional[str] = ..., round: _Optional[int] = ..., committed: bool = ..., counted: bool = ...) -> None: ...
