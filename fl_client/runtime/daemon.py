"""The client daemon: drives the participant, and carries out its effects."""

import dataclasses
import functools
import importlib
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from typing_extensions import assert_never

from fl_client.protocol.effects import (
    Effect,
    Learner,
    Result,
    Score,
    Send,
    StopTraining,
    StoreCharge,
    StoreCohort,
    StoreGroup,
    StoreModel,
    StoreTally,
    Train,
    Work,
    perform,
)
from fl_client.protocol.participant import CANNOT_READ, Participant
from fl_client.protocol.policy import Policy
from fl_client.protocol.turn import Site
from fl_client.runtime.correspondence import Correspondence
from fl_client.runtime.datasets import Datasets
from fl_client.runtime.preparer import Preparer
from fl_client.runtime.said import Said, log_refused_round
from fl_client.runtime.telemetry import Sensors, Thermostat
from fl_client.store import kept_model
from fl_client.store.folder import ClientFolder
from fl_client.transport.reconnect_loop import ReconnectLoop
from fl_core.base import release
from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError, Reason, ShieldwallError
from fl_core.base.randomness import SecureRandom
from fl_core.data.card import Card
from fl_core.job.files import job_from_json
from fl_core.job.schema import Job
from fl_core.wire.messages import (
    PROTOCOL,
    Answer,
    Cards,
    EarlyModel,
    FinishedModel,
    Heartbeat,
    Hello,
    JobEnded,
    LedgerCopy,
    Message,
    Offer,
    Plan,
    Refusal,
    RoundClosed,
    Welcome,
)
from fl_core.wire.settings import LEDGER_ENTRIES_PER_MESSAGE

log = logging.getLogger(__name__)

_PREPARED_KEPT = 2
_DECISION_SECONDS = 0.5
_STORING_SECONDS = 5.0

# Every plan holds its job again.
_parsed = functools.lru_cache(maxsize=8)(job_from_json)


@dataclass(frozen=True)
class _Vetted:
    """The offer's model has been built and tried, so the participant can answer at once."""

    offer: Offer


@dataclass(frozen=True)
class _Prepared:
    """The records are ready for the offer's job, unless the site's machine has failed it."""

    offer: Offer
    has_failed: bool


@dataclass(frozen=True)
class _Reviewed:
    """An offer that has been answered has been vetted again, unasked."""

    offer: Offer


@dataclass(frozen=True, eq=False)
class _Reread:
    """The files have been read again since a plan came."""

    offer: Offer


@dataclass(frozen=True)
class _Derivation:
    """Work for the trainer's thread: the tokens and features of the offer's job."""

    offer: Offer
    weights: Floats = dataclasses.field(repr=False, compare=False)


class Daemon(ReconnectLoop):
    """The caller holds the folder's lock, so that nothing else spends from the ledger."""

    def __init__(
        self,
        folder: ClientFolder,
        policy: Policy,
        learner: Learner,
        *,
        prepare: Callable[[Job], None] | None = None,
        derive: Callable[[Job, Floats, Callable[[], bool]], None] | None = None,
        data: Datasets | None = None,
        device: str = "",
        thermostat: Thermostat | None = None,
        is_policy_current: Callable[[], bool] = lambda: True,
    ) -> None:
        """`is_policy_current` is asked before each round. If the answer is no, the daemon ends without taking it."""
        super().__init__(folder)
        self._device = device
        self._thermostat = thermostat or Thermostat(Sensors(), None)
        self._policy = policy
        self._is_policy_current = is_policy_current
        self._learner = learner
        self._data = data
        self._changes_seen = data.changes if data else 0
        self._cards_sent: tuple[Card, ...] = ()
        # A thread each, so that no answer waits for another job's photos.
        self._vetter = Preparer(policy, learner.profile) if prepare else None
        self._preparer = Preparer(policy, prepare) if prepare else None
        self._rereader = Preparer(policy, self._look_and_vet) if data else None
        self._prepared: deque[Offer] = deque(maxlen=_PREPARED_KEPT)
        self._derive = derive
        self._derived: Offer | None = None
        self._ledger = folder.ledger()
        self._ledger.set_policy(policy)
        self._history = self._ledger.history()
        site = Site(
            folder.membership.name,
            folder.key(),
            policy,
            SecureRandom(),
            self._ledger.fixed_groups(),
            self._ledger.cohort(),
            self._ledger.latest_tallies(),
        )
        self._participant = Participant(site, self._ledger.charges(), learner.profile, kept_model.kept(folder.cache))
        self._correspondence = Correspondence(
            folder, self._participant, learner.profile, lambda message: self._session.send(message)
        )
        self._trainer = ThreadPoolExecutor(1, "trainer")
        self._work: Work | _Derivation | None = None
        self._phase_of_work = ""
        self._said = Said()
        self._held_back: tuple[_Reread, Plan] | None = None
        """A plan that came when the files had changed, and what it waits for."""
        self._store_again_at = 0.0
        self._is_retiring = False

    def heartbeat(self) -> Heartbeat:
        """The power and the memory that the work takes may depend on the records, so they stay at the site."""
        vitals = self.vitals()
        if vitals.phase == "idle":
            return vitals
        return dataclasses.replace(vitals, power_watts=None, memory_used_bytes=None)

    def vitals(self) -> Heartbeat:
        """From any thread."""
        if self._thermostat.cooling:
            phase = "cooling"
        elif self._work:
            phase = self._phase_of_work
        elif self._held_back or (self._preparer and self._preparer.busy):
            phase = "preparing"
        else:
            phase = "idle"
        return self._thermostat.sensors.heartbeat(phase)

    def run(self) -> None:
        try:
            super().run()
        finally:
            for preparer in filter(None, (self._vetter, self._preparer, self._rereader)):
                preparer.close()
            self._trainer.shutdown(cancel_futures=True)

    def stop_between_rounds(self) -> None:
        """From any thread. A round that is under way has been paid for, and is finished first."""
        self._is_retiring = True
        self.wake()

    def _hello(self) -> Hello:
        policy = self._policy
        cap = math.inf if policy.lifetime_epsilon is None else policy.lifetime_epsilon
        entries = len(self._participant.budget.charges)
        return Hello(
            PROTOCOL,
            policy.unit,
            policy.delta,
            cap,
            release.version(),
            self._device,
            ledger_entries=entries,
            default_policy=policy == Policy(),
            history=self._history,
        )

    def _begin(self, welcome: Welcome) -> None:
        self._carry_out(self._participant.leave_round())
        self._participant.protocol = welcome.protocol
        self._participant.barred.clear()
        self._said = Said()
        self._held_back = None
        self._cards_sent = ()
        self._send_cards()
        self._send_ledger(welcome)
        self._correspondence.begin()

    def _idle(self) -> None:
        self._send_cards()
        self._follow_decisions()
        self._keep_up()

    @property
    def _idle_seconds(self) -> float:
        """`client approve` and `decline` are other processes, which write to the inbox. They need an open offer."""
        if self._participant.site.listed:
            return _DECISION_SECONDS
        return _STORING_SECONDS if self._correspondence.awaits_room else super()._idle_seconds

    def _keep_up(self) -> None:
        """With all that changes at the site, and that no message prompts."""
        now = time.monotonic()
        if self._is_retiring:
            self._retire()
            return
        if self._data and (changes := self._data.changes) != self._changes_seen:
            self._changes_seen = changes
            for offer in self._said.offers:
                self._review(offer)
        # Vetting builds a model, which would slow the work and draw from its random numbers.
        if self._work is None:
            for offer in self._said.due(now):
                self._try_again(offer)
        if self._correspondence.awaits_room and now >= self._store_again_at:
            self._store_again_at = now + _STORING_SECONDS
            self._correspondence.store_again()

    def _retire(self) -> None:
        if (job_id := self._participant.job_in_round) is None:
            self.stop()
        else:
            self._say_preparing(job_id)

    def _say_preparing(self, job_id: str) -> None:
        """The site keeps its place in an open round, and no other is planned around it."""
        last = self._said.last(job_id)
        if last and last.reason is None and not last.preparing and self._participant.protocol >= 2:
            self._carry_out([Send(dataclasses.replace(last, preparing=True))])

    def _review(self, offer: Offer) -> None:
        if self._vetter:
            session = self._session
            self._vetter.add(offer, lambda _: self._deliver(session, _Reviewed(offer)))
        else:
            self._answer_if_changed(offer)

    def _try_again(self, offer: Offer) -> None:
        session = self._session

        def then(has_failed: bool) -> None:
            if not has_failed:
                self._deliver(session, _Reviewed(offer))

        if offer.job_id in self._participant.barred:
            return
        if self._rereader:
            self._rereader.add(offer, then)
        else:
            self._answer_if_changed(offer)

    def _look_and_vet(self, job: Job) -> None:
        if self._data:
            self._data.look(job)
        # Python remembers what each folder held, and a package may have been installed since.
        importlib.invalidate_caches()
        self._learner.profile(job)

    def _answer_if_changed(self, offer: Offer) -> None:
        """A job that only a round can tell about stays refused, since each try would cost its sites a round."""
        if offer.job_id in self._participant.barred or self._correspondence.has_ended(offer.job_id):
            return
        answer = self._participant.answer(offer.job_id, offer.spec)
        if self._said.is_news(answer):
            self._give(offer, answer)
        elif answer.reason is None:
            self._correspondence.note_answer(offer, answer)

    def _follow_decisions(self) -> None:
        for offer in self._correspondence.newly_decided():
            self._consider(offer)

    def _send_cards(self) -> None:
        if self._data is None or not self.connected or self._participant.protocol < 2:
            return
        if (cards := self._data.cards()) != self._cards_sent:
            self._cards_sent = cards
            self._session.send(Cards(tuple(card.model_dump_json() for card in cards)))

    def _handle(self, source: object, content: object) -> None:
        self._send_cards()
        if isinstance(source, Work):
            self._work = None if self._work is source else self._work
            self._carry_out(self._participant.trained(source, content))  # type: ignore[arg-type]
        elif isinstance(source, _Derivation):
            self._finish_derivation(source, content)  # type: ignore[arg-type]
        elif isinstance(content, _Vetted) and source is self._session:
            self._answer(content.offer)
        elif isinstance(content, _Reviewed) and source is self._session:
            self._answer_if_changed(content.offer)
        elif isinstance(content, _Reread) and source is self._session:
            self._finish_rereading(content)
        elif isinstance(content, _Prepared):
            if not content.has_failed:
                self._prepared.append(content.offer)
            if source is self._session:
                self._answer(content.offer, cannot_prepare=content.has_failed)
        elif isinstance(content, Message):
            self._receive(content)
        self._keep_up()

    def _receive(self, message: Message) -> None:
        if isinstance(message, Offer):
            self._follow_decisions()
            self._correspondence.file(message)
            self._said.note_offer(message)
            self._participant.barred.discard(message.job_id)
            self._consider(message)
        elif isinstance(message, JobEnded | FinishedModel):
            self._correspondence.receive(message)
            if self._correspondence.has_ended(message.job_id):
                self._said.forget(message.job_id)
                self._carry_out(self._participant.end_job(message.job_id))
                # The file is still as it was if the disk is full, or if the site has turned to another job.
                kept_model.forget_own_control(self._folder.cache, message.job_id)
        elif isinstance(message, Plan):
            self._receive_plan(message)
        else:
            if isinstance(message, RoundClosed):
                self._drop_plan_of(message)
            self._take_part(message)

    def _receive_plan(self, plan: Plan) -> None:
        """If the files have changed since they were read, it waits until they have been read again."""
        self._held_back = None
        if self._rereader is None or self._data_is_current(plan):
            self._take_plan(plan)
            return
        self._carry_out(self._participant.leave_round())
        self._say_preparing(plan.job_id)
        session = self._session
        reread = _Reread(Offer(plan.job_id, plan.spec))
        self._held_back = (reread, plan)
        self._rereader.add(reread.offer, lambda _: self._deliver(session, reread))

    def _data_is_current(self, plan: Plan) -> bool:
        try:
            return self._data is None or self._data.is_current(_parsed(plan.spec))
        except InputError:  # the job means no data here, and the participant refuses it
            return True

    def _take_plan(self, plan: Plan) -> None:
        """A decline or a new policy holds from this round on, however busy the daemon has been."""
        if not self._is_policy_current():
            self._is_retiring = True
        self._follow_decisions()
        if self._is_retiring:
            self._carry_out(self._participant.leave_round())
        else:
            self._take_part(plan)

    def _drop_plan_of(self, closed: RoundClosed) -> None:
        if self._held_back and (self._held_back[1].job_id, self._held_back[1].round) == (closed.job_id, closed.round):
            self._held_back = None

    def _finish_rereading(self, reread: _Reread) -> None:
        offer = reread.offer
        last = self._said.last(offer.job_id)
        is_awaited = last is not None and last.preparing
        if self._held_back and self._held_back[0] is reread:
            plan = self._held_back[1]
            self._held_back = None
            if is_awaited:
                self._carry_out([Send(self._participant.answer(offer.job_id, offer.spec))])
            self._take_plan(plan)
        elif is_awaited:
            self._answer(offer)

    def _consider(self, offer: Offer) -> None:
        if self._vetter:
            session = self._session
            self._vetter.add(offer, lambda _: self._deliver(session, _Vetted(offer)))
        else:
            self._answer(offer)

    def _take_part(self, message: Message) -> None:
        effects = self._participant.receive(message, time.time())
        self._carry_out(effects)
        if isinstance(message, EarlyModel) and any(isinstance(effect, StoreModel) for effect in effects):
            self._answer(Offer(message.job_id, message.spec))

    def _answer(self, offer: Offer, *, cannot_prepare: bool = False) -> None:
        if self._correspondence.has_ended(offer.job_id):
            return
        answer = self._participant.answer(offer.job_id, offer.spec)
        if cannot_prepare and answer.reason is None:
            # No record can cause that. It is said now, so that no peer pays for a round that this site would leave.
            answer = dataclasses.replace(answer, reason=Reason.UNSUITABLE_JOB, detail=CANNOT_READ)
        self._give(offer, answer)

    def _give(self, offer: Offer, answer: Answer) -> None:
        """The records are prepared only for a job that the site has accepted."""
        self._correspondence.note_answer(offer, answer)
        if answer.reason is None and self._preparer and offer not in self._prepared:
            if self._participant.protocol >= 2:
                self._carry_out([Send(dataclasses.replace(answer, preparing=True))])
            session = self._session
            self._preparer.add(offer, lambda has_failed: self._deliver(session, _Prepared(offer, has_failed)))
        elif answer.reason is None and self._awaits_derivation(offer):
            has_the_model = self._begin_derivation(offer)
            self._carry_out([Send(dataclasses.replace(answer, preparing=True, wants_model=not has_the_model))])
        else:
            self._carry_out([Send(answer)])

    def _awaits_derivation(self, offer: Offer) -> bool:
        """A round derives whatever it lacks, so one that is under way is not stopped for this."""
        if self._derive is None or self._participant.protocol < 2 or offer == self._derived:
            return False
        if isinstance(self._work, Work) and self._participant.held_of(offer.job_id):
            return False
        try:
            return self._learner.profile(job_from_json(offer.spec)).derives
        except InputError:  # the data has just changed, and the first plan is refused
            return False

    def _begin_derivation(self, offer: Offer) -> bool:
        """False if the model has yet to come."""
        if (held := self._participant.held_of(offer.job_id)) is None:
            return False
        if (derivation := _Derivation(offer, held.weights)) != self._work:
            self._start(derivation, "preparing")
        return True

    def _finish_derivation(self, derivation: _Derivation, problem: str | None) -> None:
        offer = derivation.offer
        if self._work is derivation:
            self._work = None
            if problem:
                self._carry_out([Send(Answer(offer.job_id, Reason.UNSUITABLE_JOB, problem))])
                return
            self._derived = offer
        # One that was stopped begins again, unless other work has taken its place.
        if self._work is None:
            self._answer(offer)

    def _send_ledger(self, message: Welcome) -> None:
        charges = self._participant.budget.charges
        if message.ledger_entries > len(charges):
            log.warning(
                "The coordinator knows of more rounds than the ledger holds. "
                "If this folder is an old copy, join again with --replace."
            )
        if message.ledger_entries != len(charges):
            for start in range(0, len(charges), LEDGER_ENTRIES_PER_MESSAGE):
                some = charges[start : start + LEDGER_ENTRIES_PER_MESSAGE]
                self._session.send(LedgerCopy(tuple(charge.to_json(message.protocol) for charge in some)))

    def _carry_out(self, effects: list[Effect]) -> None:
        """If storing fails, the error ends the daemon, and what would have followed is never sent."""
        for effect in effects:
            match effect:
                case StoreCharge(charge):
                    self._ledger.add(charge)
                case StoreGroup(job_id, fingerprints):
                    self._ledger.add_fixed_group(job_id, fingerprints)
                case StoreCohort(fingerprints):
                    self._ledger.set_cohort(fingerprints)
                case StoreTally(job_id, tally):
                    self._ledger.keep_tally(job_id, tally)
                case StopTraining():
                    self._work = None
                case StoreModel():
                    kept_model.keep(self._folder.cache, effect)
                case Train():
                    log.info("Training for round %d of '%s'.", effect.round, effect.job.name)
                    self._start(effect, "training")
                case Score():
                    log.info("Making the tally of '%s'.", effect.job.name)
                    self._start(effect, "evaluating")
                case Send(message):
                    self._note_sent(message)
                    self._session.send(message)
                case _:
                    assert_never(effect)

    def _note_sent(self, message: Message) -> None:
        if isinstance(message, Refusal):
            log_refused_round(message)
        if not isinstance(message, Answer):
            return
        self._said.note(message, time.monotonic())
        if message.reason is Reason.UNSUITABLE_JOB:
            # If the site takes the job up again, it will be with other records.
            others = (offer for offer in self._prepared if offer.job_id != message.job_id)
            self._prepared = deque(others, maxlen=_PREPARED_KEPT)
            if self._derived and self._derived.job_id == message.job_id:
                self._derived = None

    def _start(self, work: Work | _Derivation, phase: str) -> None:
        self._phase_of_work = phase
        self._work = work
        self._trainer.submit(self._do, work)

    def _do(self, work: Work | _Derivation) -> None:
        def cancelled() -> bool:
            return self._stopping or self._work is not work

        def between_steps() -> bool:
            self._thermostat.wait_while_hot(cancelled)
            return cancelled()

        if isinstance(work, _Derivation):
            self._deliver(work, self._problem_deriving(work, between_steps))
        else:
            self._deliver(work, self._result_of(work, between_steps))

    def _result_of(self, work: Work, stopped: Callable[[], bool]) -> Result | None:
        try:
            return perform(self._learner, work, stopped)
        except Exception as error:  # the cause stays here: it may quote the data
            log.error("Training failed: %s", error, exc_info=not isinstance(error, ShieldwallError))
            return None

    def _problem_deriving(self, derivation: _Derivation, stopped: Callable[[], bool]) -> str | None:
        try:
            if self._derive:
                self._derive(job_from_json(derivation.offer.spec), derivation.weights, stopped)
        except Exception as error:  # the cause stays here: it may quote a path
            log.error("The model cannot be used: %s", error, exc_info=not isinstance(error, ShieldwallError))
            return "the site cannot use the job's model on its data; its log has the cause"
        return None
