"""Who belongs to the federation: the enrolled keys, and the copy of each site's ledger."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Protocol

from sqlalchemy import Connection, Update, bindparam, func, select, update
from sqlalchemy.dialects.sqlite import insert

from fl_core.base import identity
from fl_core.base.errors import NotFoundError, ShieldwallError
from fl_core.data.card import Card
from fl_core.job.sections.privacy import Unit
from fl_core.privacy.charges import Charge
from fl_core.privacy.statement import Statement, statement, with_replacement
from fl_core.privacy.totals import Totals, spent
from fl_core.wire.messages import KEY_HOLDER, Member
from fl_server.store import reserve, site_changes
from fl_server.store.audit import Actor, add_entry
from fl_server.store.authority import Authority, Caller, requested_key
from fl_server.store.database import Database, writing
from fl_server.store.invitations import Invitations, namesake_of, withdraw_unused
from fl_server.store.job_sites import mark_revoked
from fl_server.store.schema import clients, invitations, ledger_entries
from fl_server.store.tokens import Token

MAX_LEDGER_ENTRIES = 1_000_000
# Each distinct charge of each job costs a convolution, and a client chooses what its copy holds.
MAX_LEDGER_VARIETY = 500
# Group privacy for so many records takes about as long as one more charge.
_MEMBERS_A_CHARGE = 10
MAX_ENTRIES_ADDED_UP = 100_000
_BY_NAME = func.natural_key(clients.c.name)
REVOKED = "The coordinator's operator has revoked this client."

# These run for every client in every round, and building one takes longer than running it.
_NAMED = clients.c.name == bindparam("client")
_STANDING = select(clients.c.public_key, clients.c.revoked_at, clients.c.mirrored_entries).where(_NAMED)
_ADD_ENTRY = insert(ledger_entries).on_conflict_do_nothing()
_COUNT_ENTRIES = (
    update(clients).where(_NAMED).values(mirrored_entries=bindparam("count"), revision=clients.c.revision + 1)
)


class NotAdmittedError(ShieldwallError):
    """The certificate is genuine, but does not allow this."""


class UnknownClientError(NotAdmittedError):
    """Our authority signed its certificate, so it did join. The record may come back, with a later backup."""


@dataclass(frozen=True)
class Enrolment:
    name: str
    public_key: bytes
    enrolled_at: float
    revoked_at: float | None
    last_contact: float | None
    version: str
    device: str
    certificate_expires_at: float
    default_policy: bool | None
    replaced_at: float | None
    former_caps: str
    """As they are stored."""

    @property
    def has_lifted_a_cap(self) -> bool:
        return self.former_caps != "[]"


class Contact(Protocol):
    """What is kept of a client's latest connection."""

    last_contact: float
    version: str
    device: str
    certificate_expires_at: float


class Registry:
    def __init__(self, database: Database, authority: Authority, address: str) -> None:
        self._database = database
        self._authority = authority
        self.invitations = Invitations(database, authority, address)

    def enrol(self, caller: Caller, request_pem: bytes) -> tuple[Member, bytes]:
        """The new member and its certificate. The same key may ask again, in case the reply was lost."""
        key = requested_key(request_pem)
        member, this_invitation = (
            Member(caller.name, identity.public_bytes(key)),
            invitations.c.public_key == caller.public_key,
        )
        certificate = self._authority.issue("client", member.name, key)
        with writing(self._database) as db:
            invitation = db.execute(
                select(invitations).where(this_invitation, invitations.c.name == caller.name)
            ).first()
            if caller.role != "invitation" or invitation is None or invitation.expires_at < time.time():
                raise NotAdmittedError("This invitation has expired, or has been withdrawn. Ask for another.")
            if invitation.enrolled_key is None:
                _admit(db, member, replaces=invitation.replaces)
                db.execute(update(invitations).where(this_invitation).values(enrolled_key=member.public_key))
            elif not invitation.enrolled_key == member.public_key == _key_of(db, member.name):
                raise NotAdmittedError("This invitation has been used. Ask for another.")
            _require_current(db, member)
            db.execute(_this_device(member).values(certificate_expires_at=identity.validity(certificate)[1]))
        return member, certificate

    def members(self) -> list[Member]:
        with self._database.connect() as db:
            return [
                Member(*row)
                for row in db.execute(
                    select(clients.c.name, clients.c.public_key)
                    .where(clients.c.revoked_at.is_(None))
                    .order_by(clients.c.name)
                )
            ]

    def enrolments(self) -> list[Enrolment]:
        query = select(*(clients.c[field.name] for field in fields(Enrolment))).order_by(_BY_NAME)
        with self._database.connect() as db:
            return [Enrolment(*row) for row in db.execute(query)]

    def member_count(self) -> int:
        with self._database.connect() as db:
            return db.execute(select(func.count()).where(clients.c.revoked_at.is_(None))).scalar_one()

    def count(self, *, containing: str = "") -> int:
        """With those that are revoked."""
        query = select(func.count()).where(clients.c.name.icontains(containing, autoescape=True))
        with self._database.connect() as db:
            return db.execute(query).scalar_one()

    def revoke(self, name: str, by: Token | Actor, *, keep_invitation: bool = False) -> None:
        """Its ledger stays, for the auditor and for a successor."""
        in_force = update(clients).where(clients.c.name == name, clients.c.revoked_at.is_(None))
        with writing(self._database, from_reserve=reserve.ALL) as db:
            is_withdrawn = not keep_invitation and withdraw_unused(db, name, by, "its client was revoked")
            if not is_withdrawn and _key_of(db, name) is None:
                unknown = f"There is no client '{name}'."
                raise NotFoundError(f"{unknown} See `shieldwall fleet list`.", on_a_page=unknown)
            if db.execute(in_force.values(revoked_at=time.time())).rowcount:
                mark_revoked(db, name, is_revoked=True)
                add_entry(db, by, "revoke client", name)

    def note_contact(self, member: Member, seen: Contact) -> None:
        columns = ("last_contact", "version", "device", "certificate_expires_at")
        with writing(self._database) as db:
            db.execute(_this_device(member).values({name: getattr(seen, name) for name in columns}))

    def require_current(self, member: Member) -> None:
        with self._database.connect() as db:
            _require_current(db, member)

    def greet(
        self,
        member: Member,
        *,
        unit: Unit,
        delta: float,
        cap: float | None,
        entries: int,
        default_policy: bool | None = None,
        history_unverified: bool | None = None,
    ) -> int:
        """Notes the site's budget, and returns how many of its ledger's entries are here. Its cards must come again."""
        with writing(self._database) as db:
            _require_current(db, member)
            site_changes.declare_budget(db, member.name, unit=unit, delta=delta, epsilon=cap)
            said: dict[str, Any] = {"declared_entries": entries, "default_policy": default_policy, "card": None}
            if history_unverified is not None:
                said["history_unverified"] = history_unverified
            db.execute(_this_device(member).values(**said, revision=clients.c.revision + 1))
            return _entry_count(db, member.name)

    def note_cards(self, member: Member, cards: Iterable[Card]) -> None:
        with writing(self._database) as db:
            db.execute(_this_device(member).values(card="\n".join(card.model_dump_json() for card in cards)))

    def cards(self, names: Collection[str] | None = None) -> dict[str, list[Card]]:
        """Of those clients, or of all that could train."""
        query = select(clients.c.name, clients.c.card).order_by(_BY_NAME)
        if names is None:
            query = query.where(clients.c.revoked_at.is_(None), clients.c.device != KEY_HOLDER)
        else:
            query = query.where(clients.c.name.in_(names))
        with self._database.connect() as db:
            return {name: _cards_in(stored) for name, stored in db.execute(query)}

    def mirror(self, copies: Sequence[tuple[Member, Sequence[Charge]]]) -> list[NotAdmittedError | None]:
        """Several clients' ledger entries in one transaction, and for each any reason why they were not taken.

        Entries are only ever added. A replaced device adds none, so its successor has seen them all.
        """
        refusals: list[NotAdmittedError | None] = []
        with writing(self._database, from_reserve=reserve.HALF) as db:
            for member, charges in copies:
                try:
                    _add_entries(db, member, charges)
                except NotAdmittedError as error:
                    refusals.append(error)
                else:
                    refusals.append(None)
        return refusals

    def ledger(self, name: str, *, offset: int = 0, limit: int | None = None) -> list[str]:
        query = (
            select(ledger_entries.c.entry).where(ledger_entries.c.client == name).order_by(ledger_entries.c.position)
        )
        with self._database.connect() as db:
            return list(db.scalars(query.offset(offset).limit(limit)))

    def ledger_length(self, name: str) -> int:
        with self._database.connect() as db:
            return _entry_count(db, name)

    def has_whole_ledger(self, name: str) -> bool:
        with self._database.connect() as db:
            declared = db.scalar(select(clients.c.declared_entries).where(clients.c.name == name))
            return declared is not None and _entry_count(db, name) >= declared

    def charges(self, name: str, *, after: int = 0) -> list[Charge]:
        """They end one past the most that is added up, so that no client's ledger can fill the memory."""
        entries = self.ledger(name, offset=after, limit=MAX_ENTRIES_ADDED_UP + 1 - after)
        return list(map(Charge.model_validate_json, entries))

    def statements(self, names: Iterable[str]) -> list[Statement]:
        ledgers = ((name, Totals(self.charges(name))) for name in names)
        return [with_replacement(self.statement(name, totals), totals) for name, totals in ledgers]

    def statement(self, name: str, totals: Totals) -> Statement:
        with self._database.connect() as db:
            row = db.execute(select(clients).where(clients.c.name == name)).one()
        former_caps = site_changes.FORMER_CAPS.validate_json(row.former_caps)
        standing = {
            "budget_known": row.budget_known,
            "former_caps": former_caps,
            "replaced_at": row.replaced_at,
            "history_unverified": row.history_unverified,
            "revoked_at": row.revoked_at,
        }
        budget = {"unit": row.unit, "delta": row.delta, "cap": row.lifetime_epsilon}
        charges = [charge for charge, _ in totals.counted()]
        distinct = {(own.job_id, own.max_records_per_person or 0, event) for own in charges for event in own.events}
        variety = sum(1 + members // _MEMBERS_A_CHARGE for _, members, _ in distinct)
        small = variety <= MAX_LEDGER_VARIETY and totals.entries <= MAX_ENTRIES_ADDED_UP
        if small and row.declared_entries is not None and totals.entries >= row.declared_entries:
            for cap in former_caps:
                cap.passed = spent(totals, cap.unit, cap.delta) > cap.epsilon
            return statement(name, totals, **budget).model_copy(update=standing)
        unknown: dict[str, Any] = {"computed": False, "epsilon_spent": None, "epsilon_remaining": None, "accounts": {}}
        unknown["cap_used"] = None
        unknown["incomplete"] = small
        unknown["unbounded"] = any(charge.costs(row.unit) is None for charge in charges)
        return statement(name, [], **budget).model_copy(update=unknown | standing)


def _admit(db: Connection, member: Member, *, replaces: bool) -> None:
    if _has_been_enrolled(db, member):
        raise NotAdmittedError("This key has been enrolled before. Join from a new, empty folder.")
    if replaces:
        site_changes.replace_device(db, member)
    elif other := namesake_of(db, member.name):
        raise NotAdmittedError(
            f"'{other}' has joined, and differs from this name only in letter case. Ask for another."
        )
    else:
        site_changes.add_client(db, member)


def _has_been_enrolled(db: Connection, member: Member) -> bool:
    return db.scalar(select(invitations.c.name).where(invitations.c.enrolled_key == member.public_key)) is not None


def _key_of(db: Connection, name: str) -> bytes | None:
    return db.scalar(select(clients.c.public_key).where(clients.c.name == name))


def _add_entries(db: Connection, member: Member, charges: Sequence[Charge]) -> None:
    if (count := _require_current(db, member).mirrored_entries) >= MAX_LEDGER_ENTRIES:
        raise NotAdmittedError(f"The ledger is over the limit of {MAX_LEDGER_ENTRIES:,} entries.")
    rows = [{"client": member.name, "id": charge.id, "entry": charge.to_json()} for charge in charges]
    if added := rows and db.execute(_ADD_ENTRY, rows).rowcount:
        db.execute(_COUNT_ENTRIES, {"client": member.name, "count": count + added})


def _this_device(member: Member) -> Update:
    return update(clients).where(clients.c.public_key == member.public_key)


def _require_current(db: Connection, member: Member) -> Any:
    """Returns the client's row of `_STANDING`."""
    row = db.execute(_STANDING, {"client": member.name}).first()
    if row is None or row.public_key != member.public_key:
        if _has_been_enrolled(db, member):
            raise NotAdmittedError(f"This device is no longer '{member.name}': another has replaced it.")
        raise UnknownClientError(
            f"The coordinator has no record of this device of '{member.name}', and may have been restored from a "
            "backup. Unless its operator has a later one, ask for a new invitation, and join with --ledger."
        )
    if row.revoked_at is not None:
        raise NotAdmittedError(REVOKED)
    return row


def _entry_count(db: Connection, name: str) -> int:
    return db.execute(select(clients.c.mirrored_entries).where(clients.c.name == name)).scalar_one()


def _cards_in(stored: str | None) -> list[Card]:
    """A line of JSON for each."""
    return [Card.model_validate_json(line) for line in stored.split("\n")] if stored else []
