"""The client daemon: drives the participant, and keeps a connection to the coordinator for ever."""

import functools
import logging
import math
import queue
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc

from fl_client import kept_model
from fl_client.channel import explain
from fl_client.connection import Connection
from fl_client.effects import (
    Effect,
    Learner,
    Result,
    Send,
    StopTraining,
    StoreCharge,
    StoreGroup,
    StoreModel,
    Task,
    Train,
    perform,
)
from fl_client.folder import ClientFolder
from fl_client.participant import Participant
from fl_client.policy import Policy
from fl_client.preparer import Preparer
from fl_client.telemetry import Sensors, Thermostat
from fl_client.turn import Site
from fl_core import release
from fl_core.errors import ShieldwallError, printable
from fl_core.job import Job
from fl_core.messages import PROTOCOL, Answer, Heartbeat, Hello, LedgerCopy, Message, Offer, Refusal, Welcome
from fl_core.randomness import SecureRandom
from fl_core.wire.settings import LEDGER_ENTRIES_PER_MESSAGE

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.5, 10.0
_STEADY_SECONDS = 30
_POLL_SECONDS = 0.25
_HOPELESS = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.FAILED_PRECONDITION)


@dataclass(frozen=True)
class _Prepared:
    offer: Offer


Event = tuple[Connection, Message | Exception | _Prepared] | tuple[Task, Result | None]


class Daemon:
    """The caller holds the folder's lock, so that nothing else spends from the ledger."""

    def __init__(
        self,
        folder: ClientFolder,
        policy: Policy,
        learner: Learner,
        *,
        prepare: Callable[[Job], None] | None = None,
        device: str = "",
        thermostat: Thermostat | None = None,
    ) -> None:
        self.connected = False
        self._device, self._thermostat = device, thermostat or Thermostat(Sensors(), None)
        self._preparer = Preparer(policy, prepare) if prepare else None
        self._folder, self._policy, self._learner = folder, policy, learner
        self._ledger = folder.ledger()
        self._ledger.set_policy(policy)
        site = Site(folder.membership.name, folder.key(), policy, SecureRandom(), self._ledger.fixed_groups())
        self._participant = Participant(site, self._ledger.charges(), learner.profile, kept_model.kept(folder.cache))
        self._events: queue.Queue[Event] = queue.Queue(maxsize=8)
        self._trainer = ThreadPoolExecutor(1, "trainer")
        self._task: Task | None = None
        self._stopping = False

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stopping = True

    def heartbeat(self) -> Heartbeat:
        """From any thread."""
        if self._thermostat.cooling:
            phase = "cooling"
        elif task := self._task:
            phase = "training" if isinstance(task, Train) else "evaluating"
        else:
            phase = "preparing" if self._preparer and self._preparer.busy else "idle"
        return self._thermostat.sensors.heartbeat(phase)

    def run(self) -> None:
        delay, last_complaint = _FIRST_RETRY_SECONDS, ""
        try:
            while not self._stopping:
                opened = time.monotonic()
                complaint = self._attend()
                if time.monotonic() - opened > _STEADY_SECONDS:
                    delay, last_complaint = _FIRST_RETRY_SECONDS, ""
                if complaint and complaint != last_complaint:
                    log.warning("%s Trying again.", complaint)
                # Jitter keeps a fleet from all coming back in the same instant.
                self._pause(delay * random.uniform(0.5, 1))
                delay, last_complaint = min(2 * delay, _LAST_RETRY_SECONDS), complaint
        finally:
            self._stopping = True
            self._trainer.shutdown(cancel_futures=True)

    def _pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self._stopping and time.monotonic() < until:
            time.sleep(min(_POLL_SECONDS, seconds))

    def _attend(self) -> str:
        """One connection, from Hello to its end. Returns why it ended."""
        connection, cap = Connection(self._folder, self._deliver, self.heartbeat), self._policy.lifetime_epsilon
        try:
            budget = (self._policy.unit, self._policy.delta, math.inf if cap is None else cap)
            connection.send(Hello(PROTOCOL, *budget, release.version(), self._device))
            while not self._stopping:
                try:
                    source, content = self._events.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                if isinstance(source, Task):
                    self._task = None if self._task is source else self._task
                    self._carry_out(connection, self._participant.trained(source, content))  # type: ignore[arg-type]
                elif source is connection and isinstance(content, Exception):
                    return self._complaint(content)
                elif source is connection and isinstance(content, _Prepared):
                    self._carry_out(connection, self._participant.receive(content.offer, time.time()))
                elif source is connection and isinstance(content, Message):
                    self._receive(connection, content)
            return ""
        finally:
            self.connected = False
            self._carry_out(connection, self._participant.leave_round())
            connection.close()

    def _deliver(self, source: Connection | Task, content: object) -> None:
        while not self._stopping:
            try:
                return self._events.put((source, content), timeout=_POLL_SECONDS)  # type: ignore[arg-type]
            except queue.Full:
                continue

    def _complaint(self, error: Exception) -> str:
        if not isinstance(error, grpc.RpcError):
            return str(error)
        words = explain(error, self._folder.membership.address)
        if error.code() in _HOPELESS:
            raise ShieldwallError(f"The coordinator refuses this client. {words}")
        return words

    def _receive(self, connection: Connection, message: Message) -> None:
        if isinstance(message, Welcome):
            self._send_ledger(connection, message)
        elif isinstance(message, Offer) and self._preparer:
            self._preparer.add(message, functools.partial(self._deliver, connection, _Prepared(message)))
        else:
            self._carry_out(connection, self._participant.receive(message, time.time()))

    def _send_ledger(self, connection: Connection, message: Welcome) -> None:
        self.connected = True
        log.info("Connected to %s as %s.", self._folder.membership.address, self._folder.membership.name)
        charges = self._participant.budget.charges
        if message.ledger_entries > len(charges):
            log.warning(
                "The coordinator knows of more rounds than the ledger holds. "
                "If this folder is an old copy, join again with --replace."
            )
        if message.ledger_entries != len(charges):
            for start in range(0, len(charges), LEDGER_ENTRIES_PER_MESSAGE):
                some = charges[start : start + LEDGER_ENTRIES_PER_MESSAGE]
                connection.send(LedgerCopy(tuple(charge.model_dump_json() for charge in some)))

    def _carry_out(self, connection: Connection, effects: list[Effect]) -> None:
        """If storing fails, the error ends the daemon, and what would have followed is never sent."""
        for effect in effects:
            match effect:
                case StoreCharge(charge):
                    self._ledger.add(charge)
                case StoreGroup(job_id, fingerprints):
                    self._ledger.add_fixed_group(job_id, fingerprints)
                case StopTraining():
                    self._task = None
                case StoreModel():
                    kept_model.keep(self._folder.cache, effect)
                case Task():
                    work = f"Training for round {effect.round}" if isinstance(effect, Train) else "Evaluating the model"
                    log.info("%s of '%s'.", work, effect.job.name)
                    self._task = effect
                    self._trainer.submit(self._train, effect)
                case Send(message):
                    _log_refusal(message)
                    connection.send(message)

    def _train(self, task: Task) -> None:
        def cancelled() -> bool:
            return self._stopping or self._task is not task

        def between_steps() -> bool:
            self._thermostat.wait_while_hot(cancelled)
            return cancelled()

        try:
            update = perform(self._learner, task, between_steps)
        except Exception as error:  # the cause stays here: it may quote the data
            log.error("Training failed: %s", error, exc_info=not isinstance(error, ShieldwallError))
            update = None
        self._deliver(task, update)


def _log_refusal(message: Message) -> None:
    if isinstance(message, Answer) and message.reason:
        log.warning("Taking no new round of job %s: %s", printable(message.job_id), printable(message.detail))
    elif isinstance(message, Refusal):
        log.warning("Leaving round %d: %s", message.round, printable(message.detail))
