"""Keeps a connection to the coordinator for ever, and hands what happens to one thread."""

import logging
import queue
import random
import time
from abc import ABC, abstractmethod

import grpc

from fl_client.channel import explain
from fl_client.connection import Connection
from fl_client.folder import ClientFolder
from fl_core.errors import ShieldwallError
from fl_core.messages import Heartbeat, Hello, Welcome

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.5, 10.0
_STEADY_SECONDS = 30
_POLL_SECONDS = 0.25
_HOPELESS = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.FAILED_PRECONDITION)


class Attendee(ABC):
    def __init__(self, folder: ClientFolder) -> None:
        self.connected = False
        self._folder = folder
        self._events: queue.Queue[tuple[object, object]] = queue.Queue(maxsize=8)
        self._stopping = False

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stopping = True

    def heartbeat(self) -> Heartbeat:
        """From any thread."""
        return Heartbeat("idle")

    @abstractmethod
    def _hello(self) -> Hello: ...

    @abstractmethod
    def _handle(self, connection: Connection, source: object, content: object) -> None:
        """`source` is the connection, or whatever else was given to `_deliver`."""

    def _hung_up(self, connection: Connection) -> None:
        self.connected = False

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

    def _pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self._stopping and time.monotonic() < until:
            time.sleep(min(_POLL_SECONDS, seconds))

    def _attend(self) -> str:
        """One connection, from Hello to its end. Returns why it ended."""
        connection = Connection(self._folder, self._deliver, self.heartbeat)
        try:
            connection.send(self._hello())
            while not self._stopping:
                try:
                    source, content = self._events.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                if source is connection and isinstance(content, Exception):
                    return self._complaint(content)
                if source is connection and isinstance(content, Welcome):
                    self.connected = True
                    log.info("Connected to %s as %s.", self._folder.membership.address, self._folder.membership.name)
                if source is connection or not isinstance(source, Connection):
                    self._handle(connection, source, content)
            return ""
        finally:
            self._hung_up(connection)
            connection.close()

    def _deliver(self, source: object, content: object) -> None:
        while not self._stopping:
            try:
                return self._events.put((source, content), timeout=_POLL_SECONDS)
            except queue.Full:
                continue

    def _complaint(self, error: Exception) -> str:
        if not isinstance(error, grpc.RpcError):
            return str(error)
        words = explain(error, self._folder.membership.address)
        if error.code() in _HOPELESS:
            raise ShieldwallError(f"The coordinator refuses this client. {words}")
        return words
