"""Invitations, from their making until they are used or withdrawn. `registry` takes them up."""

import re
import time
from datetime import timedelta

from pydantic import BaseModel
from sqlalchemy import Connection, delete, func, insert, select

from fl_core.base import identity
from fl_core.base.errors import InputError, NotFoundError
from fl_core.base.invitation import Invitation
from fl_server.store import reserve
from fl_server.store.audit import Actor, add_entry
from fl_server.store.authority import Authority
from fl_server.store.database import Database, writing
from fl_server.store.schema import clients, invitations
from fl_server.store.tokens import Token

MAX_INVITATION_SECONDS = 365 * 86400
_UNUSED = invitations.c.enrolled_key.is_(None)


class UnusedInvitation(BaseModel):
    """It holds no secret."""

    name: str
    expires_at: float
    expired: bool
    replaces: bool
    invited_by: str
    """The name of the token that made it. Empty if that was not recorded."""


class Invitations:
    def __init__(self, database: Database, authority: Authority, address: str) -> None:
        self._database = database
        self._authority = authority
        self._address = address

    def make(self, name: str, *, seconds: float, replace: bool, by: Token | Actor) -> Invitation:
        """It withdraws any unused one of the same name."""
        if not re.fullmatch(identity.NAME_PATTERN, name):
            raise InputError(
                "A client's name is up to 63 letters, digits, '.', '_' and '-', and starts with a letter or digit."
            )
        if not 0 < seconds <= MAX_INVITATION_SECONDS:
            raise InputError("An invitation lasts for more than no time, and at most 365 days.")
        key = identity.generate_key()
        expires = time.time() + seconds
        row = {"name": name, "expires_at": expires, "replaces": replace, "invited_by": by.name}
        with writing(self._database) as db:
            _require_free(db, name, replace=replace)
            withdraw_unused(db, name, by, "a newer one took its place")
            db.execute(insert(invitations).values(public_key=identity.public_bytes(key.public_key()), **row))
            add_entry(db, by, "invite client", name, "to replace its device" if replace else "")
        certificate = self._authority.issue("invitation", name, key.public_key(), timedelta(seconds=seconds + 1))
        return Invitation(
            name=name,
            address=self._address,
            expires=expires,
            replaces=replace,
            authority=self._authority.certificate.decode(),
            certificate=certificate.decode(),
            key=identity.key_to_pem(key).decode(),
        )

    def unused(self) -> list[UnusedInvitation]:
        """With those that have expired, since their sites never came."""
        row = invitations.c
        expired = (row.expires_at < time.time()).label("expired")
        query = select(row.name, row.expires_at, expired, row.replaces, row.invited_by).where(_UNUSED)
        with self._database.connect() as db:
            found = db.execute(query.order_by(func.natural_key(row.name)))
            return [UnusedInvitation(**own) for own in found.mappings()]

    def withdraw(self, name: str, by: Token | Actor) -> None:
        with writing(self._database, from_reserve=reserve.ALL) as db:
            if not withdraw_unused(db, name, by):
                raise NotFoundError(f"'{name}' has no unused invitation. It may just have been used, or withdrawn.")


def withdraw_unused(db: Connection, name: str, by: Token | Actor, why: str = "") -> bool:
    """False if there was none."""
    was_open = db.execute(delete(invitations).where(invitations.c.name == name, _UNUSED)).rowcount > 0
    if was_open:
        add_entry(db, by, "withdraw invitation", name, why)
    return was_open


def namesake_of(db: Connection, name: str) -> str | None:
    """A client whose name differs from this one only in letter case. Names are ASCII."""
    return db.scalar(select(clients.c.name).where(func.lower(clients.c.name) == name.lower(), clients.c.name != name))


def _require_free(db: Connection, name: str, *, replace: bool) -> None:
    """A second spelling would give a site a second privacy account, with nothing spent."""
    if db.scalar(select(clients.c.name).where(clients.c.name == name)):
        if not replace:
            joined = f"'{name}' has joined already. To put a new device in its place,"
            raise InputError(f"{joined} add --replace.", on_a_page=f"{joined} tick the box that says it replaces one.")
        return
    row = invitations.c
    invited = select(row.name).where(func.lower(row.name) == name.lower(), row.name != name)
    if other := namesake_of(db, name) or db.scalar(invited.where(_UNUSED, row.expires_at > time.time())):
        raise InputError(
            f"'{name}' differs only in letter case from '{other}', which has joined or been invited. "
            f"For that site, write '{other}'. For another, choose a name that cannot be mistaken for it."
        )
    if replace:
        never = f"'{name}' has never joined, so there is nothing to replace."
        raise InputError(
            f"{never} See `shieldwall fleet list`.", on_a_page=f"{never} Check the name, or clear the box."
        )
