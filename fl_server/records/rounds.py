"""What is kept of a round, and of an evaluation at the sites."""

from typing import Literal, get_args

from pydantic import BaseModel, model_validator
from typing_extensions import Self

from fl_core.base.errors import Reason, printable
from fl_core.base.metrics import ACCURACY, INTERVAL_DEVIATIONS
from fl_core.base.plurals import counted
from fl_core.job.schema import Job
from fl_core.learning.backdoors.findings import class_words
from fl_core.statistics.summary import Summary
from fl_server.records.scores import Measured

JobStatus = Literal["waiting", "running", "paused", "completed", "cancelled", "failed"]
ENDED: tuple[JobStatus, ...] = ("completed", "cancelled", "failed")
# A round that is abandoned for one of these says nothing of the job or of its clients.
NOBODYS_FAULT = (Reason.INTERRUPTED, Reason.KEYHOLDER_AWAY)
CONNECTION_BROKE = "the connection broke"
CONNECTION_LOST = "its connection was lost"
_FAULT_WORDS = {Reason.DISCONNECTED: CONNECTION_LOST, Reason.DEADLINE: "no answer in time"}
Phase = Literal["training", "keys", "shares", "uploading", "unmasking"]


def phases_of(job: Job) -> tuple[Phase, ...]:
    if job.keyholder:
        return "training", "uploading", "unmasking"
    return get_args(Phase) if job.masked else ("training", "uploading")


class Fault(BaseModel):
    client: str
    reason: Reason
    detail: str

    def describe(self) -> str:
        """Only the site knows which line of its policy was the matter."""
        why = f" ({printable(self.detail, 200)})" if self.reason is Reason.POLICY and self.detail else ""
        return f"{self.client}: {self.reason.value}{why}"

    @property
    def words(self) -> str:
        """What happened to the client, for a page or a spreadsheet."""
        what = _FAULT_WORDS.get(self.reason, self.reason.value.replace("_", " "))
        if self.detail == CONNECTION_BROKE:
            return what
        if self.reason is Reason.DEADLINE or self.detail.startswith(what):
            return self.detail or what
        return f"{what} ({self.detail})" if self.detail else what


class Marks(BaseModel):
    reliability: float
    contribution: float


class GroupRecord(BaseModel):
    number: int
    members: list[str]
    survivors: list[str]
    """The members in the sum. Empty if the group was left out."""
    left_out: Reason | None = None
    norm: float | None = None
    screened: bool = False
    suspicion: float | None = None
    """How spoilt it looked, from 0 to 1, by its norm and its direction. Only where groups are dealt afresh."""
    outvoted: bool = False
    """Left out by Multi-Krum."""
    marks: Marks | None = None
    """Only where the job's weighting or selection reads them."""
    weight: float | None = None
    """Its share of the weight, before any trimming."""


class SiteFigures(Measured):
    """Of one site that lets them be seen apart from any group's."""

    samples: int = 0


class EvaluationRecord(Measured):
    """One round of tallies. Under DP its counts are noised, and with `unit: client` each site weighs 100."""

    number: int
    version: int
    """The model: the number of rounds committed."""
    status: Literal["running", "committed", "abandoned"]
    detail: str = ""
    selected: list[str]
    summed: list[str] = []
    faults: list[Fault] = []
    samples: int = 0
    noise_error: float = 0
    """At most, the standard deviation that DP's noise gives the main metric."""
    confusion_matrix: list[list[int]] = []
    """A row for each true class, and a column for each answer."""
    sites: dict[str, SiteFigures] = {}
    """Only in an `evaluate` job."""
    statistics: Summary | None = None
    upload_bytes: int = 0
    download_bytes: int = 0

    @model_validator(mode="after")
    def _give_intervals_to_a_record_of_0_1_0(self) -> Self:
        """It holds the noise of its clean accuracy, and not that of its robust accuracy."""
        if self.noise_error and self.clean_accuracy is not None and not self.intervals:
            reach = INTERVAL_DEVIATIONS * self.noise_error
            self.intervals = dict.fromkeys(self.metrics, (0.0, 1.0))
            self.intervals[ACCURACY] = (max(0.0, self.clean_accuracy - reach), min(1.0, self.clean_accuracy + reach))
        return self

    def would_do_with(self, sites: int) -> bool:
        """Whether so many of those that were called are enough for a job that has only this one result."""
        return 3 * sites > 2 * len(self.selected)

    def describe(self) -> str:
        if self.statistics:
            return f"{counted(len(self.summed), 'site counts', 'sites count')} {self.statistics.records} records"
        if not self.metrics:
            return f"the sites' evaluation of version {self.version} failed: {self.detail}"
        sites = counted(len(self.summed), "site measures", "sites measure")
        return f"at version {self.version}, {sites} {self.main_cell()}"


class RepairRecord(BaseModel):
    """What `backdoor_defence` did. It is a job's last round, and calls no site."""

    records: int
    suspect_classes: list[str]
    """In the model as it was before."""
    job_status: Literal["completed", "failed"]
    job_detail: str
    """How the training had ended, which is how the job ends, even if the coordinator restarts first."""

    @property
    def words(self) -> str:
        if not self.suspect_classes:
            return "no sign of a backdoor was found before the repair"
        return f"before the repair, there were signs of a backdoor towards {class_words(self.suspect_classes)}"


class RoundRecord(Measured):
    round: int
    status: Literal["running", "committed", "abandoned"]
    version: int | None = None
    """The model that this round made: the number of rounds committed, with this one."""
    reason: Reason | None = None
    detail: str = ""
    selected: list[str]
    groups: list[GroupRecord] = []
    faults: list[Fault] = []
    quarantined: list[str] = []
    """The clients that this round's evidence put in quarantine."""
    trimmed: int = 0
    coordinates: int
    bits: int
    seconds: float = 0
    phase_seconds: dict[Phase, float] = {}
    """Groups move on their own. A phase ends when the last of them has left it."""
    training_seconds: dict[str, float] = {}
    """For `selection: utility`: from the plan to each client's Ready, or to the deadline that it missed."""
    bytes_per_second: dict[str, float] = {}
    """For `density: adaptive`: how fast each upload came."""
    repair: RepairRecord | None = None
    upload_bytes: int = 0
    download_bytes: int = 0

    @property
    def summed(self) -> list[str]:
        return [name for group in self.groups for name in group.survivors]

    @property
    def screened_groups(self) -> int:
        return sum(group.screened for group in self.groups)

    @property
    def is_recorded(self) -> bool:
        """False where the coordinator stopped during it. Its times, bytes and faults were lost then, and are not 0."""
        return self.status != "running" and (self.reason is not Reason.INTERRUPTED or bool(self.phase_seconds))

    @property
    def counted(self) -> list[str]:
        """The clients whose updates went into the model."""
        return [name for group in self.groups if group.weight for name in group.survivors]

    def describe(self) -> str:
        if self.status != "committed":
            parts = [f"round {self.round}: {self.status}", self.detail]
        elif self.repair:
            parts = [f"round {self.round}: repaired on {self.repair.records:,} clean records ({self.repair.words})"]
        else:
            summed = [group for group in self.groups if group.survivors]
            screened = sum(group.screened for group in summed)
            clients = counted(sum(len(group.survivors) for group in summed), "client")
            parts = [
                f"round {self.round}: {clients} in {counted(len(summed), 'sum')}",
                f"making version {self.version}" if self.version != self.round else "",
                f"{screened} screened out" if screened else "",
                f"{self.trimmed} trimmed from each end" if self.trimmed else "",
                f"{self.upload_bytes / 1000:,.0f} kB up",
                self.detail,
            ]
        parts += [fault.describe() for fault in self.faults[:3]]
        parts += [f"{name} is quarantined" for name in self.quarantined]
        parts += self.phrases()
        return ", ".join(part for part in parts if part)
