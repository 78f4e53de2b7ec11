"""One connection to the coordinator. Frames and heartbeats move on threads of their own, apart from training."""

import queue
import threading
from collections.abc import Callable, Iterator

import grpc

from fl_client.channel import open_channel
from fl_client.folder import ClientFolder
from fl_core import identity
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

    def __init__(self, folder: ClientFolder, deliver: Callable[["Connection", Message | Exception], None]) -> None:
        membership = folder.membership
        self._channel = open_channel(
            membership.address,
            authority=membership.authority,
            certificate=membership.certificate,
            key=identity.key_to_pem(folder.key()),
        )
        self._deliver = deliver
        self._unsent: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._call = FederationStub(self._channel).Attend(self._frames())
        threading.Thread(target=self._read, name="reader", daemon=True).start()

    def send(self, message: Message) -> None:
        self._unsent.put(message)

    def close(self) -> None:
        self._call.cancel()
        self._unsent.put(None)
        self._channel.close()

    def _frames(self) -> Iterator[ClientFrame]:
        while True:
            try:
                message = self._unsent.get(timeout=HEARTBEAT_SECONDS)
            except queue.Empty:
                message = Heartbeat()
            if message is None:
                return
            yield from to_frames(message, ClientFrame)

    def _read(self) -> None:
        assembler = Assembler()
        try:
            for frame in self._call:
                if message := assembler.add(frame, limit_bytes=_MAX_DOWNLOAD_BYTES):
                    self._deliver(self, message)
            self._deliver(self, ShieldwallError("The coordinator hung up."))
        except (grpc.RpcError, ProtocolError) as error:
            self._deliver(self, error)
