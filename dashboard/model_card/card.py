"""What a model card holds. The page and the Markdown show these same values."""

from typing import Any, Literal

from pydantic import BaseModel

from fl_core.base.metrics import Interval, wording_of
from fl_core.job.sections.privacy import Unit
from fl_core.review.protections import Protection
from fl_server.records.rounds import JobStatus

ErrorSource = Literal["sampling", "noise"]


class TaskSummary(BaseModel):
    name: str
    takes: str
    answers: str
    input_shape: tuple[int, ...]
    columns: tuple[str, ...]
    """Of a table, in the order in which the model takes them."""
    classes: tuple[str, ...]
    """Empty where the answer is not a class."""


class ModelSummary(BaseModel):
    name: str
    parameters: int
    sha256: str
    """Of the file that `job download` writes."""
    started_from: str | None
    """The job's `model.init`. None for random weights."""


class Epsilon(BaseModel):
    status: Literal["bounded", "unbounded", "unknown"]
    value: float | None = None
    """Rounded up. None unless it is bounded."""
    if_replaced: float | None = None
    """The same for a unit that is swapped for any other, and not zeroed."""
    unit: Unit | None
    """None for a job without differential privacy."""
    delta: float | None


class Site(BaseModel):
    name: str
    rounds: int
    """The committed rounds in which its update went into the model."""
    epsilon: Epsilon
    """Of this job alone, with its abandoned rounds and its evaluations, for the job's unit and at the job's δ."""
    epsilon_in_all_jobs: Epsilon
    """Up to now, for the site's own unit and at its own δ."""
    caveats: list[str]


class Figure(BaseModel):
    value: float
    interval: Interval | None
    """At 95%. None where none can be worked out, which is never so for a figure with noise in it."""
    covers: tuple[ErrorSource, ...]
    """What the interval allows for."""
    note: str
    """How the interval was worked out, or why there is none."""

    @classmethod
    def without_interval(cls, value: float, why: str) -> "Figure":
        return cls(value=value, interval=None, covers=(), note=f"No interval can be worked out: {why}.")

    def shown(self, name: str) -> str:
        wording = wording_of(name)
        if self.interval is None:
            return f"{wording.number(self.value)} (no interval)"
        return wording.figure(self.value, self.interval)


class Evaluation(BaseModel):
    measured_on: Literal["coordinator", "sites"] | None = None
    """None if no model of the job was measured."""
    noised: bool = False
    after_round: int | None = None
    """The model that was measured: the number of rounds committed."""
    records: int | None = None
    """How many it was measured on, where that is known. It is noised if the counts are."""
    attack: str | None = None
    """What the robust metric was measured under."""
    metrics: dict[str, Figure] = {}
    """By name, with the task's main one first."""
    notes: list[str]


class ModelCard(BaseModel):
    job_id: str
    name: str
    status: JobStatus
    detail: str
    """Why it failed or ended early, or what casts doubt on its figures."""
    rounds: int
    rounds_completed: int
    repaired: bool = False
    """Whether `backdoor_defence` made one more version after those rounds, which is the one that is described."""
    ended_at: float
    release: str | None
    """Of Shieldwall. None where it was not recorded."""
    task: TaskSummary
    model: ModelSummary
    protections: list[Protection]
    sites: list[Site]
    privacy_notes: list[str]
    evaluation: Evaluation
    job: dict[str, Any]
    """As it was submitted."""
    job_notes: list[str]
