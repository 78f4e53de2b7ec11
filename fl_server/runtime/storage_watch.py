"""Looks after the state folder while the coordinator runs."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

from fl_core.base.errors import StorageError
from fl_server.store import reserve
from fl_server.store.backlog import Backlog
from fl_server.store.database import Database, require_in_place

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
MAKE_ROOM = "Make room on the disk: `shieldwall server prune` deletes old models."


class StorageWatch:
    def __init__(self, database: Database, folder: Path, backlog: Backlog) -> None:
        self._database = database
        self._folder = folder
        self._backlog = backlog

    def free_bytes(self) -> int:
        return reserve.free_bytes(self._folder)

    def shortage(self) -> str | None:
        """For the operator, while the disk holds jobs up. From any thread."""
        if not self._backlog.is_empty:
            return (
                "The coordinator cannot write to its disk. The latest changes are in force, "
                f"and would be lost if it stopped now. {MAKE_ROOM}"
            )
        if reserve.is_nearly_full(self._folder):
            return f"The coordinator's disk is full, so no round opens. {MAKE_ROOM}"
        return None

    def run(self, stop: threading.Event) -> None:
        """Raises StorageError if the database is taken away. The coordinator must then stop."""
        reported = None
        while not stop.wait(_LOOK_SECONDS):
            require_in_place(self._database)
            with suppress(StorageError):
                self._backlog.flush()
                reserve.refill(self._folder)
            shortage = self.shortage()
            if shortage and shortage != reported:
                log.error("%s", shortage)
            elif reported and not shortage:
                log.info("The coordinator's disk has room again.")
            reported = shortage
