"""The client daemon: drives the participant, and carries out its effects."""

import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from typing_extensions import assert_never

from fl_client.protocol.effects import (
    Effect,
    Learner,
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
)
from fl_client.protocol.participant import Participant
from fl_client.protocol.policy import Policy
from fl_client.protocol.turn import Site
from fl_client.runtime.answering import Answering, Post, Progress
from fl_client.runtime.correspondence import Correspondence
from fl_client.runtime.datasets import Datasets
from fl_client.runtime.said import log_refused_round
from fl_client.runtime.telemetry import Sensors, Thermostat
from fl_client.runtime.trainer import Derivation, Derive, Trainer
from fl_client.store import kept_model
from fl_client.store.folder import ClientFolder
from fl_client.transport.reconnect_loop import ReconnectLoop
from fl_core.base import release
from fl_core.base.errors import InputError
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

_DECISION_SECONDS = 0.5
_STORING_SECONDS = 5.0

# Every plan holds its job again.
_parsed = functools.lru_cache(maxsize=8)(job_from_json)


@dataclass(frozen=True, eq=False)
class _Reread:
    """The files have been read again since a plan came."""

    offer: Offer


class Daemon(ReconnectLoop):
    """The caller holds the folder's lock, so that nothing else spends from the ledger."""

    def __init__(
        self,
        folder: ClientFolder,
        policy: Policy,
        learner: Learner,
        *,
        prepare: Callable[[Job], None] | None = None,
        derive: Derive | None = None,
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
        self._data = data
        self._cards_sent: tuple[Card, ...] = ()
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
        self._trainer = Trainer(learner, derive, self._thermostat, lambda: self._stopping, self._deliver)
        self._answering = Answering(
            self._participant,
            self._correspondence,
            learner,
            self._trainer,
            prepare=prepare,
            data=data,
            send=lambda answer: self._session.send(answer),
            poster=self._poster,
        )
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
        elif self._trainer.work:
            phase = self._trainer.phase
        elif self._held_back or self._answering.is_preparing:
            phase = "preparing"
        else:
            phase = "idle"
        return self._thermostat.sensors.heartbeat(phase)

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._answering.close()
            self._trainer.close()

    def stop_between_rounds(self) -> None:
        """From any thread. A round that is under way has been paid for, and is finished first."""
        self._is_retiring = True
        self.wake()

    def _poster(self) -> Post:
        return functools.partial(self._deliver, self._session)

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
        self._answering.begin()
        self._held_back = None
        self._cards_sent = ()
        self._send_cards()
        self._send_ledger(welcome)
        self._correspondence.begin()

    def _idle(self) -> None:
        self._send_cards()
        self._answering.follow_decisions()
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
        self._answering.keep_up(now)
        if self._correspondence.awaits_room and now >= self._store_again_at:
            self._store_again_at = now + _STORING_SECONDS
            self._correspondence.store_again()

    def _retire(self) -> None:
        if (job_id := self._participant.job_in_round) is None:
            self.stop()
        else:
            self._answering.say_preparing(job_id)

    def _send_cards(self) -> None:
        if self._data is None or not self.connected or self._participant.protocol < 2:
            return
        if (cards := self._data.cards()) != self._cards_sent:
            self._cards_sent = cards
            self._session.send(Cards(tuple(card.model_dump_json() for card in cards)))

    def _handle(self, source: object, content: object) -> None:
        self._send_cards()
        if isinstance(source, Work):
            if self._trainer.work is source:
                self._trainer.work = None
            self._carry_out(self._participant.trained(source, content))  # type: ignore[arg-type]
        elif isinstance(source, Derivation):
            self._answering.finish_derivation(source, content)  # type: ignore[arg-type]
        elif isinstance(content, Progress):
            self._answering.handle(content, is_current=source is self._session)
        elif isinstance(content, _Reread) and source is self._session:
            self._finish_rereading(content)
        elif isinstance(content, Message):
            self._receive(content)
        self._keep_up()

    def _receive(self, message: Message) -> None:
        if isinstance(message, Offer):
            self._answering.receive(message)
        elif isinstance(message, JobEnded | FinishedModel):
            self._correspondence.receive(message)
            if self._correspondence.has_ended(message.job_id):
                self._answering.forget(message.job_id)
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
        if self._data_is_current(plan):
            self._take_plan(plan)
            return
        self._carry_out(self._participant.leave_round())
        self._answering.say_preparing(plan.job_id)
        reread = _Reread(Offer(plan.job_id, plan.spec))
        self._held_back = (reread, plan)
        self._answering.reread(reread.offer, reread)

    def _data_is_current(self, plan: Plan) -> bool:
        try:
            return self._data is None or self._data.is_current(_parsed(plan.spec))
        except InputError:  # the job means no data here, and the participant refuses it
            return True

    def _take_plan(self, plan: Plan) -> None:
        """A decline or a new policy holds from this round on, however busy the daemon has been."""
        if not self._is_policy_current():
            self._is_retiring = True
        self._answering.follow_decisions()
        if self._is_retiring:
            self._carry_out(self._participant.leave_round())
        else:
            self._take_part(plan)

    def _drop_plan_of(self, closed: RoundClosed) -> None:
        if self._held_back and (self._held_back[1].job_id, self._held_back[1].round) == (closed.job_id, closed.round):
            self._held_back = None

    def _finish_rereading(self, reread: _Reread) -> None:
        offer = reread.offer
        is_awaited = self._answering.is_awaited(offer.job_id)
        if self._held_back and self._held_back[0] is reread:
            plan = self._held_back[1]
            self._held_back = None
            if is_awaited:
                self._answering.say(self._participant.answer(offer.job_id, offer.spec))
            self._take_plan(plan)
        elif is_awaited:
            self._answering.answer(offer)

    def _take_part(self, message: Message) -> None:
        effects = self._participant.receive(message, time.time())
        self._carry_out(effects)
        if isinstance(message, EarlyModel) and any(isinstance(effect, StoreModel) for effect in effects):
            self._answering.answer(Offer(message.job_id, message.spec))

    def _send_ledger(self, message: Welcome) -> None:
        charges = self._participant.budget.charges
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
                    self._trainer.work = None
                case StoreModel():
                    kept_model.keep(self._folder.cache, effect)
                case Train():
                    log.info("Training for round %d of '%s'.", effect.round, effect.job.name)
                    self._trainer.start(effect, "training")
                case Score():
                    log.info("Making the tally of '%s'.", effect.job.name)
                    self._trainer.start(effect, "evaluating")
                case Send(Answer() as answer):
                    self._answering.say(answer)
                case Send(message):
                    if isinstance(message, Refusal):
                        log_refused_round(message)
                    self._session.send(message)
                case _:
                    assert_never(effect)
