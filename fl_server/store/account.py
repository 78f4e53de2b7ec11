"""A client's privacy spending as an operator watches it: how far it has come, and how far it can go."""

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, Field

from fl_core.job.schema import Job
from fl_core.job.sections.privacy import Unit
from fl_core.privacy.charges import Charge
from fl_core.privacy.renyi_filter import filter_for
from fl_core.privacy.statement import Statement, caveats
from fl_core.privacy.totals import Totals, share_of_cap, spent
from fl_core.wire.rounds import RoundKind

_CURVE_POINTS = 40
_FIRST_CURVE_POINTS = 6

Curve = list[tuple[int, float]]
Standing = Literal["active", "not_yet_connected", "out_of_budget", "quarantined", "revoked"]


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
    """Of those that it planned for, as far as its cap allows at the last round's price. The site itself decides.

    It is 0 once the job has ended, and for a client that is revoked or in the job's quarantine.
    """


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
    curve: Curve = []
    """ε after that many ledger entries, at some of them."""
    caveats: list[str] = []
    budget_known: bool = True
    """False until its present device has connected. Its unit, δ and cap mean nothing then."""
    standing: Standing = "active"
    notes: list[str] = Field(default_factory=list)
    """What a reader needs in order to compare its figures."""


def account(
    own: Statement, before: Totals, newer: Sequence[Charge], jobs: Mapping[str, Job], earlier: Account | None
) -> Account:
    """The ledger is `before` and then the `newer` entries. The earlier account saves working out its curve again."""
    totals = before.then(newer)
    alike = earlier is not None and (earlier.unit, earlier.delta) == (own.unit, own.delta)
    job_epsilons = {
        job_id: spent(totals.of_job(job_id), job.privacy.unit, job.privacy.delta)
        for job_id, job in jobs.items()
        if job.privacy and own.computed
    }
    job_epsilons = {job_id: epsilon for job_id, epsilon in job_epsilons.items() if math.isfinite(epsilon)}
    last = totals.latest if own.computed else None
    engagement = None
    if last and (job := jobs.get(last.job_id)):
        engagement = _engagement(own, totals, last, job, job_epsilons)
    return Account(
        **own.model_dump(
            include={"client", "unit", "delta", "epsilon_spent", "unbounded", "computed", "lifetime_epsilon"}
        ),
        job=engagement,
        job_epsilons=job_epsilons,
        curve=_curve(own, before, newer, earlier.curve if earlier and alike else []),
        caveats=list(caveats(own)),
    )


def _engagement(
    own: Statement, totals: Totals, last: Charge, job: Job, job_epsilons: Mapping[str, float]
) -> Engagement:
    privacy = job.privacy
    updates = totals.of_job(last.job_id).of_kind(RoundKind.TRAINING)
    left = max(0, min(last.planned_turns, job.rounds) - updates.entries)
    if (update := updates.latest) and (cap := own.lifetime_epsilon) is not None:
        # Only the first event comes again: any other is paid once in a job.
        again = update.model_copy(update={"events": update.events[:1]})

        def too_many(more: int) -> bool:
            return share_of_cap(totals.plus(again, more), own.unit, filter_for(cap, own.delta)) > 1

        if left and too_many(left):
            left = bisect.bisect_left(range(1, left), True, key=too_many)
    return Engagement(
        id=last.job_id,
        name=job.name,
        unit=job.unit,
        delta=privacy.delta if privacy else None,
        epsilon_spent=job_epsilons.get(last.job_id),
        epsilon_target=privacy.epsilon if privacy else None,
        rounds=updates.entries,
        rounds_left=left,
    )


def _curve(own: Statement, before: Totals, newer: Sequence[Charge], known: Curve) -> Curve:
    if own.epsilon_spent is None:
        return []
    if not known:
        counts = {len(newer) * step // _FIRST_CURVE_POINTS for step in range(_FIRST_CURVE_POINTS)}
        first = {before.entries + count: spent(before.then(newer[:count]), own.unit, own.delta) for count in counts}
        known = sorted(({0: 0.0} | first).items())
    entries = before.entries + len(newer)
    points = [*(point for point in known if point[0] < entries), (entries, own.epsilon_spent)]
    if len(points) > _CURVE_POINTS:
        del points[min(range(1, len(points) - 1), key=lambda at: points[at + 1][0] - points[at - 1][0])]
    return points
