"""One `Attend` call: its frames in and out, and its ending."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError

from fl_core.base.errors import ProtocolError, Reason
from fl_core.wire import settings
from fl_core.wire.federation_pb2 import ClientFrame, CoordinatorFrame
from fl_server.records.rounds import CONNECTION_BROKE

Context = grpc.aio.ServicerContext[Any, Any]
T = TypeVar("T")

LAST_WRITE_SECONDS = 10


class HungUpError(Exception):
    def __init__(self, code: grpc.StatusCode, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class BrokenError(HungUpError):
    """The link failed, and the client may come back to carry on."""

    def __init__(self, detail: str = CONNECTION_BROKE) -> None:
        super().__init__(grpc.StatusCode.UNAVAILABLE, detail)


class Connection:
    def __init__(self, context: Context, track: Callable[[asyncio.Future[Any]], None]) -> None:
        self._context, self._track = context, track
        self.address = unquote(context.peer()).partition(":")[2]
        """Of the client or of a proxy, so it is only ever shown."""
        self._writing: asyncio.Future[None] | None = None
        self._cut_off: asyncio.Future[HungUpError] = asyncio.get_running_loop().create_future()

    def cut(self, why: HungUpError) -> None:
        if not self._cut_off.done():
            self._cut_off.set_result(why)

    def require_open(self) -> None:
        """Between a cut and the end of its tasks, a connection may not touch its session: another may have it."""
        if self._cut_off.done():
            raise self._cut_off.result()

    async def first_of(self, *parts: Awaitable[T]) -> T:
        """Runs them together until one ends, or the connection is cut."""
        tasks: list[asyncio.Future[Any]] = [asyncio.ensure_future(part) for part in parts]
        try:
            ended, _ = await asyncio.wait([*tasks, self._cut_off], return_when=asyncio.FIRST_COMPLETED)
            self.require_open()
            return next(task for task in tasks if task in ended).result()
        except grpc.aio.BaseError:
            raise BrokenError from None
        finally:
            for task in tasks:
                task.cancel()
                self._track(task)

    async def read(self) -> ClientFrame:
        """Only within `first_of`, which ends it if the client stays silent."""
        silence = asyncio.get_running_loop().call_later(settings.SILENCE_SECONDS, self._cut_for_silence)
        try:
            frame = await self._context.read()
        except DecodeError:
            raise ProtocolError(Reason.BAD_MESSAGE, "a frame is not protobuf") from None
        finally:
            silence.cancel()
        self.require_open()
        if frame is grpc.aio.EOF:  # type: ignore[attr-defined]
            raise BrokenError
        return frame

    def _cut_for_silence(self) -> None:
        self.cut(BrokenError(f"nothing came for {settings.SILENCE_SECONDS} s"))

    async def write(self, frame: CoordinatorFrame) -> None:
        self._writing = asyncio.ensure_future(self._context.write(frame))
        self._track(self._writing)
        await asyncio.shield(self._writing)
        self.require_open()

    async def finish_writing(self) -> None:
        """gRPC loses a status that is sent while a write is under way, and the client would never hear why."""
        if self._writing:
            await asyncio.wait([self._writing], timeout=LAST_WRITE_SECONDS)
