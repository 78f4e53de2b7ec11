"""One connection to the coordinator. Frames and heartbeats move on threads of their own, apart from training."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import grpc

from fl_client.channel import channel_of
from fl_client.folder import ClientFolder
from fl_core.errors import ProtocolError, ShieldwallError
from fl_core.messages import Heartbeat, Message
from fl_core.wire.federation_pb2 import ClientFrame
from fl_core.wire.federation_pb2_grpc import FederationStub
from fl_core.wire.frames import Assembler, to_frames
from fl_core.wire.settings import HEARTBEAT_SECONDS

# The largest model that a job may name, and its two bitmaps.
_MAX_DOWNLOAD_BYTES = 4_250_000_000


class Connection:
    """`deliver` gets each message, and at last the error that ended the connection."""

    def __init__(
        self,
        folder: ClientFolder,
        deliver: Callable[["Connection", Message | Exception], None],
        heartbeat: Callable[[], Heartbeat] = Heartbeat,
    ) -> None:
        self._channel = channel_of(folder)
        self._deliver, self._heartbeat = deliver, heartbeat
        self._unsent: queue.Queue[Message | None] = queue.Queue()
        self._call = FederationStub(self._channel).Attend(self._frames())
        threading.Thread(target=self._read, name="reader", daemon=True).start()

    def send(self, message: Message) -> None:
        self._unsent.put(message)

    def close(self) -> None:
        self._call.cancel()
        self._unsent.put(None)
        self._channel.close()

    def _frames(self) -> Iterator[ClientFrame]:
        """A heartbeat follows the first message, and then goes by the clock, however busy the connection is."""
        message, due = self._unsent.get(), 0.0
        while message is not None:
            yield from to_frames(message, ClientFrame)
            if (wait := due - time.monotonic()) > 0:
                with suppress(queue.Empty):
                    message = self._unsent.get(timeout=wait)
                    continue
            message, due = self._heartbeat(), time.monotonic() + HEARTBEAT_SECONDS

    def _read(self) -> None:
        assembler = Assembler()
        try:
            for frame in self._call:
                if message := assembler.add(frame, limit_bytes=_MAX_DOWNLOAD_BYTES):
                    self._deliver(self, message)
            self._deliver(self, ShieldwallError("The coordinator hung up."))
        except (grpc.RpcError, ProtocolError) as error:
            self._deliver(self, error)
