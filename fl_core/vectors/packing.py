"""Packs ring elements to their width, and flags to one bit each.

Values go in blocks of 32,768. A block holds its values' whole bytes first, lowest first, as one plane of
32, 16 or 8 bits or as a plane of 16 and one of 8. A plane of flags follows for each bit that is left.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_core.base.arrays import Flags, RingElements, blocks, is_long
from fl_core.base.attachments import Attachment
from fl_core.base.errors import ProtocolError, Reason

_BLOCK = 1 << 15
_PLANES = {0: (), 1: ("<u1",), 2: ("<u2",), 3: ("<u2", "<u1"), 4: ("<u4",)}


def packed_size(count: int, width: int) -> int:
    return count * (width // 8) + -(-count // 8) * (width % 8)


def pack(values: RingElements, width: int) -> bytes:
    """Bits above `width` are dropped, which reduces each value into the ring."""
    planes: list[NDArray[Any]] = []
    for block in blocks(len(values), _BLOCK):
        part = values[block]
        planes += [_compiled_planes(part, width)] if _is_compiled(part, values, width) else _planes(part, width)
    return b"".join(plane.data for plane in planes)


def _is_compiled(part: RingElements, whole: RingElements, width: int) -> bool:
    return is_long(len(whole)) and len(part) % 8 == 0 and width < 32


def _compiled_planes(values: RingElements, width: int) -> NDArray[Any]:
    from fl_core.vectors import kernels

    packed = np.empty(packed_size(len(values), width), np.uint8)
    kernels.pack_block(values, width, packed)
    return packed


def _planes(values: NDArray[Any], width: int) -> Iterator[NDArray[Any]]:
    for kind in _PLANES[width // 8]:
        yield (plane := values.astype(kind))
        values = values >> 8 * plane.itemsize % 32
    if width % 8:
        rest = values.astype(np.uint8)
        yield from (np.packbits(rest & (1 << bit), bitorder="little") for bit in range(width % 8))


def add_unpacked(total: RingElements, packed: Attachment, width: int) -> None:
    _check_length(packed, packed_size(len(total), width))
    for block in blocks(len(total), _BLOCK):
        content, part = packed[packed_size(block.start, width) : packed_size(block.stop, width)], total[block]
        _check_length(content, packed_size(len(part), width))
        if _is_compiled(part, total, width):
            from fl_core.vectors import kernels

            kernels.add_unpacked_block(part, np.frombuffer(content, np.uint8), width)
        else:
            _add_planes(part, content, width)


def _add_planes(total: RingElements, content: bytes, width: int) -> None:
    count, shift = len(total), 0
    for kind in _PLANES[width // 8]:
        plane = np.frombuffer(content, kind, count, count * shift // 8)
        total += plane.astype(np.uint32) << shift if shift else plane
        shift += 8 * plane.itemsize
    if width % 8:
        flags = np.frombuffer(content, np.uint8, offset=count * shift // 8).reshape(width % 8, -1)
        rest = np.zeros(count, np.uint8)
        for plane in np.unpackbits(flags, axis=1, count=count, bitorder="little")[::-1]:
            rest += rest
            rest += plane
        total += rest.astype(np.uint32) << shift


def unpack(packed: Attachment, count: int, width: int) -> RingElements:
    _check_length(packed, packed_size(count, width))
    add_unpacked(values := np.zeros(count, np.uint32), packed, width)
    return values


def pack_flags(flags: Flags) -> bytes:
    return np.packbits(flags, bitorder="little").tobytes()


def unpack_flags(packed: Attachment, count: int) -> Flags:
    _check_length(packed, packed_size(count, 1))
    return np.unpackbits(np.frombuffer(packed[:], np.uint8), count=count, bitorder="little").view(np.bool_)


def places_of(flags: Flags) -> NDArray[np.integer[Any]]:
    """Where the flags are set, in order."""
    if not is_long(len(flags)):
        return np.flatnonzero(flags)
    from fl_core.vectors import kernels

    places = np.empty(np.count_nonzero(flags), np.uint32)
    bitmap = np.packbits(flags, bitorder="little")
    kernels.places_of(np.append(bitmap, np.zeros(-len(bitmap) % 8, np.uint8)).view("<u8"), places)
    return places


def _check_length(packed: Attachment, expected: int) -> None:
    if len(packed) != expected:
        raise ProtocolError(Reason.WRONG_LENGTH, f"{len(packed)} bytes came where {expected} belong")
