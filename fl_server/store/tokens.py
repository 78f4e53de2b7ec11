"""The tokens of the API and the dashboard. Only their hashes are stored: 256 random bits need no slower one."""

import hashlib
import secrets
import time
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import insert, select, update

from fl_core.base.errors import InputError, NotFoundError
from fl_core.base.files import write_atomically
from fl_server.store import reserve
from fl_server.store.database import Database, writing
from fl_server.store.schema import tokens

Role = Literal["viewer", "operator"]
LOCAL = "local"


class Token(BaseModel):
    id: str
    name: str
    role: Role
    created_at: float
    revoked_at: float | None = None


class NewToken(Token):
    secret: str
    """Shown this once."""


def new_secret() -> str:
    """The prefix keeps a shell from taking it for a flag, and lets a scanner find one that has leaked."""
    return f"swt_{secrets.token_urlsafe(32)}"


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, name: str, role: Role) -> NewToken:
        if not (0 < len(name) <= 63 and name.isprintable()) or name.strip().lower() in ("", LOCAL):
            raise InputError(f"A token's name is 1 to 63 printable characters, and not '{LOCAL}'.")
        return self._add(name, role, new_secret())

    def holder_of(self, secret: str) -> Token | None:
        return next(iter(self._select(tokens.c.sha256 == _hash(secret), tokens.c.revoked_at.is_(None))), None)

    def in_force(self, token_id: str) -> Token | None:
        return next(iter(self._select(tokens.c.id == token_id, tokens.c.revoked_at.is_(None))), None)

    def all(self) -> list[Token]:
        return self._select()

    def revoke(self, token_id: str) -> tuple[Token, bool]:
        """With whether it was in force until now."""
        was_in_force = self._revoke(tokens.c.id == token_id)
        if not (found := self._select(tokens.c.id == token_id)):
            raise NotFoundError(f"There is no token '{token_id}'. See `shieldwall token list`.")
        return found[0], was_in_force

    def keep_local(self, file: Path) -> None:
        """The token that `--server-dir` reads. If it is missing or revoked, a new one takes its place."""
        secret = file.read_text().strip() if file.exists() else ""
        if self.holder_of(secret):
            return
        self._revoke(tokens.c.name == LOCAL)
        if len(secret) < 32 or self._select(tokens.c.sha256 == _hash(secret)):
            secret = new_secret()
            write_atomically(file, secret.encode())
        self._add(LOCAL, "operator", secret)

    def _add(self, name: str, role: Role, secret: str) -> NewToken:
        token = NewToken(id=secrets.token_hex(4), name=name, role=role, created_at=time.time(), secret=secret)
        with writing(self._database, from_reserve=reserve.ALL) as db:
            db.execute(insert(tokens).values(sha256=_hash(secret), **token.model_dump(exclude={"secret"})))
        return token

    def _revoke(self, condition: Any) -> bool:
        in_force = update(tokens).where(condition, tokens.c.revoked_at.is_(None))
        with writing(self._database, from_reserve=reserve.ALL) as db:
            return db.execute(in_force.values(revoked_at=time.time())).rowcount > 0

    def _select(self, *conditions: Any) -> list[Token]:
        with self._database.connect() as db:
            rows = db.execute(select(tokens).where(*conditions).order_by(tokens.c.created_at))
            return [Token.model_validate(row, from_attributes=True) for row in rows]


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
