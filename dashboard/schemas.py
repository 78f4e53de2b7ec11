"""The REST API's bodies."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from fl_core.errors import Reason
from fl_core.job import EvaluationAttack
from fl_server.records import JobStatus


class JobView(BaseModel):
    id: str
    name: str
    status: JobStatus
    detail: str
    """Why it failed or ended early."""
    waiting_for: str | None
    rounds: int
    rounds_completed: int
    parameters: int
    clean_accuracy: float | None
    """Of the latest round that was evaluated."""
    robust_accuracy: float | None
    attack: EvaluationAttack | None
    """What the robust accuracy is measured under, with PGD."""
    evaluating: list[int]
    """The committed rounds whose evaluation is under way."""
    submitted_at: float
    ended_at: float | None
    job: dict[str, Any]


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


class InvitationRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    expires_seconds: float = 7 * 86400
    replace: bool = False
