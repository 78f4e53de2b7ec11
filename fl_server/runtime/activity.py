"""What the running job is doing, as a value that other threads may read."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from typing_extensions import assert_never

from fl_core.wire.rounds import RoundKind
from fl_server.protocol.coordinator import Coordinator
from fl_server.records.rounds import Phase


@dataclass(frozen=True)
class Activity:
    job_id: str
    running: bool
    waiting_for: str
    refusals: Mapping[str, str] = field(default_factory=dict)
    round: int | None = None
    phase: Phase | Literal["evaluating"] | None = None
    deadline: float | None = None
    """On the monotonic clock."""

    @classmethod
    def of(cls, machine: Coordinator) -> "Activity":
        if machine.finished:
            return cls(machine.job_id, True, "the last evaluation")
        if (active := machine.round) is None:
            return cls(machine.job_id, False, machine.waiting_for, machine.refusals)
        running = functools.partial(cls, machine.job_id, True, machine.waiting_for, machine.refusals)
        match active.id.kind:
            case RoundKind.TRAINING:
                return running(active.id.number, active.phase, active.deadline)
            case RoundKind.EVALUATION:
                return running(None, "evaluating", active.deadline)
            case _:
                assert_never(active.id.kind)
