"""Who did what. Entries are only ever added."""

import logging
import time

from pydantic import BaseModel
from sqlalchemy import func, insert, select

from fl_core.base.errors import printable
from fl_server.store.database import Database, writing
from fl_server.store.schema import audit
from fl_server.store.tokens import LOCAL, Token

log = logging.getLogger(__name__)


class AuditEntry(BaseModel):
    number: int
    time: float
    token_id: str
    """Empty for a command run on the state folder while the coordinator was stopped."""
    token_name: str
    action: str
    subject: str
    detail: str


class AuditLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, by: Token | None, action: str, subject: str = "", detail: str = "") -> None:
        who = {"token_id": by.id if by else "", "token_name": by.name if by else LOCAL}
        what = {"action": action, "subject": printable(subject), "detail": printable(detail)}
        with writing(self._database) as db:
            db.execute(insert(audit).values(time=time.time(), **who, **what))
        log.info("By %s: %s", who["token_name"], " ".join(what.values()).strip())

    def count(self) -> int:
        with self._database.connect() as db:
            return db.execute(select(func.count()).select_from(audit)).scalar_one()

    def newest(self, *, offset: int = 0, limit: int | None = None) -> list[AuditEntry]:
        with self._database.connect() as db:
            rows = db.execute(select(audit).order_by(audit.c.number.desc()).offset(offset).limit(limit))
            return [AuditEntry.model_validate(row, from_attributes=True) for row in rows]
