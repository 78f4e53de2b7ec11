"""The site's side of the bargain: what a round would cost, and whether it may be spent. No I/O.

Everything is derived from the ledger's entries, so a restart or a replaced device changes nothing.
The coordinator's figures are never used, but for how many rounds to spread the job's ε over.

Three limits are checked before each round. The job's own ε and the limit of 100 use the accountant. The site's cap uses
`renyi_filter`, which holds even though the coordinator chooses each round after seeing the last.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from typing_extensions import assert_never

from fl_client.protocol.effects import Profile
from fl_client.protocol.kept_tally import KeptTally
from fl_client.protocol.policy import FAINTEST_TALLY_NOISE, MEANINGFUL_EPSILON, Policy
from fl_core.base.errors import InputError, ProtocolError, Reason
from fl_core.base.randomness import SecureRandom
from fl_core.job.schema import Job
from fl_core.privacy import contrast
from fl_core.privacy.calibration import NoisePlan, affordable_events, calibrate, fitted_to_cap
from fl_core.privacy.charges import Charge
from fl_core.privacy.events import MAX_MEMBERS, Event
from fl_core.privacy.fixed_work import OVERFLOW_SHARE
from fl_core.privacy.gaussian import DpSgd, GaussianNoise
from fl_core.privacy.mechanisms.mechanism import RoundNoise
from fl_core.privacy.mechanisms.table import mechanism_for, mechanism_of, private_mechanism_of
from fl_core.privacy.renyi_filter import filter_for
from fl_core.privacy.shared_step import SharedStep
from fl_core.privacy.skellam import ALONE, NoiseGroup, UpdateNoise, least_assured
from fl_core.privacy.tally_noise import TallyNoise
from fl_core.privacy.totals import Totals, share_of_cap, spent
from fl_core.review.tallies import tally_of
from fl_core.review.uploads import update_length
from fl_core.wire.messages import PAST_THE_JOBS_EPSILON
from fl_core.wire.rounds import RoundId, RoundKind

_ROUNDING = 1e-12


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

    @property
    def _grid_noise(self) -> UpdateNoise | SharedStep | None:
        return self.dp_sgd if isinstance(self.dp_sgd, SharedStep) else self.update_noise

    def noise_multiplier(self, group_sizes: range) -> float:
        """What this site asks a group of any of those sizes to add, so that what was charged outlasts colluders."""
        if (noise := self._grid_noise) is None:
            return 0.0
        if self.charge.noise_from == "site":
            return noise.multiplier
        assured = least_assured(self.job_colluders, self.charge.colluders, group_sizes)
        return noise.multiplier / math.sqrt(assured)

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
        self._totals = Totals(self.charges)

    def last_round(self, job_id: str, kind: RoundKind) -> int:
        """The highest number that has been paid for, or 0."""
        return max((own.highest_round for own in self._totals.of_job(job_id).of_kind(kind).series), default=0)

    def relies_on_peers(self, job: Job) -> bool:
        """For part of the noise. A coordinator can invent peers who add none, and a cap must hold even then."""
        policy = self._policy
        mechanism = mechanism_of(job)
        # A cohort is lifted only for noise that does not rest on the strangers that it lets in.
        needs_pins = mechanism.needs_pinned_peers or policy.lifetime_epsilon is not None or policy.fixed_cohort
        return mechanism.shares_noise and not (needs_pins and policy.peers is None)

    def quote(self, engagement: Engagement, *, expected_turns: int, coordinates: int | None = None) -> Quote:
        """For a round of training. Raises ProtocolError if it may not be spent."""
        plan, blank = self._terms(engagement, expected_turns)
        charge = blank.model_copy(update={"values": coordinates or engagement.profile.moving})
        if plan is None:
            self._check_round(engagement.job, charge, plan)
            return Quote(charge)

        turn = self._totals.of_job(engagement.job_id).of_kind(RoundKind.TRAINING).entries
        noise = plan.round_noise(turn, coordinates)
        contrast_noise = plan.contrast_noise if blank.pixel_std is None else None
        charge = _paying_for(charge, noise, contrast_noise)
        colluders = _colluders_of(engagement.job)
        match noise:
            case DpSgd():
                overflow = min(noise.overflow, OVERFLOW_SHARE * self._policy.delta)
                dp_sgd = dataclasses.replace(
                    noise, overflow=overflow, always_sampled=charge.max_records_per_person or 1
                )
                charge = charge.model_copy(update={"overflow": overflow})
                quote = Quote(charge, dp_sgd, contrast_noise=contrast_noise, job_colluders=colluders)
            case UpdateNoise():
                quote = Quote(charge, update_noise=noise, contrast_noise=contrast_noise, job_colluders=colluders)
            case _:
                assert_never(noise)
        # Enough is kept back to evaluate the model that this round makes.
        self._check_round(engagement.job, _paying_for(quote.charge, plan.tally_noise), plan)
        return quote

    def quote_evaluation(self, engagement: Engagement, expected_turns: int, *, counts: int) -> Quote:
        """Held-out records are charged to the same account as the others. Nothing proves that they differ."""
        plan, blank = self._terms(engagement, expected_turns)
        noise = plan.tally_noise if plan else None
        charge = _paying_for(blank.model_copy(update={"values": counts}), noise)
        if not mechanism_of(engagement.job).clips_update:
            # Only the noise on a whole site's tally is shared.
            charge = charge.model_copy(update={"noise_from": "site", "colluders": 0})
        self._check_round(engagement.job, charge, plan)
        return Quote(charge, tally_noise=noise, job_colluders=_colluders_of(engagement.job))

    def quote_next(self, engagement: Engagement, kept: KeptTally | None = None) -> Quote:
        """For a round of the job's own kind, at a site that is called to every one."""
        if engagement.job.trains:
            return self.quote(engagement, expected_turns=engagement.job.rounds)
        return self._quote_only_tally(engagement, kept)

    def _quote_only_tally(self, engagement: Engagement, kept: KeptTally | None) -> Quote:
        """`kept_tally` says why the job's later rounds are free."""
        job = engagement.job
        earlier = self._totals.of_job(engagement.job_id).series
        if not earlier:
            quote = self.quote_evaluation(engagement, 1, counts=tally_of(job).shape.length)
            is_faint = quote.tally_noise and quote.tally_noise.multiplier < FAINTEST_TALLY_NOISE
            if is_faint and (objection := next(self._policy.objections_without_dp(job), None)):
                raise ProtocolError(Reason.POLICY, f"so little noise on counts is as good as none: {objection}")
            return quote
        self._terms(engagement, 1)
        if kept is None:
            raise ProtocolError(Reason.BUDGET_SPENT, "the site has paid for the job's tally, and no longer holds it")
        charge = earlier[0].first.model_copy(update={"events": (), "repeat": True})
        self._check_round(job, charge, None)
        noise = private_mechanism_of(job, job.privacy).tally_noise_at(kept.multiplier) if job.privacy else None
        return Quote(charge, tally_noise=noise)

    def has_trained_in(self, job_id: str) -> bool:
        return self.last_round(job_id, RoundKind.TRAINING) > 0

    def noise_plan(self, engagement: Engagement, turns: int) -> NoisePlan | None:
        policy = self._policy
        job = engagement.job
        profile = engagement.profile
        if job.privacy is None:
            return None
        try:
            values = update_length(job, profile.shapes, profile.parameters)
            plan = calibrate(job, job.privacy, records=profile.records, parameters=values, turns=turns)
        except InputError as error:
            raise ProtocolError(Reason.UNSUITABLE_JOB, str(error)) from None
        if policy.lifetime_epsilon is None:
            return plan
        plan = dataclasses.replace(plan, max_records_per_person=_limit_charged(engagement))
        return fitted_to_cap(plan, policy.unit, policy.lifetime_epsilon, policy.delta)

    def _terms(self, engagement: Engagement, expected_turns: int) -> tuple[NoisePlan | None, Charge]:
        """The job's noise at this site, and a charge that has yet to say what it is for."""
        job = engagement.job
        self._require_a_bound(engagement)
        earlier = [charge for charge, _ in self._totals.of_job(engagement.job_id).counted()]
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
            masked=job.masked and not self._policy.shows_own_figures(job),
            job_kind=job.kind,
            unit=job.unit,
            events=(),
            planned_turns=turns,
            pixel_std=next((charge.pixel_std for charge in earlier if charge.pixel_std is not None), None),
            noise_from=self._noise_from(job),
            colluders=max(_colluders_of(job), self._policy.min_colluders * self.relies_on_peers(job)),
            peers_pinned=self._policy.peers is not None if job.masked else None,
            keyholder=self._policy.keyholder if job.keyholder else None,
            max_records_per_person=_limit_charged(engagement),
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
        self._totals.add(charge)
        return charge

    def _noise_from(self, job: Job) -> Literal["site", "pinned_peers", "unpinned_peers"]:
        if not self.relies_on_peers(job):
            return "site"
        return "unpinned_peers" if self._policy.peers is None else "pinned_peers"

    def _require_a_bound(self, engagement: Engagement) -> None:
        policy = self._policy
        unit = engagement.job.unit
        if unit is None or policy.lifetime_epsilon is None:
            return
        most = _limit_charged(engagement) or math.inf
        if policy.unit in mechanism_for(unit).grouped_accounts and most > MAX_MEMBERS:
            detail = (
                f"the site caps its epsilon for {mechanism_for(policy.unit).protects}, which unit: {unit} does not "
                f"bound unless its data's description sets max_records_per_person, to {MAX_MEMBERS} or less"
            )
            raise ProtocolError(Reason.POLICY, detail)

    def _check_whole_job(self, job: Job, whole: Charge) -> None:
        policy = self._policy
        cap = policy.lifetime_epsilon
        if cap is not None and (asked := spent([whole], policy.unit, policy.delta)) > cap:
            detail = f"the job asks for epsilon {asked:.3g} a {policy.unit}, over the site's cap of {cap:g}"
            if job.privacy and job.privacy.delta != policy.delta:
                detail += f". That is at the site's delta of {policy.delta:g}, and not the job's"
            if job.unit and policy.unit in mechanism_for(job.unit).grouped_accounts:
                detail += (
                    f". Its epsilon is for one {job.unit}, and a {policy.unit} may have {whole.max_records_per_person} "
                    f"here. Give the job unit: {policy.unit}, or lower max_records_per_person"
                )
            raise ProtocolError(Reason.POLICY, detail)
        self._check_noise_is_meaningful(job, Totals([whole]), Reason.POLICY)

    def _check_round(self, job: Job, charge: Charge, plan: NoisePlan | None) -> None:
        policy = self._policy
        privacy = job.privacy
        ledger = self._totals.plus(charge)
        if plan and privacy and privacy.epsilon:
            on_this_job = ledger.of_job(charge.job_id)
            if not (_keeps_to(plan, on_this_job) or spent(on_this_job, privacy.unit, privacy.delta) <= privacy.epsilon):
                detail = f"{PAST_THE_JOBS_EPSILON} of {privacy.epsilon:g}"
                raise ProtocolError(Reason.BUDGET_SPENT, detail)

        # Over every job: otherwise the noise could be averaged away under new job ids.
        self._check_noise_is_meaningful(job, ledger, Reason.BUDGET_SPENT if privacy else Reason.POLICY)
        if (cap := policy.lifetime_epsilon) is None:
            return
        share = share_of_cap(ledger, policy.unit, filter_for(cap, policy.delta), policy.min_colluders)
        if not share <= 1:
            amount = "an unbounded amount" if math.isinf(share) else "too much"
            detail = f"another round would make {amount} in all, over the site's cap of {cap:g}"
            if any(earlier.costs(policy.unit) is None for earlier, _ in self._totals.counted()):
                # The job is not named, since it may have been another coordinator's.
                detail += f": an earlier job bounded nothing for a {policy.unit}, as `client budget` shows"
            raise ProtocolError(Reason.BUDGET_SPENT, detail)

    def _check_noise_is_meaningful(self, job: Job, ledger: Totals, reason: Reason) -> None:
        if (objection := next(self._policy.objections_without_dp(job), None)) is None:
            return
        if job.unit is None:
            raise ProtocolError(reason, objection)
        # Every account that the job adds to, with all that jobs of any unit have put there but for group privacy.
        for account in mechanism_for(job.unit).accounts:
            noised = ledger.charged_to(account)
            # The filter's bound is the looser, and far the quicker.
            if share_of_cap(noised, account, filter_for(MEANINGFUL_EPSILON, self._policy.delta)) <= 1:
                continue
            if spent(noised, account, self._policy.delta) > MEANINGFUL_EPSILON:
                detail = f"an epsilon over {MEANINGFUL_EPSILON:g} a {account} counts as no DP: {objection}"
                raise ProtocolError(reason, detail)


def _keeps_to(plan: NoisePlan, charged: Totals) -> bool:
    """Whether all of the charges are among those that the plan was priced for."""
    events: Counter[Event] = Counter()
    for charge, count in charged.counted():
        for event in charge.events:
            events[event] += count
    overflow_allowed = plan.turns * (OVERFLOW_SHARE * plan.mechanism.privacy.delta)
    return events <= affordable_events(plan) and charged.overflow <= overflow_allowed * (1 + _ROUNDING)


def _limit_charged(engagement: Engagement) -> int | None:
    """The site's limit on each person's records, where an account rests on it."""
    unit = engagement.job.unit
    return engagement.profile.max_records_per_person if unit and mechanism_for(unit).grouped_accounts else None


def _paying_for(charge: Charge, *noises: RoundNoise | GaussianNoise | TallyNoise | None) -> Charge:
    events = [noise.event for noise in noises if noise]
    return charge.model_copy(update={"events": (*charge.events, *events)})


def _colluders_of(job: Job) -> int:
    return job.privacy.colluders if job.privacy else 0
