"""A client's privacy spending as an operator watches it: how far it has come, and how far it can go."""

import bisect
from collections.abc import Sequence

from pydantic import BaseModel

from fl_core.job import Job
from fl_core.privacy.charges import Charge, spent
from fl_core.privacy.events import Unit
from fl_core.privacy.statement import Statement, caveats

_CURVE_POINTS = 40
_FIRST_CURVE_POINTS = 6


class Engagement(BaseModel):
    """The job that a client last took part in."""

    id: str
    name: str
    unit: Unit | None
    epsilon_spent: float | None
    """At the job's δ, like its target. None without DP."""
    epsilon_target: float | None
    rounds: int
    rounds_left: int
    """Of those that it planned for, as far as its cap allows at the last round's price. The site itself decides."""


class Account(BaseModel):
    client: str
    pending: bool = False
    """Newer entries have yet to be added up, so the figures may be too low."""
    unit: Unit
    delta: float
    epsilon_spent: float | None
    """Over all jobs, at the site's δ. None if it is unbounded or not known."""
    unbounded: bool = False
    lifetime_epsilon: float | None
    job: Engagement | None = None
    curve: list[tuple[int, float]] = []
    """ε after that many ledger entries, at some of them."""
    caveats: list[str] = []


def account(own: Statement, charges: Sequence[Charge], job: Job | None, earlier: Account | None) -> Account:
    """`job` is that of the last charge. The earlier account saves working out its curve again."""
    alike = earlier is not None and (earlier.unit, earlier.delta) == (own.unit, own.delta)
    return Account(
        **own.model_dump(include={"client", "unit", "delta", "epsilon_spent", "unbounded", "lifetime_epsilon"}),
        job=_engagement(own, charges, job) if job and own.computed else None,
        curve=_curve(own, charges, earlier.curve if earlier and alike else []),
        caveats=list(caveats(own)),
    )


def _engagement(own: Statement, charges: Sequence[Charge], job: Job) -> Engagement:
    last, privacy = charges[-1], job.privacy
    of_job = [charge for charge in charges if charge.job_id == last.job_id]
    updates = [charge for charge in of_job if not charge.is_evaluation]
    left = max(0, min(last.planned_turns, job.rounds) - len(updates))
    if updates and (cap := own.lifetime_epsilon) is not None:
        # Only the first event comes again: any other is paid once in a job.
        again = updates[-1].model_copy(update={"events": updates[-1].events[:1]})

        def too_many(more: int) -> bool:
            return spent([*charges, *[again] * more], own.unit, own.delta) > cap

        if left and too_many(left):
            left = bisect.bisect_left(range(1, left), True, key=too_many)
    epsilon = spent(of_job, privacy.unit, privacy.delta) if privacy else None
    return Engagement(
        id=last.job_id,
        name=job.name,
        unit=job.unit,
        epsilon_spent=None if epsilon == float("inf") else epsilon,
        epsilon_target=privacy.epsilon if privacy else None,
        rounds=len(updates),
        rounds_left=left,
    )


def _curve(own: Statement, charges: Sequence[Charge], known: list[tuple[int, float]]) -> list[tuple[int, float]]:
    if own.epsilon_spent is None:
        return []
    if not known:
        counts = sorted({len(charges) * step // _FIRST_CURVE_POINTS for step in range(_FIRST_CURVE_POINTS)})
        known = [(count, spent(charges[:count], own.unit, own.delta)) for count in counts]
    points = [*(point for point in known if point[0] < len(charges)), (len(charges), own.epsilon_spent)]
    if len(points) > _CURVE_POINTS:
        del points[min(range(1, len(points) - 1), key=lambda at: points[at + 1][0] - points[at - 1][0])]
    return points
