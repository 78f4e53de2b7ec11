"""What a job would do to a site's budget, from the same code that the daemon prices it with. Nothing is spent."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fl_client.protocol.budget import Budget, Engagement, Quote
from fl_client.protocol.effects import Profile
from fl_client.protocol.policy import Policy
from fl_core.base.errors import ProtocolError, Reason
from fl_core.base.plurals import counted
from fl_core.job.schema import Job
from fl_core.privacy.charges import Charge
from fl_core.privacy.renyi_filter import filter_for
from fl_core.privacy.statement import rounded_down, rounded_up, statement
from fl_core.privacy.totals import share_of_cap

_JOB_ID = "forecast"


@dataclass(frozen=True)
class Forecast:
    status: Literal["ok", "warning", "failed"]
    words: str
    quote: Quote | None = None
    """For its first round."""


def forecast(job: Job, profile: Profile, policy: Policy, ledger: Sequence[Charge]) -> Forecast:
    """For a site that is called to every round."""
    engagement = Engagement(_JOB_ID, "", job, profile)
    budget = Budget(policy, ledger)
    try:
        if objection := next(policy.objections(job), None):
            raise ProtocolError(Reason.POLICY, objection)
        quote = budget.quote_next(engagement)
    except ProtocolError as error:
        return Forecast("failed", f"The site would take no round: {error}.")
    plan = budget.noise_plan(engagement, job.rounds)
    if plan is None:
        return Forecast("warning", "The job has no DP, so this site's epsilon would be unbounded for good.", quote)

    def after(rounds: int) -> list[Charge]:
        return [*ledger, quote.charge.model_copy(update={"events": tuple(plan.events(rounds))})]

    cap = policy.lifetime_epsilon
    rounds = job.rounds
    if cap is not None:

        def passes_the_cap(rounds: int) -> bool:
            return share_of_cap(after(rounds), policy.unit, filter_for(cap, policy.delta), policy.min_colluders) > 1

        rounds = bisect.bisect_left(range(1, job.rounds + 1), True, key=passes_the_cap)
    before, now = (
        statement("", charges, unit=policy.unit, delta=policy.delta, cap=cap, min_colluders=policy.min_colluders)
        for charges in (ledger, after(rounds))
    )
    part = f"take {rounds} of the job's {counted(job.rounds, 'round')}" if job.trains else "send its counts once"
    words = (
        f"It would {part}, at a noise multiplier of {plan.multiplier(0):.3g}. "
        f"Its ε would go from {rounded_up(before.epsilon_spent)} to {rounded_up(now.epsilon_spent)} a {policy.unit}"
    )
    if now.epsilon_remaining is None:
        return Forecast("ok", f"{words}, and it has no cap.", quote)
    words += f", which leaves {rounded_down(now.epsilon_remaining)} of its cap of {cap:g}."
    return Forecast("ok" if rounds == job.rounds else "warning", words, quote)
