"""A client's conversation with the coordinator, and the connections that carry it, one after another.

Frames and heartbeats move on threads of their own, apart from training.
"""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import grpc

from fl_client.store.folder import ClientFolder
from fl_client.transport.channel import channel_of
from fl_core.base.errors import ProtocolError, Reason, ShieldwallError
from fl_core.wire import settings, versions
from fl_core.wire.conversation import Conversation, read_aside
from fl_core.wire.federation_pb2 import ClientFrame, CoordinatorFrame
from fl_core.wire.federation_pb2_grpc import FederationStub
from fl_core.wire.messages import Goodbye, Heartbeat, Hello, Message, Welcome

# The largest model that a job may name, and its two bitmaps.
_MAX_DOWNLOAD_BYTES = 4_250_000_000
_GOODBYE_SECONDS = 2


class Session:
    """What is sent while no connection stands waits for the next. If the conversation has ended by then, it is lost."""

    def __init__(self, name: bytes = b"") -> None:
        self.conversation = Conversation(ClientFrame, name)
        self.changed = threading.Condition()

    def send(self, message: Message) -> None:
        with self.changed:
            self.conversation.add(message)
            self.changed.notify_all()


class Connection:
    """`deliver` gets Welcome, each message after it, and at last the error that ended the connection."""

    def __init__(
        self,
        folder: ClientFolder,
        session: Session,
        hello: Hello,
        deliver: Callable[["Connection", Message | Exception], None],
        heartbeat: Callable[[], Heartbeat] = Heartbeat,
    ) -> None:
        self.session = session
        """From Welcome on, a new one if the coordinator would not carry on with the one that was given."""
        self._hello = replace(hello, conversation=session.conversation.name)
        self._deliver, self._heartbeat = deliver, heartbeat
        self._answered = threading.Event()
        self._leaving = self._closed = False
        self._channel = channel_of(folder)
        self._call = FederationStub(self._channel).Attend(self._frames())
        self._reader = threading.Thread(target=self._read, name="reader", daemon=True)
        self._reader.start()

    def say_goodbye(self) -> None:
        with self.session.changed:
            self._leaving = True
            self.session.changed.notify_all()
        self._reader.join(_GOODBYE_SECONDS if self._answered.is_set() else 0)

    def close(self) -> None:
        """Once this returns, the connection takes no further frame from its session."""
        with self.session.changed:
            self._closed = True
            self.session.changed.notify_all()
        self._answered.set()
        self._call.cancel()
        self._channel.close()

    def _frames(self) -> Iterator[ClientFrame]:
        yield self.session.conversation.aside(self._hello)
        self._answered.wait()
        session, due = self.session, 0.0
        while not (self._closed or self._leaving):
            if time.monotonic() >= due:
                yield session.conversation.aside(self._heartbeat())
                due = time.monotonic() + settings.HEARTBEAT_SECONDS
            with session.changed:
                if self._closed or self._leaving:
                    break
                if (frame := session.conversation.next_frame()) is None:
                    session.changed.wait(due - time.monotonic())
                    continue
            yield frame
        if self._leaving:
            yield session.conversation.aside(Goodbye())

    def _read(self) -> None:
        try:
            for index, frame in enumerate(self._call):
                if message := self._take(frame) if index else self._take_welcome(frame):
                    self._deliver(self, message)
            raise ShieldwallError("The coordinator hung up.")
        except (grpc.RpcError, ShieldwallError) as error:
            self._deliver(self, error)

    def _take_welcome(self, frame: CoordinatorFrame) -> Welcome:
        hello, welcome = self._hello, read_aside(frame)
        if not (isinstance(welcome, Welcome) and welcome.conversation):
            raise ProtocolError(Reason.BAD_MESSAGE, "the coordinator did not open with Welcome")
        versions.agree(client=(hello.oldest_protocol, hello.protocol), coordinator=(welcome.protocol,) * 2)
        if welcome.conversation != hello.conversation:
            self.session = Session(welcome.conversation)
        with self.session.changed:
            self.session.conversation.resume(frame.received)
        self._answered.set()
        return welcome

    def _take(self, frame: CoordinatorFrame) -> Message | None:
        with self.session.changed:
            message = self.session.conversation.take(frame, limit_bytes=_MAX_DOWNLOAD_BYTES)
        if isinstance(message, Welcome):
            raise ProtocolError(Reason.BAD_MESSAGE, "the coordinator sent Welcome twice")
        return message
