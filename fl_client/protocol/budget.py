"""The site's side of the bargain: what a round would cost, and whether it may be spent. No I/O.

Everything is derived from the ledger's entries, so a restart or a replaced device changes nothing.
The coordinator's figures are never used, but for how many rounds to spread the job's ε over.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from fl_client.protocol.effects import Profile
from fl_client.protocol.policy import MEANINGFUL_EPSILON, Policy
from fl_core.base.errors import InputError, ProtocolError, Reason
from fl_core.base.randomness import SecureRandom
from fl_core.job.schema import Job
from fl_core.privacy import contrast
from fl_core.privacy.calibration import NoisePlan, calibrate
from fl_core.privacy.charges import Charge, spent
from fl_core.privacy.events import Event, Gaussian
from fl_core.vectors import tally
from fl_core.wire.rounds import RoundId, RoundKind


@dataclass(frozen=True)
class Engagement:
    """One job, as this site was told it."""

    job_id: str
    spec_digest: str
    job: Job
    profile: Profile


@dataclass(frozen=True)
class Quote:
    """The price of a round, and the noise that the price assumes."""

    charge: Charge
    dp_sgd: Gaussian | None = None
    contrast_release: Gaussian | None = None
    noise_multiplier: float = 0.0
    """Client-level noise only."""
    whole_noise: bool = False


class Budget:
    def __init__(self, policy: Policy, charges: Iterable[Charge]) -> None:
        self._policy = policy
        self.charges = list(charges)

    def of_job(self, job_id: str) -> list[Charge]:
        return [charge for charge in self.charges if charge.job_id == job_id]

    def adds_whole_noise(self, job: Job) -> bool:
        """A coordinator can invent peers who add no noise. A cap must hold even then."""
        unsure_of_peers = self._policy.peers is None and self._policy.lifetime_epsilon is not None
        return job.unit == "client" and (not job.masked or unsure_of_peers)

    def quote(self, engagement: Engagement, *, expected_turns: int, coordinates: int | None = None) -> Quote:
        """Raises ProtocolError if the round may not be spent."""
        job, (plan, blank) = engagement.job, self._terms(engagement, expected_turns)
        turn = sum(charge.kind is RoundKind.TRAINING for charge in self.of_job(engagement.job_id))
        events: list[Event] = [plan.round_event(turn, coordinates)] if plan else []
        release = plan.contrast_event if plan and blank.pixel_std is None else None
        paid = (*events, release) if release else tuple(events)
        charge = blank.model_copy(update={"events": paid, "values": coordinates or engagement.profile.moving})
        # Enough is kept back to evaluate the model that this round makes.
        reserve = (plan.evaluation_event,) if plan and plan.evaluation_event else ()
        self._check_round(job, charge.model_copy(update={"events": paid + reserve}))
        if plan and job.unit == "client":
            return Quote(charge, noise_multiplier=plan.multiplier(turn), whole_noise=self.adds_whole_noise(job))
        return Quote(charge, next((event for event in events if isinstance(event, Gaussian)), None), release)

    def quote_evaluation(self, engagement: Engagement, expected_turns: int, *, counts: int) -> Quote:
        """Held-out records are charged to the same account as the others. Nothing proves that they differ."""
        job, (_, blank) = engagement.job, self._terms(engagement, expected_turns)
        events = (tally.noise_event(job, job.privacy),) if job.privacy else ()
        charge = blank.model_copy(update={"events": events, "values": counts})
        self._check_round(job, charge)
        return Quote(charge, whole_noise=self.adds_whole_noise(job))

    def _terms(self, engagement: Engagement, expected_turns: int) -> tuple[NoisePlan | None, Charge]:
        """The job's noise at this site, and a charge that has yet to say what it is for."""
        job, earlier = engagement.job, self.of_job(engagement.job_id)
        if any(charge.spec_digest != engagement.spec_digest for charge in earlier):
            raise ProtocolError(Reason.POLICY, "the job has changed since this site first took part in it")
        turns = earlier[0].planned_turns if earlier else min(max(1, expected_turns), job.rounds)
        plan = _noise_plan(engagement, turns)
        blank = Charge(
            id="0" * 32,
            time=0,
            round=1,
            job_id=engagement.job_id,
            job_name=job.name,
            spec_digest=engagement.spec_digest,
            values=1,
            masked=job.masked,
            unit=job.unit,
            events=(),
            planned_turns=turns,
            pixel_std=next((charge.pixel_std for charge in earlier if charge.pixel_std is not None), None),
            noise_from=self._noise_from(job),
            colluders=job.privacy.colluders if job.privacy else 0,
        )
        if plan and not earlier:
            self._check_whole_job(job, blank.model_copy(update={"events": tuple(plan.events())}))
        return plan, blank

    def spend(self, quote: Quote, profile: Profile, *, round_id: RoundId, now: float, rng: SecureRandom) -> Charge:
        details: dict[str, object] = {"id": rng.take(16).hex(), "time": now, "round": round_id.serial}
        if quote.contrast_release:
            details["pixel_std"] = contrast.noised_pixel_std(
                profile.pixel_moments, profile.records, quote.contrast_release, rng
            )
        charge = Charge.model_validate(dict(quote.charge) | details)
        self.charges.append(charge)
        return charge

    def _noise_from(self, job: Job) -> Literal["site", "pinned_peers", "unpinned_peers"]:
        if job.unit != "client" or self.adds_whole_noise(job):
            return "site"
        return "unpinned_peers" if self._policy.peers is None else "pinned_peers"

    def _check_whole_job(self, job: Job, whole: Charge) -> None:
        policy, cap = self._policy, self._policy.lifetime_epsilon
        if cap is not None and (asked := spent([whole], policy.unit, policy.delta)) > cap:
            detail = f"the job asks for epsilon {asked:.3g} a {policy.unit}, over the site's cap of {cap:g}"
            raise ProtocolError(Reason.POLICY, detail)
        self._check_noise_is_meaningful(job, [whole], Reason.POLICY)

    def _check_round(self, job: Job, charge: Charge) -> None:
        earlier = self.of_job(charge.job_id)
        policy, cap, privacy = self._policy, self._policy.lifetime_epsilon, job.privacy
        if privacy and privacy.epsilon and spent([*earlier, charge], privacy.unit, privacy.delta) > privacy.epsilon:
            raise ProtocolError(
                Reason.BUDGET_SPENT, f"another round would pass the job's epsilon of {privacy.epsilon:g}"
            )
        # Over every job: otherwise the noise could be averaged away under new job ids.
        alike = [*(spent_before for spent_before in self.charges if spent_before.unit == job.unit), charge]
        self._check_noise_is_meaningful(job, alike, Reason.BUDGET_SPENT if privacy else Reason.POLICY)
        if cap is not None and not (total := spent([*self.charges, charge], policy.unit, policy.delta)) <= cap:
            amount = "an unbounded amount" if math.isinf(total) else f"epsilon {total:.3g}"
            raise ProtocolError(
                Reason.BUDGET_SPENT, f"another round would make {amount} in all, over the site's cap of {cap:g}"
            )

    def _check_noise_is_meaningful(self, job: Job, charges: list[Charge], reason: Reason) -> None:
        objection = next(self._policy.objections_without_dp(job), None)
        if objection and job.unit is None:
            raise ProtocolError(reason, objection)
        if objection and job.unit and spent(charges, job.unit, self._policy.delta) > MEANINGFUL_EPSILON:
            raise ProtocolError(reason, f"an epsilon over {MEANINGFUL_EPSILON:g} counts as no DP: {objection}")


def _noise_plan(engagement: Engagement, turns: int) -> NoisePlan | None:
    job, profile = engagement.job, engagement.profile
    if job.privacy is None:
        return None
    try:
        return calibrate(job, job.privacy, records=profile.records, parameters=profile.parameters, turns=turns)
    except InputError as error:
        raise ProtocolError(Reason.UNSUITABLE_JOB, str(error)) from None
