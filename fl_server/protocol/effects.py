"""What the coordinator's state machine asks of its driver.

Effects are carried out in order, and one that stores something must be durable before the next begins.
"""

from dataclasses import dataclass
from typing import Literal

from fl_core.wire.messages import Message
from fl_server.protocol.global_model import GlobalModel
from fl_server.records.rounds import EvaluationRecord, RoundRecord
from fl_server.records.scores import Score
from fl_server.strategy.participation import Groups


@dataclass(frozen=True)
class Send:
    client: str
    message: Message


@dataclass(frozen=True)
class OpenRound:
    """Store the round's number before anyone hears it, so that it is never used again."""

    record: RoundRecord
    fixed_groups: Groups


@dataclass(frozen=True)
class CloseRound:
    """Store the outcome and, if the round committed, its model."""

    record: RoundRecord
    model: GlobalModel | None


@dataclass(frozen=True)
class OpenEvaluation:
    """As for a round."""

    record: EvaluationRecord
    fixed_groups: Groups


@dataclass(frozen=True)
class CloseEvaluation:
    record: EvaluationRecord
    score: Score | None = None
    """None if it was abandoned."""


@dataclass(frozen=True)
class Evaluate:
    """On the coordinator's own data."""

    version: int


@dataclass(frozen=True)
class Repair:
    """Carry out `backdoor_defence` on that model, and answer with `take_repair` or `fail_repair`."""

    version: int


@dataclass(frozen=True)
class Finish:
    status: Literal["completed", "failed"]
    detail: str

    def adding(self, *clauses: str | None) -> "Finish":
        return Finish(self.status, "; ".join(filter(None, [self.detail, *clauses])))


Effect = Send | OpenRound | CloseRound | OpenEvaluation | CloseEvaluation | Evaluate | Repair | Finish
