"""Turns messages into protobuf frames and back. A message and its protobuf type share their names."""

import dataclasses
import functools
import typing
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from fl_core.base.attachments import Attachment, Spool
from fl_core.base.errors import ProtocolError, Reason, printable
from fl_core.wire import messages
from fl_core.wire.federation_pb2 import ClientFrame, CoordinatorFrame
from fl_core.wire.messages import Message
from fl_core.wire.settings import MAX_LIST_LENGTH

# A broken connection loses the chunk that is under way, so a poor link needs them small.
CHUNK_BYTES = 1 << 18
_SPOOL_BYTES = 1 << 20

Frame = TypeVar("Frame", ClientFrame, CoordinatorFrame)
Convert = Callable[[Any], Any]


def to_frames(message: Message, frame: type[Frame]) -> Iterator[Frame]:
    return (frame_at(message, frame, index) for index in range(frame_count(message)))


def frame_count(message: Message) -> int:
    return 1 + sum(map(_chunk_count, _attachments(message)))


def frame_at(message: Message, frame: type[Frame], index: int) -> Frame:
    if index == 0:
        return _first_frame(message, frame)
    for attachment in _attachments(message):
        if index <= _chunk_count(attachment):
            return frame(chunk=attachment[(index - 1) * CHUNK_BYTES : index * CHUNK_BYTES])
        index -= _chunk_count(attachment)
    raise IndexError("the message has fewer frames")


def _chunk_count(attachment: Attachment) -> int:
    return -(-len(attachment) // CHUNK_BYTES)


def wire_size(message: Message, frame: type[Frame]) -> int:
    """The bytes of all its frames, without copying its attachments into them."""
    size = _first_frame(message, frame).ByteSize()
    for attachment in _attachments(message):
        for start in range(0, len(attachment), CHUNK_BYTES):
            length = min(CHUNK_BYTES, len(attachment) - start)
            size += 1 + -(-length.bit_length() // 7) + length  # a tag, a varint and the chunk
    return size


def _first_frame(message: Message, frame: type[Frame]) -> Frame:
    kind: Any = type(message)
    body = {_body_names(frame.DESCRIPTOR)[kind.__name__]: typing.cast(Convert, _writer(kind))(message)}
    return frame(attachment_sizes=list(map(len, _attachments(message))), **body)


def _attachments(message: Message) -> list[Attachment]:
    kind: Any = type(message)
    return [getattr(message, name) for name in _attachment_names(kind)]


class Assembler:
    """Stages one connection's frames, and gives a message only once it is whole.

    Given a folder, it keeps large attachments on disk. A coordinator's memory then does not grow with its clients.
    """

    def __init__(self, spool_folder: Path | None = None) -> None:
        self._spool_folder = spool_folder
        self._body: Any = None
        self._missing: deque[int] = deque()
        self._chunks: list[bytes] | Spool = []
        self._attachments: list[Attachment] = []

    def add(self, frame: ClientFrame | CoordinatorFrame, *, limit_bytes: int) -> Message | None:
        kind = frame.WhichOneof("body")
        if kind == "chunk":
            self._add_chunk(frame.chunk)
        elif kind is None or self._body is not None:
            raise ProtocolError(Reason.BAD_MESSAGE, "a frame is of an unknown kind, or interrupts another")
        else:
            self._begin(getattr(frame, kind), frame.attachment_sizes, limit_bytes)
        while self._missing and self._missing[0] == 0:
            self._missing.popleft()
            self._attachments.append(b"".join(self._chunks) if isinstance(self._chunks, list) else self._chunks)
            self._chunks = []
        return None if self._missing else self._finish()

    def _begin(self, body: Any, sizes: Sequence[int], limit_bytes: int) -> None:
        if len(sizes) != len(_attachment_names(_message_type(body))):
            raise ProtocolError(Reason.BAD_MESSAGE, "a message has the wrong number of attachments")
        if sum(sizes) > limit_bytes:
            raise ProtocolError(Reason.WRONG_LENGTH, f"{sum(sizes)} bytes is over the limit of {limit_bytes}")
        self._body, self._missing = body, deque(sizes)

    def _add_chunk(self, chunk: bytes) -> None:
        if not self._missing or len(chunk) != min(self._missing[0], CHUNK_BYTES):
            raise ProtocolError(Reason.WRONG_LENGTH, "a chunk does not fit the announced size")
        if self._spool_folder and not self._chunks and self._missing[0] > _SPOOL_BYTES:
            self._chunks = Spool(self._spool_folder)
        self._missing[0] -= len(chunk)
        self._chunks.append(chunk)

    def _finish(self) -> Message:
        kind = _message_type(self._body)
        attachments = dict(zip(_attachment_names(kind), self._attachments, strict=True))
        message = _reader(kind)(self._body, **attachments)
        self._body, self._attachments = None, []
        return message


def _message_type(body: Any) -> Any:
    return getattr(messages, body.DESCRIPTOR.name)


@functools.cache
def _body_names(descriptor: Any) -> dict[str, str]:
    return {field.message_type.name: field.name for field in descriptor.fields if field.message_type}


@functools.cache
def _attachment_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.metadata.get("attachment")]


@functools.cache
def _field_types(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {name: hint for name, hint in hints.items() if name not in _attachment_names(kind)}


@functools.cache
def _writer(hint: Any) -> Convert | None:
    """From a value of that type to what protobuf takes for it. None where that is the value itself."""
    kind: Any = hint
    if dataclasses.is_dataclass(hint):
        fields = [(name, _writer(own)) for name, own in _field_types(kind).items()]
        return lambda value: {
            name: write(getattr(value, name)) if write else getattr(value, name) for name, write in fields
        }
    if typing.get_origin(hint) is tuple and (write_item := _writer(typing.get_args(hint)[0])):
        return lambda items: list(map(write_item, items))
    return (lambda reason: reason and reason.value) if hint in (Reason, Reason | None) else None


@functools.cache
def _reader(hint: Any) -> Callable[..., Any]:
    kind: Any = hint
    if dataclasses.is_dataclass(hint):
        fields = [
            (name, printable if name == "detail" else _reader(own), own == float | None)
            for name, own in _field_types(kind).items()
        ]
        return lambda body, **attachments: kind(
            **{
                name: read(getattr(body, name))
                for name, read, optional in fields
                if not optional or body.HasField(name)
            },
            **attachments,
        )
    if typing.get_origin(hint) is tuple:
        return functools.partial(_read_list, _reader(typing.get_args(hint)[0]))
    if hint == Reason | None:
        return lambda text: Reason(text) if text else None
    return float if hint == float | None else hint


def _read_list(read: Convert, items: Sequence[Any]) -> tuple[Any, ...]:
    if len(items) > MAX_LIST_LENGTH:
        raise ProtocolError(Reason.BAD_MESSAGE, f"a list in a message is over the limit of {MAX_LIST_LENGTH}")
    return tuple(map(read, items))
