"""Looks after the state folder while the coordinator runs."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

from fl_core.base.errors import StorageError
from fl_server.store import reserve
from fl_server.store.backlog import Backlog
from fl_server.store.database import Database, require_in_place
from fl_server.store.loss import WRITE_AHEAD_LOG

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
MAKE_ROOM = "Make room on the disk: `shieldwall server prune` deletes old models."


class StorageWatch:
    def __init__(self, database: Database, folder: Path, backlog: Backlog) -> None:
        self._database = database
        self._folder = folder
        self._backlog = backlog
        # The database's pool keeps a connection open, so SQLite keeps this one file. None if it has made none.
        self._log_inode = _inode(folder / WRITE_AHEAD_LOG)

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
        """Raises StorageError if the database or its log is taken away. The coordinator must then stop."""
        reported = None
        while not stop.wait(_LOOK_SECONDS):
            require_in_place(self._database)
            self._require_log_in_place()
            with suppress(StorageError):
                self._backlog.flush()
                reserve.refill(self._folder)
            shortage = self.shortage()
            if shortage and shortage != reported:
                log.error("%s", shortage)
            elif reported and not shortage:
                log.info("The coordinator's disk has room again.")
            reported = shortage

    def _require_log_in_place(self) -> None:
        """Commits would go on into the deleted file, and a crash would lose them. Closing moves them to safety."""
        path = self._folder / WRITE_AHEAD_LOG
        if self._log_inode is not None and _inode(path) != self._log_inode:
            raise StorageError(
                f"{path} was deleted while it was in use. It is part of the database, so leave it there. "
                "Start the coordinator again."
            )


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None
