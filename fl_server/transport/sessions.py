"""The clients' sessions: greets clients, hands their messages to the engine, and lets them go."""

import asyncio
import functools
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn

import grpc
from pydantic import BaseModel, Field, ValidationError

from fl_core.base.errors import ProtocolError, Reason
from fl_core.data.card import MAX_CARD_BYTES, MAX_CARDS, Card
from fl_core.job.sections.privacy import Delta, Unit
from fl_core.wire import versions
from fl_core.wire.conversation import read_aside
from fl_core.wire.messages import (
    KEY_HOLDER,
    OLDEST_PROTOCOL,
    PROTOCOL,
    Answer,
    Cards,
    Collect,
    Hello,
    Inquiry,
    LedgerCopy,
    Member,
    Message,
    Offer,
    RoundMessage,
    Welcome,
)
from fl_server.protocol.delivery import Courier, Shelf
from fl_server.runtime.engine import Engine
from fl_server.store.audit import AuditLog
from fl_server.store.authority import Caller
from fl_server.store.database import CannotWriteError
from fl_server.store.folder import ServerFolder
from fl_server.store.registry import MAX_LEDGER_ENTRIES, REVOKED, Registry
from fl_server.store.tokens import Token
from fl_server.transport.admission import RateLimits
from fl_server.transport.connection import LAST_WRITE_SECONDS, BrokenError, Connection, HungUpError
from fl_server.transport.copies import Copies
from fl_server.transport.ledger_copies import LedgerCopies
from fl_server.transport.session import LedgerCount, Session

log = logging.getLogger(__name__)

_POLL_SECONDS = 15
_NO_ROOM_SECONDS = 1
_SUPERSEDED = "The same client connected again. Is its folder in use twice?"


class _SiteBudget(BaseModel):
    unit: Unit
    delta: Delta
    lifetime_epsilon: float = Field(ge=0)
    ledger_entries: int = Field(le=MAX_LEDGER_ENTRIES)


class Sessions:
    def __init__(self, registry: Registry, engine: Engine, folder: ServerFolder, shelf: Shelf, audit: AuditLog) -> None:
        self._registry, self._engine, self._folder = registry, engine, folder
        self._shelf = shelf
        self.copies = Copies(audit)
        self._ledger_copies = LedgerCopies(registry, self.track)
        self._by_name: dict[str, Session] = {}
        self._polls: dict[tuple[str, str], asyncio.Future[Answer]] = {}
        # Held while a name changes hands, so that a replaced device cannot slip in between the two steps.
        self._handover = asyncio.Lock()
        self._under_way: set[asyncio.Future[Any]] = set()

    @property
    def connected(self) -> dict[str, Session]:
        """From any thread."""
        return {name: session for name, session in self._by_name.copy().items() if session.connection}

    def track(self, task: asyncio.Future[Any] | None) -> None:
        """Whoever wants its error awaits it. Once a connection has ended, nobody does."""
        if task:
            self._under_way.add(task)
            task.add_done_callback(self._under_way.discard)
            task.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def settle(self) -> None:
        """gRPC's `stop` returns while its handlers still run. They must end before the store and the loop do."""
        for session in list(self._by_name.values()):
            self._end(session, BrokenError("the coordinator is stopping"), Reason.DISCONNECTED)
        while self._under_way and (await asyncio.wait(self._under_way, timeout=LAST_WRITE_SECONDS))[0]:
            pass

    async def poll(self, offer: Offer, is_asked: Callable[[str], bool]) -> dict[str, Answer | None]:
        """Asks connected clients whether they would take a job. None for one that does not say in time."""
        sessions = {name: session for name, session in self.connected.items() if is_asked(name)}
        answers = {name: asyncio.get_running_loop().create_future() for name in sorted(sessions)}
        self._polls |= {(offer.job_id, name): answer for name, answer in answers.items()}
        try:
            for session in sessions.values():
                session.send(offer)
            if answers:
                await asyncio.wait(answers.values(), timeout=_POLL_SECONDS)
            return {name: answer.result() if answer.done() else None for name, answer in answers.items()}
        finally:
            for name in answers:
                self._polls.pop((offer.job_id, name), None)

    def announce_end(self, job_id: str) -> None:
        """A client that is away asks when it is back."""
        for session in self._by_name.values():
            if courier := session.courier:
                self.track(asyncio.ensure_future(self._send_all(session, functools.partial(courier.tell, [job_id]))))

    async def _send_all(self, session: Session, messages: Callable[[], list[Message]]) -> None:
        for message in await asyncio.to_thread(messages):
            session.send(message)

    async def revoke(self, name: str, by: Token, *, keep_invitation: bool) -> None:
        async with self._handover:
            await asyncio.to_thread(self._registry.revoke, name, by, keep_invitation=keep_invitation)
            # First, so that the engine does not take it for a dropout and go on with its upload.
            expelled = self._engine.expel(name)
            if session := self._by_name.get(name):
                self._end(session, HungUpError(grpc.StatusCode.PERMISSION_DENIED, REVOKED), Reason.REVOKED)
        await asyncio.wrap_future(expelled)

    async def enrol(self, caller: Caller, request: bytes) -> bytes:
        self.track(asyncio.current_task())
        async with self._handover:
            member, certificate = await asyncio.to_thread(self._registry.enrol, caller, request)
            if (earlier := self._by_name.get(member.name)) and earlier.member != member:
                why = HungUpError(grpc.StatusCode.PERMISSION_DENIED, "Another device has replaced this one.")
                self._end(earlier, why, Reason.DISCONNECTED)
            self._engine.enrol(member)
        return certificate

    async def greet(self, caller: Caller, connection: Connection, rate_limits: RateLimits) -> tuple[Session, Welcome]:
        member = Member(caller.name, caller.public_key)
        # Here so that nothing is read from one who has no business, and again below where it decides.
        await asyncio.to_thread(self._registry.require_current, member)
        frame = await connection.read()
        if not isinstance(hello := read_aside(frame), Hello):
            raise ProtocolError(Reason.BAD_MESSAGE, "a connection opens with Hello")
        protocol = versions.agree(
            client=(hello.oldest_protocol or hello.protocol, hello.protocol), coordinator=(OLDEST_PROTOCOL, PROTOCOL)
        )
        while True:
            outlasted = await self._outlast_rival(member, hello, connection)
            async with self._handover:
                # Another may have come in meanwhile.
                if self._rival(member, hello) in (None, outlasted):
                    session, entries = await self._let_in(
                        member, hello, frame.received, connection, rate_limits, protocol
                    )
                    break
        session.presence.note(hello)
        session.presence.certificate_expires_at = caller.expires_at
        self._note_contact(session)
        return session, Welcome(protocol, entries, session.conversation.name)

    def _rival(self, member: Member, hello: Hello) -> Session | None:
        """A session in the client's name that this daemon knows nothing of."""
        session = self._by_name.get(member.name)
        return session if session and session.conversation.name != hello.conversation else None

    async def _outlast_rival(self, member: Member, hello: Hello, connection: Connection) -> Session | None:
        """Returns any rival once it has proved dead, and raises if it lives."""
        rival = self._rival(member, hello)
        if rival and await self.copies.is_alive(rival) and rival.connection:
            where = f"It comes from {connection.address}, and the one that is kept from {rival.connection.address}."
            raise await self.copies.turn_away(member, "second_daemon", where)
        return rival

    async def _let_in(
        self, member: Member, hello: Hello, received: int, connection: Connection, limits: RateLimits, protocol: int
    ) -> tuple[Session, int]:
        """With the number of its ledger's entries that it need not send. The caller holds the handover."""
        await asyncio.to_thread(self._registry.require_current, member)
        connection.require_open()
        session = self._by_name.get(member.name)
        entries = 0
        if session and session.conversation.name == hello.conversation and session.conversation.can_resume(received):
            session.conversation.resume(received)
            self._engine.reach(session, reachable=True)
            log.info("%s is back.", member.name)
        else:
            # A key holder spends nothing, and declares no ledger.
            spends = hello.device != KEY_HOLDER
            if spends:
                await self._require_whole_ledger(member, hello.ledger_entries, connection)
            entries = await asyncio.to_thread(self._note_budget, member, hello, protocol)
            connection.require_open()
            session = self._begin(member, limits, protocol)
            if self.copies.has_seen_one(member):
                # Two copies may have as many entries, and other ones. A daemon that is told of none sends them all.
                entries = 0
            if spends and entries < hello.ledger_entries:
                session.ledger_count = LedgerCount(hello.ledger_entries)
        session.attach(connection, HungUpError(grpc.StatusCode.ABORTED, _SUPERSEDED))
        return session, entries

    async def _require_whole_ledger(self, member: Member, entries: int, connection: Connection | None) -> None:
        known = await asyncio.to_thread(self._registry.ledger_length, member.name)
        if entries < known:
            where = f" It comes from {connection.address}." if connection else ""
            raise await self.copies.turn_away(member, "old_ledger", f"It has {entries:,} of {known:,} entries.{where}")

    async def listen(self, session: Session, connection: Connection) -> NoReturn:
        await session.listen(
            connection, functools.partial(self._handle, session), lambda: self._engine.upload_limit_bytes
        )

    def part(self, name: str, connection: Connection, why: HungUpError, reason: Reason) -> None:
        connection.cut(why)
        if (session := self._by_name.get(name)) is None or session.connection is not connection:
            return
        if isinstance(why, BrokenError):
            session.wait_for_return(why, self._folder.settings.resume_seconds)
            self._engine.reach(session, reachable=False)
            self._note_contact(session)
            log.info("%s is cut off: %s", name, why)
        else:
            self._end(session, why, reason)

    def _begin(self, member: Member, rate_limits: RateLimits, protocol: int) -> Session:
        if earlier := self._by_name.get(member.name):
            why = _SUPERSEDED if earlier.connection else "it has started again"
            self._end(earlier, HungUpError(grpc.StatusCode.ABORTED, why), Reason.DISCONNECTED)
        courier = Courier(member.name, self._shelf) if protocol >= 2 else None
        self._by_name[member.name] = session = Session(member, courier, rate_limits, self._folder.path, self._end)
        self._engine.connect(session)
        log.info("%s is connected.", member.name)
        return session

    def _end(self, session: Session, why: HungUpError, reason: Reason) -> None:
        if self._by_name.get(session.member.name) is session:
            del self._by_name[session.member.name]
            session.close(why)
            self._engine.disconnect(session, reason, str(why))
            self._note_contact(session)
            log.info("%s is gone: %s", session.member.name, why)

    def _handle(self, session: Session, message: Message) -> asyncio.Future[None]:
        handling: asyncio.Future[None]
        if isinstance(message, RoundMessage):
            # Most messages are of this kind, and need no task of their own.
            handling = asyncio.wrap_future(self._engine.receive(session, message))
        else:
            handling = asyncio.ensure_future(self._pass_on(session, message))
        self.track(handling)
        return handling

    async def _pass_on(self, session: Session, message: Message) -> None:
        if isinstance(message, LedgerCopy):
            # Stored before anything that it paid for is read.
            await self._take_ledger(session, message.entries)
        if isinstance(message, Cards):
            cards = await asyncio.to_thread(_cards, message.cards)
            await _once_there_is_room(asyncio.to_thread, self._registry.note_cards, session.member, cards)
        elif isinstance(message, Inquiry | Collect) and session.courier:
            await _once_there_is_room(self._send_all, session, functools.partial(session.courier.receive, message))
        elif isinstance(message, Answer) and (poll := self._polls.pop((message.job_id, session.member.name), None)):
            poll.set_result(message)
        else:
            await asyncio.wrap_future(self._engine.receive(session, message))

    async def _take_ledger(self, session: Session, entries: Sequence[str]) -> None:
        await asyncio.sleep(session.rate_limits.ledger_entries.borrow(len(entries)))
        await _once_there_is_room(self._ledger_copies.store, session.member, entries)
        if count := session.ledger_count:
            count.received += len(entries)
            if count.received >= count.declared:
                # Our copy now has all that the client has. Anything more was paid for by another copy of its folder.
                session.ledger_count = None
                await self._require_whole_ledger(session.member, count.received, session.connection)

    def _note_budget(self, member: Member, hello: Hello, protocol: int) -> int:
        try:
            budget = _SiteBudget.model_validate(hello, from_attributes=True)
        except ValidationError:
            raise ProtocolError(Reason.BAD_MESSAGE, "the budget or the ledger in Hello is out of range") from None
        cap = None if math.isinf(budget.lifetime_epsilon) else budget.lifetime_epsilon
        return self._registry.greet(
            member,
            unit=budget.unit,
            delta=budget.delta,
            cap=cap,
            entries=budget.ledger_entries,
            default_policy=hello.default_policy if protocol >= 2 else None,
            history_unverified=hello.history != "verified" if hello.history else None,
        )

    def _note_contact(self, session: Session) -> None:
        """Not awaited: nothing depends on it."""
        self.track(
            asyncio.ensure_future(asyncio.to_thread(self._registry.note_contact, session.member, session.presence))
        )


async def _once_there_is_room(store: Callable[..., Awaitable[None]], *arguments: object) -> None:
    """Hanging up would put the client out of a round that it has paid for."""
    while True:
        try:
            return await store(*arguments)
        except CannotWriteError:
            await asyncio.sleep(_NO_ROOM_SECONDS)


def _cards(sent: Sequence[str]) -> list[Card]:
    if not 0 < len(sent) <= MAX_CARDS or any(len(card) > MAX_CARD_BYTES for card in sent):
        raise ProtocolError(Reason.BAD_MESSAGE, f"a site has 1 to {MAX_CARDS} cards, of up to {MAX_CARD_BYTES:,} bytes")
    try:
        cards = [Card.model_validate_json(card) for card in sent]
    except ValidationError:
        raise ProtocolError(Reason.BAD_MESSAGE, "a card is malformed") from None
    if len({card.name for card in cards}) < len(cards):
        raise ProtocolError(Reason.BAD_MESSAGE, "two cards have one name")
    return cards
