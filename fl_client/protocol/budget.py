"""The site's side of the bargain: what a round would cost, and whether it may be spent. No I/O.

Everything is derived from the ledger's entries, so a restart or a replaced device changes nothing.
The coordinator's figures are never used, but for how many rounds to spread the job's ε over.

Three limits are checked before each round. The job's own ε and the limit of 100 use the accountant. The site's cap uses
`renyi_filter`, which holds even though the coordinator chooses each round after seeing the last.
"""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from typing_extensions import assert_never

from fl_client.protocol.effects import Profile
from fl_client.protocol.policy import MEANINGFUL_EPSILON, Policy
from fl_core.base.errors import InputError, ProtocolError, Reason
from fl_core.base.randomness import SecureRandom
from fl_core.job.schema import Job
from fl_core.privacy import contrast
from fl_core.privacy.calibration import NoisePlan, calibrate, fitted_to_cap
from fl_core.privacy.charges import Charge, share_of_cap, spent
from fl_core.privacy.fixed_work import OVERFLOW_SHARE
from fl_core.privacy.gaussian import DpSgd, GaussianNoise
from fl_core.privacy.mechanisms.mechanism import RoundNoise
from fl_core.privacy.mechanisms.table import mechanism_for, mechanism_of
from fl_core.privacy.renyi_filter import filter_for
from fl_core.privacy.skellam import ALONE, NoiseGroup, UpdateNoise, least_assured
from fl_core.privacy.tally_noise import TallyNoise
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
    """The price of a round, and the noise that it pays for. Each event in the charge comes from one of these."""

    charge: Charge
    dp_sgd: DpSgd | None = None
    update_noise: UpdateNoise | None = None
    tally_noise: TallyNoise | None = None
    contrast_noise: GaussianNoise | None = None

    job_colluders: int = 0
    """What the peers size their shares for. The charge's `colluders` is what this site assumes, and is no fewer."""

    def noise_multiplier(self, group_sizes: range) -> float:
        """What this site asks a group of any of those sizes to add, so that what was charged outlasts colluders."""
        if self.update_noise is None:
            return 0.0
        if self.charge.noise_from == "site":
            return self.update_noise.multiplier
        assured = least_assured(self.job_colluders, self.charge.colluders, group_sizes)
        return self.update_noise.multiplier / math.sqrt(assured)

    def update_group(self, group_size: int) -> NoiseGroup:
        """Those whose shares the charge relies on."""
        if self.charge.noise_from == "site":
            return ALONE
        return NoiseGroup(group_size, self.job_colluders)

    def tally_group(self, group_size: int) -> NoiseGroup:
        """A tally's noise follows from the job, so a site cannot ask for more. It makes up the difference itself."""
        if self.charge.noise_from == "site":
            return ALONE
        return NoiseGroup(group_size, self.job_colluders, doubted=self.charge.colluders - self.job_colluders)


class Budget:
    def __init__(self, policy: Policy, charges: Iterable[Charge]) -> None:
        self._policy = policy
        self.charges = list(charges)

    def of_job(self, job_id: str) -> list[Charge]:
        return [charge for charge in self.charges if charge.job_id == job_id]

    def relies_on_peers(self, job: Job) -> bool:
        """For part of the noise. A coordinator can invent peers who add none, and a cap must hold even then."""
        policy = self._policy
        # A cohort is lifted only for noise that does not rest on the strangers that it lets in.
        unsure_of_peers = policy.peers is None and (policy.lifetime_epsilon is not None or policy.fixed_cohort)
        return mechanism_of(job).shares_noise and not unsure_of_peers

    def quote(self, engagement: Engagement, *, expected_turns: int, coordinates: int | None = None) -> Quote:
        """For a round of training. Raises ProtocolError if it may not be spent."""
        plan, blank = self._terms(engagement, expected_turns)
        charge = blank.model_copy(update={"values": coordinates or engagement.profile.moving})
        if plan is None:
            self._check_round(engagement.job, charge)
            return Quote(charge)

        turn = sum(earlier.kind is RoundKind.TRAINING for earlier in self.of_job(engagement.job_id))
        noise = plan.round_noise(turn, coordinates)
        contrast_noise = plan.contrast_noise if blank.pixel_std is None else None
        charge = _paying_for(charge, noise, contrast_noise)
        match noise:
            case DpSgd():
                overflow = min(noise.overflow, OVERFLOW_SHARE * self._policy.delta)
                dp_sgd = dataclasses.replace(noise, overflow=overflow)
                quote = Quote(charge.model_copy(update={"overflow": overflow}), dp_sgd, contrast_noise=contrast_noise)
            case UpdateNoise():
                colluders = _colluders_of(engagement.job)
                quote = Quote(charge, update_noise=noise, contrast_noise=contrast_noise, job_colluders=colluders)
            case _:
                assert_never(noise)
        # Enough is kept back to evaluate the model that this round makes.
        self._check_round(engagement.job, _paying_for(quote.charge, plan.tally_noise))
        return quote

    def quote_evaluation(self, engagement: Engagement, expected_turns: int, *, counts: int) -> Quote:
        """Held-out records are charged to the same account as the others. Nothing proves that they differ."""
        _, blank = self._terms(engagement, expected_turns)
        noise = mechanism_of(engagement.job).tally_noise()
        charge = _paying_for(blank.model_copy(update={"values": counts}), noise)
        self._check_round(engagement.job, charge)
        return Quote(charge, tally_noise=noise, job_colluders=_colluders_of(engagement.job))

    def noise_plan(self, engagement: Engagement, turns: int) -> NoisePlan | None:
        policy = self._policy
        job = engagement.job
        profile = engagement.profile
        if job.privacy is None:
            return None
        try:
            plan = calibrate(job, job.privacy, records=profile.records, parameters=profile.parameters, turns=turns)
        except InputError as error:
            raise ProtocolError(Reason.UNSUITABLE_JOB, str(error)) from None
        if policy.lifetime_epsilon is None:
            return plan
        return fitted_to_cap(plan, policy.unit, policy.lifetime_epsilon, policy.delta)

    def _terms(self, engagement: Engagement, expected_turns: int) -> tuple[NoisePlan | None, Charge]:
        """The job's noise at this site, and a charge that has yet to say what it is for."""
        job = engagement.job
        earlier = self.of_job(engagement.job_id)
        if any(charge.spec_digest != engagement.spec_digest for charge in earlier):
            raise ProtocolError(Reason.POLICY, "the job has changed since this site first took part in it")
        turns = earlier[0].planned_turns if earlier else min(max(1, expected_turns), job.rounds)
        plan = self.noise_plan(engagement, turns)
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
            colluders=max(_colluders_of(job), self._policy.min_colluders * self.relies_on_peers(job)),
            peers_pinned=self._policy.peers is not None if job.masked else None,
            keyholder=self._policy.keyholder if job.keyholder else None,
        )
        if plan and not earlier:
            self._check_whole_job(job, blank.model_copy(update={"events": tuple(plan.events())}))
        return plan, blank

    def spend(self, quote: Quote, profile: Profile, *, round_id: RoundId, now: float, rng: SecureRandom) -> Charge:
        details: dict[str, object] = {"id": rng.take(16).hex(), "time": now, "round": round_id.serial}
        if quote.contrast_noise:
            details["pixel_std"] = contrast.noised_pixel_std(
                profile.pixel_moments(), profile.records, quote.contrast_noise, rng
            )
        charge = Charge.model_validate(dict(quote.charge) | details)
        self.charges.append(charge)
        return charge

    def _noise_from(self, job: Job) -> Literal["site", "pinned_peers", "unpinned_peers"]:
        if not self.relies_on_peers(job):
            return "site"
        return "unpinned_peers" if self._policy.peers is None else "pinned_peers"

    def _check_whole_job(self, job: Job, whole: Charge) -> None:
        policy = self._policy
        cap = policy.lifetime_epsilon
        if cap is not None and (asked := spent([whole], policy.unit, policy.delta)) > cap:
            detail = f"the job asks for epsilon {asked:.3g} a {policy.unit}, over the site's cap of {cap:g}"
            raise ProtocolError(Reason.POLICY, detail)
        self._check_noise_is_meaningful(job, [whole], Reason.POLICY)

    def _check_round(self, job: Job, charge: Charge) -> None:
        policy = self._policy
        privacy = job.privacy
        if privacy and privacy.epsilon:
            on_this_job = spent([*self.of_job(charge.job_id), charge], privacy.unit, privacy.delta)
            if on_this_job > privacy.epsilon:
                detail = f"another round would pass the job's epsilon of {privacy.epsilon:g}"
                raise ProtocolError(Reason.BUDGET_SPENT, detail)

        # Over every job: otherwise the noise could be averaged away under new job ids.
        ledger = [*self.charges, charge]
        self._check_noise_is_meaningful(job, ledger, Reason.BUDGET_SPENT if privacy else Reason.POLICY)
        if (cap := policy.lifetime_epsilon) is None:
            return
        share = share_of_cap(ledger, policy.unit, filter_for(cap, policy.delta), policy.min_colluders)
        if not share <= 1:
            amount = "an unbounded amount" if math.isinf(share) else "too much"
            detail = f"another round would make {amount} in all, over the site's cap of {cap:g}"
            raise ProtocolError(Reason.BUDGET_SPENT, detail)

    def _check_noise_is_meaningful(self, job: Job, charges: list[Charge], reason: Reason) -> None:
        if (objection := next(self._policy.objections_without_dp(job), None)) is None:
            return
        if job.unit is None:
            raise ProtocolError(reason, objection)
        # Every account that the job adds to, with all that jobs of any unit have put there.
        for account in mechanism_for(job.unit).accounts:
            noised = [charge for charge in charges if charge.events_for(account) is not None]
            if spent(noised, account, self._policy.delta) > MEANINGFUL_EPSILON:
                detail = f"an epsilon over {MEANINGFUL_EPSILON:g} a {account} counts as no DP: {objection}"
                raise ProtocolError(reason, detail)


def _paying_for(charge: Charge, *noises: RoundNoise | GaussianNoise | TallyNoise | None) -> Charge:
    events = [noise.event for noise in noises if noise]
    return charge.model_copy(update={"events": (*charge.events, *events)})


def _colluders_of(job: Job) -> int:
    return job.privacy.colluders if job.privacy else 0
