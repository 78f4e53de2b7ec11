"""The REST API's bodies."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from fl_core.base.errors import Reason
from fl_core.data.card import Card
from fl_core.job.kinds import Kind
from fl_core.job.sections.attacks import EvaluationAttack
from fl_core.job.sections.privacy import Unit
from fl_core.learning.backdoors.findings import Scan
from fl_core.review.assessment import Assessment
from fl_core.statistics.summary import Summary
from fl_server.records.rounds import JobStatus, Phase, SiteFigures
from fl_server.records.scores import Measured
from fl_server.records.turned_away import TurnedAway
from fl_server.store.history import Attendance, Totals
from fl_server.store.job_sites import LastRefusal
from fl_server.store.tokens import Role


class Problem(BaseModel):
    """The body of every error."""

    detail: str


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Basis(BaseModel):
    """What some figures were measured on, in words. Figures can be ranked only where these are the same."""

    data: str
    noise: str
    attack: str | None
    """That of the robust ones."""

    def describe(self) -> str:
        return f"on {self.data}, {self.noise}"


class KeptModel(Measured):
    """A version that can be downloaded, with its own figures."""

    version: int
    """How many rounds have been committed to it."""
    round: int | None
    """The round that made it. Rounds are numbered with the abandoned ones."""
    sha256: str
    best: bool
    latest: bool
    basis: Basis | None
    """None if it has not been measured."""
    note: str
    """For the last version of a job that has ended, what the job had to say of it, such as a doubt about a figure."""
    repaired: bool = False
    """Whether `backdoor_defence` made it."""
    scan: Scan | None = None
    """None until it has been scanned for backdoors."""
    scanning: bool = False
    scan_failure: str | None = None


SiteOutcome = Literal[
    "quarantined",
    "revoked",
    "out_of_budget",
    "refused",
    "declined",
    "dropped",
    "awaiting_approval",
    "no_answer",
    "not_offered",
    "left_out",
    "agreed",
    "took_part",
]
"""Those that most need attention come first."""
REFUSALS: tuple[SiteOutcome, ...] = ("out_of_budget", "refused", "declined")


class SiteInJob(BaseModel):
    client: str
    outcome: SiteOutcome
    why: str
    """In the site's own words, if it refused."""
    answered_at: float | None
    called: int
    summed: int
    """The rounds in which its update, or its counts, reached a sum."""
    last_fault: str | None

    @property
    def has_refused(self) -> bool:
        return self.outcome in REFUSALS


class JobView(Measured):
    """Its figures are those of the latest version that was evaluated, which may not be the latest."""

    id: str
    name: str
    status: JobStatus
    detail: str
    """Why it failed or ended early."""
    waiting_for: str | None
    round: int | None
    """The round in progress."""
    phase: Phase | Literal["evaluating"] | None
    seconds_to_deadline: float | None
    deadline_seconds: float
    minimum: int
    quorum: int
    """The minimum, or more if the job's groups need more."""
    rounds: int
    rounds_completed: int
    repaired: bool = False
    """Whether `backdoor_defence` has made one more version after those rounds."""
    parameters: int
    attack: EvaluationAttack | None
    """What the robust metric is measured under, with PGD."""
    evaluating: list[int]
    """The committed rounds whose evaluation is under way."""
    submitted_at: float
    ended_at: float | None
    job: dict[str, Any]
    kind: Kind = "train"
    submitter: str = ""
    awaiting_approval: list[str] = Field(default_factory=list)
    """The sites at which someone has yet to approve it."""
    connection_lost: list[str] = Field(default_factory=list)
    """The sites that the open round waits for, in case they come back."""
    measured_version: int | None = None
    """The version that its figures are of."""
    basis: Basis | None = None
    caveats: list[str] = Field(default_factory=list)
    """This and those below are left empty in a list of jobs."""
    notes: list[str] = Field(default_factory=list)
    """What its submitter was told."""
    best_version: int | None = None
    collapse: str | None = None
    """If its latest model has been wrecked, how that shows."""
    summed: list[str] = Field(default_factory=list)
    """The sites that are in the result of a job that does not train."""
    samples: int | None = None
    """How many records an evaluate job scored, with DP's noise in it."""
    sites: dict[str, SiteFigures] = Field(default_factory=dict)
    """The figures of those that let them be seen alone."""
    statistics: Summary | None = None
    delivered: dict[str, float | None] = Field(default_factory=dict)
    """For each site that is owed the finished model, when it said that it had it."""

    @property
    def latest_version(self) -> int:
        return self.rounds_completed + self.repaired


class ComparedJob(BaseModel):
    job: JobView
    best: KeptModel | None
    totals: Totals
    epsilon: float | None
    """The most that a site has spent on it, at the job's δ and for its unit. None without DP, or before any is."""
    epsilon_pending: bool
    """Some ledger has not been added up, so `epsilon` may be too low."""
    delta: float | None
    unit: Unit | None


class Comparison(BaseModel):
    jobs: list[ComparedJob]
    settings: dict[str, list[str]]
    """For each key in which the jobs differ, each one's value. Defaults count."""
    warnings: list[str]
    """Why some of their figures cannot be ranked."""


class JobChange(_Request):
    deadline_seconds: float | None = Field(default=None, gt=0, le=30 * 86400)
    minimum: int | None = Field(default=None, ge=1, le=1_000_000)


class Finding(BaseModel):
    topic: str
    words: str


class Check(BaseModel):
    name: str
    clients: int
    findings: list[Finding]
    assessment: Assessment
    refusal: str | None = None
    """What submitting it now would be refused with."""


class Objection(BaseModel):
    client: str
    reason: Reason
    detail: str


class Submission(BaseModel):
    id: str
    refusals: list[Objection]
    notes: list[str]


class ClientView(BaseModel):
    name: str
    fingerprint: str
    connected: bool
    revoked_at: float | None
    last_contact: float | None
    certificate_expires_at: float
    version: str
    """From here to `memory_total_bytes`, it is the client's own word."""
    device: str
    phase: str
    temperature_celsius: float | None
    power_watts: float | None
    memory_used_bytes: float | None
    memory_total_bytes: float | None
    attendance: Attendance
    refusal: str | None
    """Why it refuses the earliest open job that it refuses."""
    quarantined: bool
    suspicion: str | None
    default_policy: bool | None = None
    """Whether the site has set no policy of its own. None for a daemon that does not say."""
    cards: list[Card] = Field(default_factory=list)
    """What it publishes of each data set that it serves."""
    replaced_at: float | None = None
    last_refusal: LastRefusal | None = None
    """It stays when that job has ended."""
    cap_used: float | None = None
    """From 0 to 1, as last added up. None without a cap."""
    has_lifted_a_cap: bool = False
    out_of_budget: bool = False
    """It has reached its cap, or ran out in the latest job that it answered."""
    turned_away: TurnedAway | None = None
    """While a daemon keeps trying to connect from a copy of its folder."""


class TokenRequest(_Request):
    name: str = Field(min_length=1, max_length=63)
    role: Role


class InvitationRequest(_Request):
    name: str
    expires_seconds: float = 7 * 86400
    replace: bool = False
