"""A client's privacy spending as an operator watches it: how far it has come, and how far it can go."""

import bisect
import math
from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from fl_core.job.schema import Job
from fl_core.job.sections.privacy import Unit
from fl_core.privacy.charges import Charge, share_of_cap, spent
from fl_core.privacy.renyi_filter import filter_for
from fl_core.privacy.statement import Statement, caveats
from fl_core.wire.rounds import RoundKind

_CURVE_POINTS = 40
_FIRST_CURVE_POINTS = 6


class Engagement(BaseModel):
    """The job that a client last took part in."""

    id: str
    name: str
    unit: Unit | None
    delta: float | None
    epsilon_spent: float | None
    """At the job's own δ, like its target. None without DP."""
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
    computed: bool = True
    """False where the ledger cannot be added up here. The caveats say why."""
    lifetime_epsilon: float | None
    job: Engagement | None = None
    job_epsilons: dict[str, float] = {}
    """For each job with DP, at that job's δ."""
    curve: list[tuple[int, float]] = []
    """ε after that many ledger entries, at some of them."""
    caveats: list[str] = []


def account(own: Statement, charges: Sequence[Charge], jobs: Mapping[str, Job], earlier: Account | None) -> Account:
    """The earlier account saves working out its curve again."""
    alike = earlier is not None and (earlier.unit, earlier.delta) == (own.unit, own.delta)
    job_epsilons = {
        job_id: spent([charge for charge in charges if charge.job_id == job_id], job.privacy.unit, job.privacy.delta)
        for job_id, job in jobs.items()
        if job.privacy and own.computed
    }
    job_epsilons = {job_id: epsilon for job_id, epsilon in job_epsilons.items() if math.isfinite(epsilon)}
    latest = jobs.get(charges[-1].job_id) if charges and own.computed else None
    return Account(
        **own.model_dump(
            include={"client", "unit", "delta", "epsilon_spent", "unbounded", "computed", "lifetime_epsilon"}
        ),
        job=_engagement(own, charges, latest, job_epsilons) if latest else None,
        job_epsilons=job_epsilons,
        curve=_curve(own, charges, earlier.curve if earlier and alike else []),
        caveats=list(caveats(own)),
    )


def _engagement(own: Statement, charges: Sequence[Charge], job: Job, job_epsilons: Mapping[str, float]) -> Engagement:
    last, privacy = charges[-1], job.privacy
    updates = [charge for charge in charges if charge.job_id == last.job_id and charge.kind is RoundKind.TRAINING]
    left = max(0, min(last.planned_turns, job.rounds) - len(updates))
    if updates and (cap := own.lifetime_epsilon) is not None:
        # Only the first event comes again: any other is paid once in a job.
        again = updates[-1].model_copy(update={"events": updates[-1].events[:1]})

        def too_many(more: int) -> bool:
            return share_of_cap([*charges, *[again] * more], own.unit, filter_for(cap, own.delta)) > 1

        if left and too_many(left):
            left = bisect.bisect_left(range(1, left), True, key=too_many)
    return Engagement(
        id=last.job_id,
        name=job.name,
        unit=job.unit,
        delta=privacy.delta if privacy else None,
        epsilon_spent=job_epsilons.get(last.job_id),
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
