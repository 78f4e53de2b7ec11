"""What a job that has not ended is doing, as a value that other threads may read."""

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
    undecided: tuple[str, ...] = ()
    """Of those that refuse it for now, the ones that have yet to approve it."""
    is_under_way: bool = False
    round: int | None = None
    phase: Phase | Literal["evaluating"] | None = None
    deadline: float | None = None
    """On the monotonic clock."""
    cut_off: tuple[str, ...] = ()
    """Of those that the round waits for."""

    @classmethod
    def of(cls, machine: Coordinator, held_up_by: str | None = None) -> "Activity":
        if machine.finished:
            return cls(machine.job_id, True, "the last evaluation", is_under_way=True)
        answers = (machine.refusals, tuple(sorted(machine.undecided)), machine.is_under_way)
        if (active := machine.round) is None:
            return cls(machine.job_id, False, held_up_by or machine.waiting_for, *answers)
        cut_off = tuple(machine.awaited_and_cut_off)
        running = functools.partial(cls, machine.job_id, True, machine.waiting_for, *answers, cut_off=cut_off)
        match active.id.kind:
            case RoundKind.TRAINING:
                return running(active.id.number, active.phase, active.deadline)
            case RoundKind.EVALUATION:
                return running(None, "evaluating", active.deadline)
            case _:
                assert_never(active.id.kind)
