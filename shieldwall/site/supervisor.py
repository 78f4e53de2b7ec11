"""Keeps a daemon at work through a change of its policy, and through a full disk.

In either case the daemon ends, and a new one is made from the ledger, in the same process and with the same records.
So each daemon has one policy, and none goes on from anything that it failed to store.
"""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from fl_client.protocol.policy import Policy
from fl_client.runtime.daemon import Daemon
from fl_client.store.folder import ClientFolder
from fl_core.base.errors import ShieldwallError, StorageError
from fl_core.base.files import storing, write_atomically
from fl_core.wire.messages import Heartbeat
from shieldwall.site.followed_policy import LOOK_SECONDS, PolicyFile
from shieldwall.site.policy_file import consent_words

log = logging.getLogger(__name__)

_FIRST_WAIT_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 300.0
_NAP_SECONDS = 0.1
# Room for some hundreds of charges.
_ROOM_BYTES = 1 << 20


class Supervisor:
    def __init__(self, folder: ClientFolder, policy_file: Path | None) -> None:
        self._folder = folder
        self._file = PolicyFile(policy_file) if policy_file else None
        self.policy = self._file.policy if self._file else folder.ledger().policy()
        """The one in force."""
        self._daemon: Daemon | None = None
        self._stopping = False

    @property
    def connected(self) -> bool:
        return self._daemon is not None and self._daemon.connected

    def vitals(self) -> Heartbeat:
        return self._daemon.vitals() if self._daemon else Heartbeat("idle")

    def is_policy_current(self) -> bool:
        """It waits a moment if the file has only just changed."""
        return self._file is None or self._file.settled(self._sleep) == self.policy

    def wake(self) -> None:
        if self._daemon:
            self._daemon.wake()

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stopping = True
        if self._daemon:
            self._daemon.stop()

    def run(self, make_daemon: Callable[[Policy], Daemon]) -> None:
        """Returns on `stop`."""
        self._log_policy()
        if self._file:
            threading.Thread(target=self._watch, args=[self._file], name="policy", daemon=True).start()
        pause = _FIRST_WAIT_SECONDS
        while not self._stopping:
            began = time.monotonic()
            try:
                self._run_one(make_daemon)
            except StorageError as error:
                log.error("%s The site takes no round until it can write again.", error)
                if time.monotonic() - began > _LONGEST_WAIT_SECONDS:
                    pause = _FIRST_WAIT_SECONDS
                self._wait_for_room(pause)
                # Each try may cost its peers a round, and a failing disk may pass the trial every time.
                pause = min(2 * pause, _LONGEST_WAIT_SECONDS)

    def _run_one(self, make_daemon: Callable[[Policy], Daemon]) -> None:
        if self._file and self._file.policy != self.policy:
            self.policy = self._file.policy
            self._log_policy()
        self._daemon = make_daemon(self.policy)
        # Either may have come while the daemon was being made.
        is_outdated = self._file is not None and self._file.policy != self.policy
        if self._stopping or is_outdated:
            self._daemon.stop()
        self._daemon.run()

    def _log_policy(self) -> None:
        log.log(logging.WARNING if self.policy == Policy() else logging.INFO, "%s", consent_words(self.policy))

    def _watch(self, file: PolicyFile) -> None:
        while not self._stopping:
            time.sleep(LOOK_SECONDS)
            if file.look() and self._daemon:
                self._daemon.stop_between_rounds()

    def _wait_for_room(self, least_seconds: float) -> None:
        self._sleep(least_seconds)
        while not (self._stopping or self._has_room()):
            self._sleep(_FIRST_WAIT_SECONDS)

    def _sleep(self, seconds: float) -> None:
        """In naps, since a signal handler may take no lock, and so cannot set an event."""
        until = time.monotonic() + seconds
        while not self._stopping and time.monotonic() < until:
            time.sleep(_NAP_SECONDS)

    def _has_room(self) -> bool:
        trial = self._folder.path / ".room.partial"
        try:
            write_atomically(trial, bytes(_ROOM_BYTES))
            with storing(trial):
                trial.unlink()
        except ShieldwallError:
            return False
        return True
