"""Who did what. Entries are only ever added."""

import logging
import time
from dataclasses import dataclass

from pydantic import BaseModel
from sqlalchemy import Connection, func, insert, select

from fl_core.base.errors import printable
from fl_server.store.backlog import Backlog, Change
from fl_server.store.database import Database
from fl_server.store.schema import audit
from fl_server.store.tokens import LOCAL, Token

log = logging.getLogger(__name__)


class AuditEntry(BaseModel):
    number: int
    time: float
    token_id: str
    """`site` or `coordinator` for what those did by themselves. Empty for a command run on a stopped state folder."""
    token_name: str
    action: str
    subject: str
    detail: str


@dataclass(frozen=True)
class Actor:
    """One who acts without a token. A token's id is hexadecimal, so none of these can be taken for one."""

    id: str
    name: str

    @classmethod
    def site(cls, name: str) -> "Actor":
        return cls("site", name)


COORDINATOR = Actor("coordinator", "coordinator")
STOPPED_FOLDER = Actor("", LOCAL)


def add_entry(db: Connection, by: Token | Actor, action: str, subject: str = "", detail: str = "") -> None:
    """In the transaction of the change itself, so that there is never one without the other."""
    _entry(by, action, subject, detail).write(db)
    log.info("By %s: %s", by.name, _words(action, subject, detail))


def _entry(by: Token | Actor, action: str, subject: str, detail: str) -> Change:
    what = {"action": action, "subject": printable(subject), "detail": printable(detail)}
    row = insert(audit).values(time=time.time(), token_id=by.id, token_name=by.name, **what)
    words = f"the audit entry '{_words(action, subject, detail)}' of {by.name}"
    return Change(words, lambda db: db.execute(row), is_unprivileged=not _is_an_operator(by))


def _is_an_operator(by: Token | Actor) -> bool:
    if isinstance(by, Token):
        return by.role == "operator"
    return by == STOPPED_FOLDER


def _words(action: str, subject: str, detail: str) -> str:
    return f"{action} {printable(subject)} {printable(detail)}".strip()


class AuditLog:
    def __init__(self, database: Database, backlog: Backlog | None = None) -> None:
        self._database = database
        self._backlog = backlog or Backlog(database)

    def add(self, by: Token | Actor, action: str, subject: str = "", detail: str = "") -> None:
        self._backlog.add(_entry(by, action, subject, detail))
        log.info("By %s: %s", by.name, _words(action, subject, detail))

    def count(self) -> int:
        with self._database.connect() as db:
            return db.execute(select(func.count()).select_from(audit)).scalar_one()

    def newest(self, *, offset: int = 0, limit: int | None = None) -> list[AuditEntry]:
        with self._database.connect() as db:
            rows = db.execute(select(audit).order_by(audit.c.number.desc()).offset(offset).limit(limit))
            return [AuditEntry.model_validate(row, from_attributes=True) for row in rows]
