"""Small changes that take effect even when the disk will take nothing, and are stored as soon as it will.

They are those without which an operator could not read, stop a job or make room. Each is first tried with the reserve,
so one waits here only once that is spent. What still waits when the coordinator stops is lost, and the log says so.

What a viewer or a site brings about gets half of the reserve and half of the backlog. The rest is the operator's, who
may need it to revoke them.
"""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection

from fl_server.store import reserve
from fl_server.store.database import CannotWriteError, Database, writing

log = logging.getLogger(__name__)

MOST_CHANGES = 10_000


@dataclass(frozen=True)
class Change:
    words: str
    """For the log, if it is never stored."""
    write: Callable[[Connection], object]
    job_id: str | None = None
    job_columns: Mapping[str, Any] = field(default_factory=dict)
    """What it sets in that job's row. Readers see these meanwhile."""
    on_stored: Callable[[], object] = lambda: None
    is_unprivileged: bool = False
    """Whether a viewer or a site can bring it about, as often as it likes."""


class Backlog:
    """Its methods may be called from any thread. With no capacity, a change that cannot be stored raises."""

    def __init__(self, database: Database, *, capacity: int = 0) -> None:
        self._database = database
        self._capacity = capacity
        self._lock = threading.Lock()
        self._waiting: tuple[Change, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def add(self, change: Change) -> None:
        capacity = self._capacity // 2 if change.is_unprivileged else self._capacity
        with self._lock:
            changes = (*self._waiting, change)
            try:
                if change.is_unprivileged and self._waiting:
                    # Each try writes all that waits, and holds up every other writer. It can wait for `flush`.
                    raise CannotWriteError("Earlier changes are still waiting for the coordinator's disk.")
                self._store(changes)
            except CannotWriteError as error:
                if len(changes) > capacity:
                    raise
                self._waiting = changes
                log.warning("Kept in memory until there is room: %s. %s", change.words, error)

    def flush(self) -> None:
        """Raises CannotWriteError if there is still no room."""
        with self._lock:
            if changes := self._waiting:
                self._store(changes)
                log.info("All that was kept in memory is stored.")

    def job_columns(self) -> dict[str, dict[str, Any]]:
        """By job. Read them before the rows, or a change that is stored in between would be in neither."""
        found: dict[str, dict[str, Any]] = {}
        for change in self._waiting:
            if change.job_id:
                found.setdefault(change.job_id, {}).update(change.job_columns)
        return found

    def log_as_lost(self) -> None:
        for change in self._waiting:
            log.error("Never stored, for want of room: %s.", change.words)

    def _store(self, changes: tuple[Change, ...]) -> None:
        share = reserve.HALF if all(change.is_unprivileged for change in changes) else reserve.ALL
        with writing(self._database, from_reserve=share) as db:
            for change in changes:
                change.write(db)
        self._waiting = ()
        for change in changes:
            change.on_stored()
