"""The client daemon: drives the participant, and carries out its effects."""

import dataclasses
import functools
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
from fl_client.protocol.participant import Participant
from fl_client.protocol.policy import Policy
from fl_client.protocol.turn import Site
from fl_client.runtime.correspondence import Correspondence
from fl_client.runtime.preparer import Preparer
from fl_client.runtime.telemetry import Sensors, Thermostat
from fl_client.store import kept_model
from fl_client.store.folder import ClientFolder
from fl_client.transport.reconnect_loop import ReconnectLoop
from fl_core.base import release
from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError, Reason, ShieldwallError, printable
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
    Welcome,
)
from fl_core.wire.settings import LEDGER_ENTRIES_PER_MESSAGE

log = logging.getLogger(__name__)

_PREPARED_KEPT = 2
_DECISION_SECONDS = 0.5


@dataclass(frozen=True)
class _Vetted:
    """The offer's model has been built and tried, so the participant can answer at once."""

    offer: Offer


@dataclass(frozen=True)
class _Prepared:
    """The records are ready for the offer's job."""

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
        cards: Callable[[], tuple[Card, ...]] | None = None,
        device: str = "",
        thermostat: Thermostat | None = None,
    ) -> None:
        super().__init__(folder)
        self._device = device
        self._thermostat = thermostat or Thermostat(Sensors(), None)
        self._policy = policy
        self._learner = learner
        self._cards = cards
        self._cards_sent: tuple[Card, ...] = ()
        # Two threads, so that no answer waits for another job's photos.
        self._vetter = Preparer(policy, learner.profile) if prepare else None
        self._preparer = Preparer(policy, prepare) if prepare else None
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
        elif self._preparer and self._preparer.busy:
            phase = "preparing"
        else:
            phase = "idle"
        return self._thermostat.sensors.heartbeat(phase)

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._trainer.shutdown(cancel_futures=True)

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
        self._cards_sent = ()
        self._send_cards()
        self._send_ledger(welcome)
        self._correspondence.begin()

    def _idle(self) -> None:
        self._send_cards()
        self._follow_decisions()

    @property
    def _idle_seconds(self) -> float:
        """`client approve` and `decline` are other processes, which write to the inbox. They need an open offer."""
        return _DECISION_SECONDS if self._participant.site.listed else super()._idle_seconds

    def _follow_decisions(self) -> None:
        for offer in self._correspondence.newly_decided():
            self._consider(offer)

    def _send_cards(self) -> None:
        if self._cards is None or not self.connected or self._participant.protocol < 2:
            return
        if (cards := self._cards()) != self._cards_sent:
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
        elif isinstance(content, _Prepared):
            self._prepared.append(content.offer)
            if source is self._session:
                self._answer(content.offer)
        elif isinstance(content, Message):
            self._receive(content)

    def _receive(self, message: Message) -> None:
        if isinstance(message, Offer | Plan):
            # A job that has just been declined gets no further round, however busy the daemon is.
            self._follow_decisions()
        if isinstance(message, Offer):
            self._correspondence.file(message)
            self._consider(message)
        elif isinstance(message, JobEnded | FinishedModel):
            self._correspondence.receive(message)
        else:
            self._take_part(message)

    def _consider(self, offer: Offer) -> None:
        if self._vetter:
            self._vetter.add(offer, functools.partial(self._deliver, self._session, _Vetted(offer)))
        else:
            self._answer(offer)

    def _take_part(self, message: Message) -> None:
        effects = self._participant.receive(message, time.time())
        self._carry_out(effects)
        if isinstance(message, EarlyModel) and any(isinstance(effect, StoreModel) for effect in effects):
            self._answer(Offer(message.job_id, message.spec))

    def _answer(self, offer: Offer) -> None:
        """The records are prepared only for a job that the site has accepted."""
        if self._correspondence.has_ended(offer):
            return
        answer = self._participant.answer(offer.job_id, offer.spec)
        self._correspondence.note_answer(offer, answer)
        if answer.reason is None and self._preparer and offer not in self._prepared:
            if self._participant.protocol >= 2:
                self._carry_out([Send(dataclasses.replace(answer, preparing=True))])
            self._preparer.add(offer, functools.partial(self._deliver, self._session, _Prepared(offer)))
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
                    _log_refusal(message)
                    self._session.send(message)
                case _:
                    assert_never(effect)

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


def _log_refusal(message: Message) -> None:
    if isinstance(message, Answer) and message.reason is Reason.AWAITING_APPROVAL:
        log.warning("Job %s awaits this site's approval. See `shieldwall client jobs`.", message.job_id)
    elif isinstance(message, Answer) and message.has_paid_in_full:
        log.info("The site has paid the whole epsilon of job %s, and takes no later round.", printable(message.job_id))
    elif isinstance(message, Answer) and message.reason:
        # This may come while a round is still under way, since that round is paid for in advance.
        log.warning(
            "Taking no new round of job %s, beyond any that is under way: %s",
            printable(message.job_id),
            printable(message.detail),
        )
    elif isinstance(message, Refusal):
        log.warning("Leaving %s: %s", message.round_id, printable(message.detail))
