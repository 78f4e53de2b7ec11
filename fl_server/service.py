"""The gRPC service: checks who is calling, and moves whole messages between a connection and the engine."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError
from pydantic import BaseModel, Field, ValidationError

from fl_core.errors import InputError, ProtocolError, Reason
from fl_core.messages import PROTOCOL, Answer, Heartbeat, Hello, LedgerCopy, Member, Message, Offer, Welcome
from fl_core.privacy.charges import Charge
from fl_core.privacy.events import Delta, Unit
from fl_core.wire.federation_pb2 import CheckReply, CoordinatorFrame, EnrolReply, EnrolRequest
from fl_core.wire.frames import Assembler, to_frames
from fl_core.wire.settings import LEDGER_ENTRIES_PER_MESSAGE, SILENCE_SECONDS
from fl_server.authority import Caller
from fl_server.engine import Engine
from fl_server.presence import Presence
from fl_server.store.registry import REVOKED, NotAdmittedError, Registry

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]

_MAX_UNSENT = 256
_POLL_SECONDS = 15
_LAST_WRITE_SECONDS = 10


class _SiteBudget(BaseModel):
    unit: Unit
    delta: Delta
    cap: float = Field(ge=0)


class _HungUpError(Exception):
    def __init__(self, code: grpc.StatusCode, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class Connection:
    def __init__(self, member: Member, context: Context) -> None:
        self.member = member
        self.presence = Presence()
        self._context, self._loop = context, asyncio.get_running_loop()
        self._assembler = Assembler()
        self._unsent: asyncio.Queue[Message] = asyncio.Queue()
        self._writing: asyncio.Future[None] | None = None
        self.cut_off: asyncio.Future[Exception] = self._loop.create_future()

    def send(self, message: Message) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(self._enqueue, message)

    def cut(self, code: grpc.StatusCode, detail: str) -> None:
        if not self.cut_off.done():
            self.cut_off.set_result(_HungUpError(code, detail))

    async def read(self, limit: Callable[[], int]) -> Message:
        while True:
            try:
                frame = await asyncio.wait_for(self._context.read(), SILENCE_SECONDS)
            except asyncio.TimeoutError:
                raise _HungUpError(grpc.StatusCode.DEADLINE_EXCEEDED, f"nothing came for {SILENCE_SECONDS} s") from None
            # `wait_for` can swallow a cancellation that comes together with a frame.
            if self.cut_off.done():
                raise self.cut_off.result()
            if frame is grpc.aio.EOF:  # type: ignore[attr-defined]
                raise _HungUpError(grpc.StatusCode.CANCELLED, "the client hung up")
            self.presence.last_contact = time.time()
            if message := self._assembler.add(frame, limit_bytes=limit()):
                self.presence.note(message)
                return message

    async def write_forever(self) -> NoReturn:
        while True:
            for frame in to_frames(await self._unsent.get(), CoordinatorFrame):
                self._writing = asyncio.ensure_future(self._context.write(frame))
                self._writing.add_done_callback(_forget)
                await asyncio.shield(self._writing)

    async def hang_up(self, code: grpc.StatusCode, detail: str) -> None:
        """gRPC loses a status that is sent while a write is under way, and the client would never hear why."""
        if self._writing:
            await asyncio.wait([self._writing], timeout=_LAST_WRITE_SECONDS)
        await self._context.abort(code, detail)

    def _enqueue(self, message: Message) -> None:
        if self._unsent.qsize() >= _MAX_UNSENT:
            self.cut(grpc.StatusCode.RESOURCE_EXHAUSTED, "the client is not reading what it is sent")
        else:
            self._unsent.put_nowait(message)


class FederationService:
    def __init__(self, registry: Registry, engine: Engine) -> None:
        self.connections: dict[str, Connection] = {}
        self._registry, self._engine = registry, engine
        self._polls: dict[tuple[str, str], asyncio.Future[Answer]] = {}
        # Held while a name changes hands, so that a replaced device cannot slip in between the two steps.
        self._admission = asyncio.Lock()
        self._under_way: set[asyncio.Future[Any]] = set()

    async def settle(self) -> None:
        """gRPC's `stop` returns while its handlers still run. They must end before the store and the loop do."""
        while self._under_way and (await asyncio.wait(self._under_way, timeout=_LAST_WRITE_SECONDS))[0]:
            pass

    def _track(self, task: asyncio.Future[Any] | None) -> None:
        if task:
            self._under_way.add(task)
            task.add_done_callback(self._under_way.discard)

    async def poll(self, offer: Offer) -> dict[str, Answer | None]:
        """Asks every connected client whether it would take a job. None for one that does not say in time."""
        answers = {name: asyncio.get_running_loop().create_future() for name in sorted(self.connections)}
        self._polls |= {(offer.job_id, name): answer for name, answer in answers.items()}
        try:
            for connection in self.connections.values():
                connection.send(offer)
            if answers:
                await asyncio.wait(answers.values(), timeout=_POLL_SECONDS)
            return {name: answer.result() if answer.done() else None for name, answer in answers.items()}
        finally:
            for name in answers:
                self._polls.pop((offer.job_id, name), None)

    async def revoke(self, name: str) -> None:
        async with self._admission:
            await asyncio.to_thread(self._registry.revoke, name)
            if connection := self.connections.pop(name, None):
                connection.cut(grpc.StatusCode.PERMISSION_DENIED, REVOKED)
                self._note_contact(connection)
            expelled = self._engine.expel(name)
        await asyncio.wrap_future(expelled)

    async def Enrol(self, request: EnrolRequest, context: Context) -> AsyncIterator[EnrolReply]:
        self._track(asyncio.current_task())
        try:
            # Shielded: a caller that hangs up halfway must not leave its predecessor connected.
            member, certificate = await asyncio.shield(self._enrol(_caller(context), request.certificate_request))
        except NotAdmittedError as error:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        except InputError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        entries = await asyncio.to_thread(self._registry.ledger, member.name)
        yield EnrolReply(certificate=certificate)
        for start in range(0, len(entries), LEDGER_ENTRIES_PER_MESSAGE):
            yield EnrolReply(ledger_entries=entries[start : start + LEDGER_ENTRIES_PER_MESSAGE])

    async def Check(self, _: object, context: Context) -> CheckReply:
        self._track(asyncio.current_task())
        try:
            await asyncio.to_thread(self._registry.require_current, await _member(context))
        except NotAdmittedError as error:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        return CheckReply(protocol=PROTOCOL, time=time.time())

    async def Attend(self, _: object, context: Context) -> None:
        self._track(asyncio.current_task())
        caller = await _member(context)
        connection = Connection(caller, context)
        halves = (self._converse(connection), connection.write_forever())
        tasks = [asyncio.ensure_future(_ending_of(half)) for half in halves]
        reason, code, detail = Reason.DISCONNECTED, grpc.StatusCode.UNAVAILABLE, "the connection broke"
        try:
            ended, _ = await asyncio.wait([*tasks, connection.cut_off], return_when=asyncio.FIRST_COMPLETED)
            raise connection.cut_off.result() if connection.cut_off.done() else ended.pop().result()
        except _HungUpError as error:
            code, detail = error.code, str(error)
        except NotAdmittedError as error:
            code, detail = grpc.StatusCode.PERMISSION_DENIED, str(error)
        except ProtocolError as error:
            reason, code, detail = error.reason, grpc.StatusCode.INVALID_ARGUMENT, str(error)
        except DecodeError:
            reason, code, detail = (Reason.BAD_MESSAGE, grpc.StatusCode.INVALID_ARGUMENT, "a frame is not protobuf")
        except grpc.aio.BaseError:
            pass
        finally:
            for task in tasks:
                task.cancel()
                self._track(task)
            connection.cut(code, detail)
            if self.connections.get(caller.name) is connection:
                del self.connections[caller.name]
                self._note_contact(connection)
            self._engine.disconnect(connection, reason, detail)
            log.info("%s is gone: %s", caller.name, detail)
        await connection.hang_up(code, detail)

    async def _enrol(self, caller: Caller, request: bytes) -> tuple[Member, bytes]:
        self._track(asyncio.current_task())
        async with self._admission:
            member, certificate = await asyncio.to_thread(self._registry.enrol, caller, request)
            if (earlier := self.connections.get(member.name)) and earlier.member != member:
                earlier.cut(grpc.StatusCode.PERMISSION_DENIED, "Another device has replaced this one.")
            self._engine.enrol(member)
        log.info("%s has joined.", member.name)
        return member, certificate

    async def _converse(self, connection: Connection) -> NoReturn:
        await self._greet(connection, await connection.read(lambda: 0))
        while True:
            message = await connection.read(lambda: self._engine.upload_limit_bytes)
            if isinstance(message, LedgerCopy):
                # Stored before anything that it paid for is read.
                await asyncio.to_thread(self._registry.mirror, connection.member, _charges(message.entries))
            elif isinstance(message, Answer) and (
                poll := self._polls.pop((message.job_id, connection.member.name), None)
            ):
                poll.set_result(message)
                continue
            if not isinstance(message, Heartbeat):
                # Waiting here is the back-pressure: a client has one message with the engine at a time.
                await asyncio.wrap_future(self._engine.receive(connection, message))

    async def _greet(self, connection: Connection, hello: Message) -> None:
        if not isinstance(hello, Hello):
            raise ProtocolError(Reason.BAD_MESSAGE, "a connection opens with Hello")
        if hello.protocol != PROTOCOL:
            detail = f"The client speaks protocol {hello.protocol}, and the coordinator {PROTOCOL}. Upgrade the older."
            raise _HungUpError(grpc.StatusCode.FAILED_PRECONDITION, detail)
        try:
            budget = _SiteBudget.model_validate(
                {"unit": hello.unit, "delta": hello.delta, "cap": hello.lifetime_epsilon}
            )
        except ValidationError:
            raise ProtocolError(Reason.BAD_MESSAGE, "the budget in Hello is out of range") from None
        member, cap = connection.member, None if math.isinf(budget.cap) else budget.cap
        async with self._admission:
            entries = await asyncio.to_thread(
                self._registry.greet, member, unit=budget.unit, delta=budget.delta, cap=cap
            )
            if earlier := self.connections.get(member.name):
                earlier.cut(grpc.StatusCode.ABORTED, "The same client connected again. Is its folder in use twice?")
            self.connections[member.name] = connection
            connection.send(Welcome(PROTOCOL, entries))
            self._engine.connect(connection)
        self._note_contact(connection)
        log.info("%s is connected.", member.name)

    def _note_contact(self, connection: Connection) -> None:
        """Not awaited: nothing depends on it."""
        seen = connection.presence
        noting = asyncio.to_thread(
            self._registry.note_contact, connection.member, seen.last_contact, version=seen.version, device=seen.device
        )
        task = asyncio.ensure_future(noting)
        task.add_done_callback(_forget)
        self._track(task)


async def _ending_of(half: Awaitable[NoReturn]) -> Exception:
    """Returned and not raised: both halves of a connection end, and only the first to do so matters."""
    try:
        await half
    except Exception as error:
        return error


def _forget(task: asyncio.Future[Any]) -> None:
    """Once a connection has ended, how its last write failed is of no interest."""
    if not task.cancelled():
        task.exception()


def _caller(context: Context) -> Caller:
    """Identity comes from the certificate, never from an address or a message."""
    return Caller.from_pem(next(iter(context.auth_context()["x509_pem_cert"])))


async def _member(context: Context) -> Member:
    if (caller := _caller(context)).role != "client":
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, "This certificate is not a client's. Join first.")
    return Member(caller.name, caller.public_key)


def _charges(entries: Iterable[str]) -> list[Charge]:
    try:
        return [Charge.model_validate_json(entry) for entry in entries]
    except ValidationError:
        raise ProtocolError(Reason.BAD_MESSAGE, "a ledger entry is malformed") from None
