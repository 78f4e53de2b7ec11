"""One end of a conversation: the frames of both directions, counted, so that it can outlive a connection. No I/O.

Each message arrives once and in order, however often the connection breaks, or else the
conversation ends. So the state machines never hear of a break that was mended in time.
"""

from collections import deque
from pathlib import Path
from typing import Generic

from fl_core.base.errors import ProtocolError, Reason
from fl_core.wire.federation_pb2 import ClientFrame, CoordinatorFrame
from fl_core.wire.frames import Assembler, Frame, frame_at, frame_count
from fl_core.wire.messages import Message

_UNCOUNTED = ("hello", "welcome", "heartbeat", "goodbye")


class Conversation(Generic[Frame]):
    def __init__(self, own_frames: type[Frame], name: bytes = b"", spool_folder: Path | None = None) -> None:
        self.name = name
        self._kind: type[Frame] = own_frames
        self._assembler = Assembler(spool_folder)
        self._kept: deque[tuple[Message, range]] = deque()
        """Each message that the other end may lack, with the numbers of its frames."""
        self._received = self._confirmed = self._sent = self._queued = 0

    @property
    def unconfirmed(self) -> list[Message]:
        return [message for message, _ in self._kept]

    def add(self, message: Message) -> None:
        numbers = range(self._queued, self._queued + frame_count(message))
        self._kept.append((message, numbers))
        self._queued = numbers.stop

    @property
    def next_is_a_chunk(self) -> bool:
        return any(self._sent in numbers[1:] for _, numbers in self._kept)

    def next_frame(self) -> Frame | None:
        for message, numbers in self._kept:
            if self._sent in numbers:
                self._sent += 1
                return self._stamped(frame_at(message, self._kind, self._sent - 1 - numbers.start))
        return None

    def aside(self, message: Message) -> Frame:
        """For a message that belongs to one connection. It may go between any two frames."""
        return self._stamped(frame_at(message, self._kind, 0))

    def can_resume(self, received: int) -> bool:
        return self._confirmed <= received <= self._queued

    def resume(self, received: int) -> None:
        """Goes back to the first frame that the other end lacks."""
        self._confirm(received)
        self._sent = received

    def take(self, frame: ClientFrame | CoordinatorFrame, *, limit_bytes: int) -> Message | None:
        self._confirm(frame.received)
        if frame.WhichOneof("body") in _UNCOUNTED:
            return read_aside(frame)
        message = self._assembler.add(frame, limit_bytes=limit_bytes)
        self._received += 1
        return message

    def end(self) -> None:
        """Frees the disk that half a message holds, without waiting for the collector."""
        self._assembler = Assembler()

    def _confirm(self, received: int) -> None:
        if not self.can_resume(received):
            raise ProtocolError(Reason.BAD_MESSAGE, "the count of frames received cannot be true")
        self._confirmed, self._sent = received, max(self._sent, received)
        while self._kept and self._kept[0][1].stop <= received:
            self._kept.popleft()

    def _stamped(self, frame: Frame) -> Frame:
        frame.received = self._received
        return frame


def read_aside(frame: ClientFrame | CoordinatorFrame) -> Message | None:
    return Assembler().add(frame, limit_bytes=0)
