"""Keeps a connection to the coordinator for ever, and hands what happens to one thread."""

import _thread
import logging
import queue
import random
import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress

import grpc

from fl_client.store.folder import ClientFolder
from fl_client.transport.channel import explain
from fl_client.transport.connection import Connection, Session
from fl_core.base.errors import ProtocolError, ShieldwallError
from fl_core.wire.messages import KEY_HOLDER, OLD_LEDGER, Heartbeat, Hello, Renewal, Welcome

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.5, 10.0
_STEADY_SECONDS = 30
_FULL_QUEUE_SECONDS = 0.25
_LONGEST_SLEEP_SECONDS = 60.0
_WAKE = (None, None)
# A link that broke, or that we closed ourselves. Any other ending is a refusal.
_BREAKS = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
# How a coordinator of 0.1.0 refuses a client whose record it has lost. That may be mended, unlike a revocation.
_RECORD_LOST = "It has no record of "


def retry_seconds(failures: int) -> float:
    """Jitter keeps a fleet from all coming back in the same instant."""
    return min(_FIRST_RETRY_SECONDS * 2 ** min(failures, 30), _LAST_RETRY_SECONDS) * random.uniform(0.5, 1)


class ReconnectLoop(ABC):
    def __init__(self, folder: ClientFolder) -> None:
        self.connected = False
        self._folder = folder
        self._session = Session()
        self._events: queue.Queue[tuple[object, object]] = queue.Queue(maxsize=8)
        self._stopping = self._renewed = False
        self._stopped = threading.Event()

    def stop(self) -> None:
        """Safe in a signal handler. That may have interrupted the holder of any lock, so another thread takes them."""
        self._stopping = True
        _thread.start_new_thread(self._wake_to_stop, ())

    def _wake_to_stop(self) -> None:
        self._stopped.set()
        self.wake()

    def wake(self) -> None:
        """From any thread: has `_idle` called. A full queue is about to be read anyway."""
        with suppress(queue.Full):
            self._events.put_nowait(_WAKE)

    def heartbeat(self) -> Heartbeat:
        """From any thread."""
        return Heartbeat("idle")

    def _idle(self) -> None:  # noqa: B027 (most have nothing to do)
        """Called on `wake`, and when nothing has happened for `_idle_seconds`."""

    @property
    def _idle_seconds(self) -> float:
        return _LONGEST_SLEEP_SECONDS

    @abstractmethod
    def _hello(self) -> Hello: ...

    @abstractmethod
    def _begin(self, welcome: Welcome) -> None:
        """A new conversation. Any earlier one has ended."""

    @abstractmethod
    def _handle(self, source: object, content: object) -> None:
        """`source` is a connection, or whatever else was given to `_deliver`."""

    def run(self) -> None:
        failures, last_complaint = 0, ""
        try:
            while not self._stopping:
                opened = time.monotonic()
                if (ending := self._attend()) is None:
                    break
                broke = isinstance(ending, grpc.RpcError) and ending.code() in _BREAKS
                if self.connected and (broke or time.monotonic() - opened > _STEADY_SECONDS):
                    failures, last_complaint = 0, ""
                complaint = "" if self._renewed and broke else self._complaint(ending, broke=broke)
                if complaint and complaint != last_complaint:
                    log.warning("%s Trying again.", complaint)
                self.connected = False
                self._stopped.wait(retry_seconds(failures))
                failures, last_complaint = failures + 1, complaint
        finally:
            self._stopping, self.connected = True, False

    def _attend(self) -> Exception | None:
        """One connection, from Hello to its end. Returns why it ended, or None on `stop`."""
        hello = self._hello()
        connection = Connection(self._folder, self._session, hello, self._deliver, self.heartbeat)
        self._renewed = False
        try:
            while not self._stopping:
                try:
                    source, content = self._events.get(timeout=self._idle_seconds)
                except queue.Empty:
                    source, content = _WAKE
                if source is None:
                    self._idle()
                    continue
                if isinstance(content, Exception):
                    if isinstance(content, ProtocolError):
                        self._session = Session()
                    return content
                if isinstance(content, Welcome):
                    _require_whole_ledger(hello, content)
                    self._welcomed(connection.session, content)
                elif isinstance(content, Renewal):
                    self._renew(connection, content)
                else:
                    self._handle(source, content)
            connection.say_goodbye()
            return None
        finally:
            connection.close()

    def _welcomed(self, session: Session, welcome: Welcome) -> None:
        self.connected, own = True, self._folder.membership
        if session is self._session:
            log.info("Connected again, and carrying on.")
        else:
            log.info("Connected to %s as %s.", own.address, own.name)
            self._session = session
            self._begin(welcome)

    def _renew(self, connection: Connection, renewal: Renewal) -> None:
        try:
            self._folder = self._folder.renewed(renewal.certificate)
        except ShieldwallError as error:
            log.warning("The certificate was not renewed. %s", error)
            return
        log.info("The certificate is renewed.")
        self._renewed = True
        connection.close()

    def _deliver(self, source: object, content: object) -> None:
        while not self._stopping:
            try:
                return self._events.put((source, content), timeout=_FULL_QUEUE_SECONDS)
            except queue.Full:
                continue

    def _complaint(self, error: Exception, *, broke: bool) -> str:
        if isinstance(error, ProtocolError):
            return f"The coordinator broke the protocol: {error}."
        if not isinstance(error, grpc.RpcError):
            return str(error)
        own = self._folder.membership
        if broke and self.connected:
            return f"The connection to {own.address} broke."
        words = explain(error, own.address, own.certificate)
        if error.code() is not grpc.StatusCode.PERMISSION_DENIED:
            return words
        refusal = f"The coordinator refuses this client. {words}"
        if words.startswith(_RECORD_LOST):
            return refusal
        raise ShieldwallError(refusal)


def _require_whole_ledger(hello: Hello, welcome: Welcome) -> None:
    """A coordinator of 0.1.0 lets an old copy in, and drops the other daemon each time. So this one does not retry."""
    if hello.device != KEY_HOLDER and welcome.ledger_entries > hello.ledger_entries:
        raise ShieldwallError(OLD_LEDGER)
