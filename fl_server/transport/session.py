"""The coordinator's end of one client's conversation. The engine sends to this, whichever connection carries it."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import grpc

from fl_core.base.errors import Reason
from fl_core.wire.conversation import Conversation
from fl_core.wire.federation_pb2 import CoordinatorFrame
from fl_core.wire.frames import CHUNK_BYTES
from fl_core.wire.messages import Goodbye, Heartbeat, Member, Message, Plan, Welcome
from fl_server.protocol.delivery import Courier
from fl_server.transport.admission import RateLimits
from fl_server.transport.connection import Connection, HungUpError
from fl_server.transport.presence import Presence
from fl_server.transport.write_slots import LONGEST_HOLD_SECONDS, WriteSlots

# A plan may be as large as the model.
MAX_UNREAD, MAX_UNREAD_PLANS = 1000, 3
_ANSWERS_TO_A_MESSAGE = 4


@dataclass
class LedgerCount:
    declared: int
    received: int = 0


class Session:
    def __init__(
        self,
        member: Member,
        courier: Courier | None,
        rate_limits: RateLimits,
        spool_folder: Path,
        end: Callable[["Session", HungUpError, Reason], None],
    ) -> None:
        self.member, self.presence = member, Presence()
        self.courier = courier
        """None for a client whose protocol has no deliveries."""
        self.conversation = Conversation(CoordinatorFrame, secrets.token_bytes(16), spool_folder)
        self.connection: Connection | None = None
        self.is_closed = False
        self.heard_at = time.monotonic()
        self.ledger_count: LedgerCount | None = None
        """While the client has yet to send the rest of its ledger."""
        self._listening_since = self.heard_at
        self.rate_limits, self._end, self._loop = rate_limits, end, asyncio.get_running_loop()
        self._more_to_say = asyncio.Event()
        self._is_slow = False
        self._handling: asyncio.Future[None] | None = None
        self._last_call: asyncio.TimerHandle | None = None

    @property
    def silent_seconds(self) -> float:
        """A client is not silent while it is we who do not read."""
        if self._handling and not self._handling.done():
            return 0
        return time.monotonic() - max(self.heard_at, self._listening_since)

    def send(self, message: Message) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(self._add, message)

    def attach(self, connection: Connection | None, farewell: HungUpError) -> None:
        """Any earlier connection is cut, with those words."""
        if self.connection:
            self.connection.cut(farewell)
        if self._last_call:
            self._last_call.cancel()
        self.connection = connection

    def close(self, why: HungUpError) -> None:
        self.is_closed = True
        self.attach(None, why)
        self.conversation.end()
        if self._handling:
            self._handling.cancel()

    def wait_for_return(self, why: HungUpError, seconds: float) -> None:
        self.attach(None, why)
        self._last_call = self._loop.call_later(seconds, self._end, self, why, Reason.DISCONNECTED)

    async def speak(self, connection: Connection, welcome: Welcome, slots: WriteSlots) -> NoReturn:
        await connection.write(self.conversation.aside(welcome))
        while True:
            self._more_to_say.clear()
            while await self._write_next(connection, slots):
                pass
            await self._more_to_say.wait()
            connection.require_open()

    async def _write_next(self, connection: Connection, slots: WriteSlots) -> bool:
        """False if there was nothing to write. A chunk is not even made until it has its slot."""
        is_chunk = self.conversation.next_is_a_chunk
        async with slots.one() if is_chunk and not self._is_slow else nullcontext():
            connection.require_open()
            if (frame := self.conversation.next_frame()) is None:
                return False
            began = self._loop.time()
            await connection.write(frame)
        if is_chunk and (len(frame.chunk) == CHUNK_BYTES or not self._is_slow):
            self._is_slow = self._loop.time() - began > LONGEST_HOLD_SECONDS
        return True

    async def listen(
        self, connection: Connection, handle: Callable[[Message], asyncio.Future[None]], limit: Callable[[], int]
    ) -> NoReturn:
        while True:
            if self._handling:
                # The back-pressure: one message at a time. It counts as received, so a break must not cancel it.
                await asyncio.shield(self._handling)
            self._listening_since = time.monotonic()
            frame = await connection.read()
            self.presence.last_contact = time.time()
            if not (frame.HasField("chunk") or self.rate_limits.messages.spend()):
                raise HungUpError(grpc.StatusCode.RESOURCE_EXHAUSTED, "the client is over its limit of messages")
            message = self.conversation.take(frame, limit_bytes=limit())
            if isinstance(message, Goodbye):
                raise HungUpError(grpc.StatusCode.CANCELLED, "it has stopped")
            self.heard_at = time.monotonic()
            if isinstance(message, Heartbeat):
                self.presence.note(message)
            elif message:
                self._handling = handle(message)

    def _add(self, message: Message) -> None:
        unread = [*self.conversation.unconfirmed, message]
        if len(unread) > MAX_UNREAD or sum(isinstance(one, Plan) for one in unread) > MAX_UNREAD_PLANS:
            why = HungUpError(grpc.StatusCode.RESOURCE_EXHAUSTED, "the client is too far behind with what it is sent")
            self._end(self, why, Reason.DISCONNECTED)
        else:
            self.conversation.add(message)
            self.rate_limits.messages.earn(_ANSWERS_TO_A_MESSAGE)
            self._more_to_say.set()
