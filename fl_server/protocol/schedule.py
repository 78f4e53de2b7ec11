"""Which jobs may run now, and on which sites. No I/O.

A site works on one job at a time, since it holds one model and one copy of its records. Jobs claim their sites in
order: first those under way, and then the others as they were submitted. A job starts once every site that it wants is
free. One that cannot go on, for want of approvals or of sites, claims nothing, so later jobs pass it.

The order is strict, and nothing is taken from an open round, so no two jobs can wait for each other.
"""

from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass

from fl_core.job.schema import Job
from fl_server.protocol.coordinator import Coordinator

MAX_OFFERED = 128
"""Each has its model in memory, and is offered again to every site that connects."""


@dataclass(frozen=True)
class Demand:
    """What a job knows once it has been offered."""

    wanted: Set[str]
    can_go_on: bool
    in_its_round: Collection[str] = ()

    @classmethod
    def of(cls, machine: Coordinator, now: float) -> "Demand":
        return cls(machine.wanted(), machine.can_go_on(now), machine.in_its_round)


@dataclass(frozen=True)
class Queued:
    job_id: str
    job: Job
    is_under_way: bool
    demand: Demand | None = None
    """None until the job is offered to its sites."""
    starts_from: str | None = None
    """A job that has not ended, and whose model it needs."""


@dataclass(frozen=True)
class Place:
    is_offered: bool = False
    has_turn: bool = False
    busy: frozenset[str] = frozenset()
    """The sites that other jobs have claimed."""
    behind: str | None = None
    """The job that it waits for."""


def places(queue: Sequence[Queued], present: Collection[str]) -> dict[str, Place]:
    """`queue` has the jobs that have not ended, as they were submitted."""
    claims = {name: own.job_id for own in queue if own.demand for name in own.demand.in_its_round}
    found: dict[str, Place] = {}
    offered: list[Queued] = []
    for own in sorted(queue, key=lambda own: not own.is_under_way):
        if own.starts_from:
            found[own.job_id] = Place(behind=own.starts_from)
            continue
        named = {name for name in present if own.job.clients.includes(name)}
        wanted = own.demand.wanted if own.demand else named
        busy = frozenset(name for name in named if claims.get(name, own.job_id) != own.job_id)
        behind = claims[min(busy & wanted)] if busy & wanted else None
        can_go_on = own.demand is None or own.demand.can_go_on
        if own.demand:
            has_turn = can_go_on and (own.is_under_way or behind is None)
            place = Place(True, has_turn, busy, behind if can_go_on and not has_turn else None)
        else:
            place = _place_unoffered(own, named - busy, behind, offered)
        if can_go_on:
            claims = dict.fromkeys(wanted, own.job_id) | claims
        found[own.job_id] = place
        offered += [own] * place.is_offered
    return found


def _place_unoffered(own: Queued, free: set[str], behind: str | None, offered: list[Queued]) -> Place:
    """An offer makes a site prepare its records, so none is made to sites that are all busy."""
    if len(offered) >= MAX_OFFERED:
        return Place(behind=behind or offered[0].job_id)
    if free:
        return Place(is_offered=True, behind=behind)
    behind = behind or next((earlier.job_id for earlier in offered if _may_share_a_site(earlier.job, own.job)), None)
    return Place(is_offered=behind is None, behind=behind)


def _may_share_a_site(one: Job, other: Job) -> bool:
    return one.clients.names is None or any(map(other.clients.includes, one.clients.names))
