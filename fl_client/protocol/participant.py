"""The client's state machine. Messages and the time go in, and effects come out.

The daemon and the simulator both drive this object. It trusts nothing that the coordinator says:
it vets the job, prices each round itself, and has the charge stored before it so much as trains.

What it says depends on the site's records only through its card and its masked or noised upload. Its answer to an offer
is a function of the job, the policy, the site's decision, the ledger and the card. No record is read until a plan has
passed every check.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable

from typing_extensions import assert_never

from fl_client.protocol import download, encoding
from fl_client.protocol.approval import require_consent, require_listed
from fl_client.protocol.budget import Budget, Engagement, Quote
from fl_client.protocol.contributions import Contribution, Counts, GradientSum, HeldModel, OnlyCounts, Update
from fl_client.protocol.effects import (
    Effect,
    Profile,
    Result,
    Score,
    Send,
    StopTraining,
    StoreCharge,
    StoreTally,
    Train,
    Work,
)
from fl_client.protocol.kept_tally import TALLIES_IN_HAND, KeptTally
from fl_client.protocol.turn import Site, Turn
from fl_core.base.errors import InputError, ProtocolError, Reason, ShieldwallError
from fl_core.base.randomness import derive_seed
from fl_core.job.files import job_from_json, spec_digest
from fl_core.job.schema import Job
from fl_core.learning.algorithms.table import algorithm_of
from fl_core.privacy import contrast
from fl_core.privacy.charges import JOB_ID_PATTERN, Charge
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.privacy.shared_step import SharedStep
from fl_core.review.feasibility import require_feasible
from fl_core.review.tallies import tally_of
from fl_core.vectors.codec import Codec
from fl_core.wire.messages import (
    NO_VERSION,
    PROTOCOL,
    Answer,
    Assignment,
    EarlyModel,
    EncryptRequest,
    LedgerCopy,
    Message,
    ModelRequest,
    Offer,
    Plan,
    Refusal,
    RoundClosed,
    RoundMessage,
)
from fl_core.wire.rounds import MAX_SERIAL, RoundId, RoundKind

_ENDS_THE_JOB = (Reason.POLICY, Reason.BUDGET_SPENT, Reason.UNSUITABLE_JOB, Reason.AWAITING_APPROVAL, Reason.DECLINED)
CANNOT_READ = "the site cannot read its data; its log has the cause"
_WHOLE_NOISE = "adds the whole noise itself, since it has not pinned its peers"

# Every plan holds its job again.
_parsed = functools.lru_cache(maxsize=8)(job_from_json)


class Participant:
    def __init__(
        self, site: Site, charges: Iterable[Charge], profile: Callable[[Job], Profile], held: HeldModel | None = None
    ) -> None:
        self.site = site
        self.budget = Budget(site.policy, charges)
        self.protocol = PROTOCOL
        """The version that the coordinator speaks."""
        self.barred: set[str] = set()
        """Jobs refused for what only a round shows, such as a peer. `answer` cannot tell whether that is still so."""
        self._profile = profile
        self._held = held
        self._turn: Turn | None = None

    @property
    def job_in_round(self) -> str | None:
        """The id of the job whose round is under way."""
        return self._turn.address[0] if self._turn else None

    def receive(self, message: Message, now: float) -> list[Effect]:
        if isinstance(message, Offer):
            return [Send(self.answer(message.job_id, message.spec))]
        if isinstance(message, EarlyModel):
            return self._hold_early(message)
        if not isinstance(message, RoundMessage):
            return []
        address = (message.job_id, message.round)
        try:
            if isinstance(message, Plan):
                return [*self.leave_round(), *self._accept(message, now)]
            if self._turn is None or self._turn.address != address:
                return []
            if isinstance(message, RoundClosed):
                return [*(self._turn.contribution.counted() if message.counted else []), *self.leave_round()]
            return self._turn.receive(message)
        except ProtocolError as error:
            would_recur = self._would_recur(message)
            if would_recur and error.reason in _ENDS_THE_JOB and not isinstance(message, Plan):
                self.barred.add(message.job_id)
            return self._refuse(address, error, ends_the_job=would_recur)

    def _would_recur(self, refused: RoundMessage) -> bool:
        """A round is paid for before its groups are told, so a group that keeps failing drains its members' budgets."""
        if isinstance(refused, Assignment) and self._turn:
            job = self._turn.job
            has_one_group = job.secure_aggregation is not None and job.secure_aggregation.group_size == "all"
            return job.privacy is not None and (has_one_group or job.fixed_groups)
        return isinstance(refused, Plan | EncryptRequest)

    def trained(self, work: Work, result: Result | None) -> list[Effect]:
        if self._turn is None or self._turn.work is not work:
            return []
        try:
            return self._turn.trained(result)
        except ProtocolError as error:
            return self._refuse(self._turn.address, error, ends_the_job=False)

    def leave_round(self) -> list[Effect]:
        """Forgets the round's secrets and its update. The charge stands."""
        self._turn = None
        return [StopTraining()]

    def end_job(self, job_id: str) -> list[Effect]:
        """Forgets all that was worked out from the records for its later rounds."""
        if (held := self.held_of(job_id)) is None:
            return []
        self._held = HeldModel(job_id, held.version, held.weights, control=held.control, hash=held.hash)
        if held.own_control is None:
            return []
        return [self._held.stored()]

    def _refuse(self, address: tuple[str, int], error: ProtocolError, *, ends_the_job: bool) -> list[Effect]:
        effects = self.leave_round()
        if ends_the_job and error.reason in _ENDS_THE_JOB:
            effects.append(Send(Answer(address[0], error.reason, str(error), self._version_held(address[0]))))
        return [*effects, Send(Refusal(*address, error.reason, str(error)))]

    def answer(self, job_id: str, spec: str) -> Answer:
        return dataclasses.replace(self._verdict(job_id, spec), full_tally=True, chains_hashes=True)

    def _verdict(self, job_id: str, spec: str) -> Answer:
        version = self._version_held(job_id)
        try:
            engagement = self._engagement(job_id, spec)
            self.budget.quote_next(engagement, self._kept_tally(engagement))
            # Last, so that nobody is asked to approve a job that the site would refuse anyway.
            self._require_consent(engagement)
        except ProtocolError as error:
            return Answer(job_id, error.reason, str(error), version)
        if mechanism_of(engagement.job).shares_noise and not self.budget.relies_on_peers(engagement.job):
            return Answer(job_id, None, _WHOLE_NOISE, version)
        return Answer(
            job_id,
            held_version=version,
            cohort=self._cohort_for(engagement.job),
            own_figures=self.site.policy.shows_own_figures(engagement.job),
            summed_with=self.site.summed_with(job_id),
        )

    def _kept_tally(self, engagement: Engagement) -> KeptTally | None:
        kept = self.site.tallies.get(engagement.job_id)
        if kept and kept.sent is not None and kept.edition != engagement.profile.edition:
            raise ProtocolError(Reason.BUDGET_SPENT, "the site has paid for the job's tally, and its data has changed")
        return kept

    def _cohort_for(self, job: Job) -> tuple[str, ...]:
        return self.site.cohort if self.site.keeps_cohort(job) else ()

    def _vet(self, job_id: str, spec: str) -> Engagement:
        engagement = self._engagement(job_id, spec)
        self._require_consent(engagement)
        return engagement

    def _require_consent(self, engagement: Engagement) -> None:
        if self.site.listed is not None:
            require_listed(self.site.listed, engagement.job_id, engagement.spec_digest)
        require_consent(self.site.policy, self.site.decisions.get(engagement.job_id), engagement.spec_digest)

    def _engagement(self, job_id: str, spec: str) -> Engagement:
        if not re.fullmatch(JOB_ID_PATTERN, job_id):
            raise ProtocolError(Reason.UNSUITABLE_JOB, "the job's id is malformed")
        try:
            job = _parsed(spec)
            if not job.clients.includes(self.site.name):
                raise ProtocolError(Reason.UNSUITABLE_JOB, "the site is not among the job's clients.names")
            if objection := next(self.site.policy.objections(job), None):
                raise ProtocolError(Reason.POLICY, objection)
            if (peers := self._cohort_for(job)) and len(peers) + 1 < job.smallest_group:
                raise ProtocolError(
                    Reason.POLICY, f"the site keeps to a cohort of {len(peers) + 1}, which is too small"
                )
            require_feasible(job)
            return Engagement(job_id, spec_digest(spec), job, self._profile(job))
        except InputError as error:
            raise ProtocolError(Reason.UNSUITABLE_JOB, str(error)) from None

    def _version_held(self, job_id: str) -> int:
        return held.version if (held := self.held_of(job_id)) else NO_VERSION

    def held_of(self, job_id: str) -> HeldModel | None:
        return self._held if self._held and self._held.job_id == job_id else None

    def _accept(self, plan: Plan, now: float) -> list[Effect]:
        engagement = self._vet(plan.job_id, plan.spec)
        job, profile = engagement.job, engagement.profile
        self._check_plan(plan, job, profile)
        codec, quote = self._price(plan, engagement)
        if (held := self._download(plan, job, profile)) is None:
            return [Send(ModelRequest(plan.job_id, plan.round))]

        _ready_records(profile)
        held.keep_to(profile.edition)
        charge = self.budget.spend(quote, profile, round_id=plan.round_id, now=now, rng=self.site.rng)
        paid = dataclasses.replace(quote, charge=charge)
        effects = self._note_tally(plan, engagement, paid)
        contribution = self._contribution(plan, engagement, codec, paid, held)
        self._turn = Turn(self.site, engagement, contribution, plan, held)

        effects += [StoreCharge(charge), Send(LedgerCopy((charge.to_json(self.protocol),)))]
        if plan.base_version == NO_VERSION and profile.size > profile.moving:
            effects.append(held.stored())
        # Said ahead of time, so that no round is planned around a client that would refuse it.
        if job.privacy and (outlook := self.answer(plan.job_id, plan.spec)).reason:
            effects.append(Send(outlook))
        return [*effects, contribution.work]

    def _note_tally(self, plan: Plan, engagement: Engagement, paid: Quote) -> list[Effect]:
        if engagement.job.trains:
            return []
        edition = engagement.profile.edition
        if paid.charge.repeat:
            # It differs only if nothing has left, and then the records are counted again.
            self.site.tallies[plan.job_id] = dataclasses.replace(self.site.tallies[plan.job_id], edition=edition)
            return []
        multiplier = paid.tally_noise.multiplier if paid.tally_noise else 0.0
        self.site.tallies[plan.job_id] = KeptTally(plan.model_hash, multiplier, edition=edition)
        for job_id in list(self.site.tallies)[:-TALLIES_IN_HAND]:
            del self.site.tallies[job_id]
        return [StoreTally(plan.job_id, self.site.tallies[plan.job_id])]

    def _price(self, plan: Plan, engagement: Engagement) -> tuple[Codec, Quote]:
        """What the round would have this site send, and what that would cost."""
        job, profile = engagement.job, engagement.profile
        match kind := plan.round_id.kind:
            case RoundKind.TRAINING:
                codec = encoding.read_codec(plan, job, profile.parameters, profile.statistics, profile.shapes)
                quote = self.budget.quote(engagement, expected_turns=plan.expected_rounds, coordinates=codec.length)
            case RoundKind.EVALUATION:
                codec = tally_of(job, full=plan.full_tally).codec
                if job.trains:
                    quote = self.budget.quote_evaluation(engagement, plan.expected_rounds, counts=codec.length)
                else:
                    quote = self._quote_only_tally(plan, engagement)
            case _:
                assert_never(kind)
        return codec, quote

    def _quote_only_tally(self, plan: Plan, engagement: Engagement) -> Quote:
        kept = self._kept_tally(engagement)
        quote = self.budget.quote_next(engagement, kept)
        if quote.charge.repeat and kept and kept.model_hash != plan.model_hash:
            raise ProtocolError(Reason.WRONG_MODEL, "the job scores one model, and this is not the first one")
        return quote

    def _contribution(
        self, plan: Plan, engagement: Engagement, codec: Codec, paid: Quote, held: HeldModel
    ) -> Contribution:
        job, profile = engagement.job, engagement.profile
        rng = self.site.rng.fork()
        if job.privacy or self.site.policy.secret_seed:
            # The coordinator knows the job's seed, and so could foresee whatever is drawn from it.
            seed = derive_seed(rng.take(32).hex())
        else:
            seed = derive_seed(job.seed, plan.round, self.site.name)

        task = (job, plan.round_id.number, plan.version, held.weights, seed)
        limit = paid.charge.max_records_per_person
        match kind := plan.round_id.kind:
            case RoundKind.TRAINING:
                radius = _radius(job, profile, paid.charge)
                terms = algorithm_of(job).terms(held, profile.parameters)
                train = Train(*task, radius, paid.dp_sgd, rng, terms, max_records_per_person=limit)
                if isinstance(paid.dp_sgd, SharedStep):
                    return GradientSum(train, codec, paid, paid.dp_sgd, self.site.rng)
                return Update(train, codec, paid, self.site.rng, held, profile.trained_on)
            case RoundKind.EVALUATION:
                score = Score(*task, plan.full_tally or not job.trains, max_records_per_person=limit)
                if job.trains:
                    return Counts(score, codec, paid, self.site.rng)
                return OnlyCounts(score, codec, paid, self.site.rng, plan.job_id, self.site.tallies)
            case _:
                assert_never(kind)

    def _check_plan(self, plan: Plan, job: Job, profile: Profile) -> None:
        asked = plan.round_id
        newest_version = _newest_version(job, asked.kind)
        last = RoundId(asked.kind, self.budget.last_round(plan.job_id, asked.kind))
        if asked.number <= last.number or asked.serial > MAX_SERIAL or plan.version > newest_version:
            raise ProtocolError(Reason.WRONG_ROUND, f"{asked} is past the job's end, or not after {last}")
        if profile.layout_digest not in (b"", plan.layout_digest):
            self.barred.add(plan.job_id)
            raise ProtocolError(
                Reason.UNSUITABLE_JOB,
                f"'{job.model.name}' has other tensors here than at the coordinator; install the same release of it",
            )

    def _hold_early(self, sent: EarlyModel) -> list[Effect]:
        """It costs nothing, since nothing that is worked out from it leaves outside a round."""
        try:
            profile = self._vet(sent.job_id, sent.spec).profile
            if not profile.derives:
                raise ProtocolError(Reason.BAD_MESSAGE, "the site did not ask for the model")
            self._held = download.whole_model(sent, profile, self.held_of(sent.job_id))
            return [self._held.stored()]
        except ProtocolError as error:
            return [Send(Answer(sent.job_id, error.reason, str(error), self._version_held(sent.job_id)))]

    def _download(self, plan: Plan, job: Job, profile: Profile) -> HeldModel | None:
        """None if the changes do not give the announced model, and the whole one is needed."""
        base = self.held_of(plan.job_id)
        if plan.base_version == NO_VERSION:
            self._held = download.whole_model(plan, profile, base)
            return self._held
        if base is None:
            return None
        try:
            self._held = download.caught_up(base, plan, job, profile)
        except ProtocolError:
            return None
        return self._held


def _ready_records(profile: Profile) -> None:
    """Before the charge, so that a site with a broken disk pays nothing."""
    try:
        profile.pixel_moments()
    except ShieldwallError:
        raise ProtocolError(Reason.UNSUITABLE_JOB, CANNOT_READ) from None


def _newest_version(job: Job, kind: RoundKind) -> int:
    """Of the model that a round of that kind may be given. Raises ProtocolError if the job has no such rounds."""
    match kind:
        case RoundKind.TRAINING:
            if not job.trains:
                raise ProtocolError(Reason.WRONG_ROUND, "the job does not train")
            return job.rounds - 1
        case RoundKind.EVALUATION:
            if not job.evaluates_at_clients:
                raise ProtocolError(Reason.WRONG_ROUND, "the job does not evaluate at the sites")
            return job.last_version if job.trains else 0
        case _:
            assert_never(kind)


def _radius(job: Job, profile: Profile, charge: Charge) -> float | None:
    if job.adversarial is None:
        return None
    if job.privacy is None or mechanism_of(job).clips_update:
        pixel_std = contrast.pixel_std(profile.pixel_moments(), profile.records)
    else:
        # Only the figure that was noised and paid for. A job with a fixed radius has none, and needs none.
        pixel_std = charge.pixel_std or 0.0
    return contrast.attack_radius(job.adversarial, pixel_std)
