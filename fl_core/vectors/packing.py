"""Packs ring elements to their width, and flags to one bit each.

Values go in blocks of 32,768. A block holds its values' whole bytes first, lowest first, as one plane of
32, 16 or 8 bits or as a plane of 16 and one of 8. A plane of flags follows for each bit that is left.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_core.base.arrays import Flags, RingElements, blocks
from fl_core.base.attachments import Attachment
from fl_core.base.errors import ProtocolError, Reason

_BLOCK = 1 << 15
_PLANES = {0: (), 1: ("<u1",), 2: ("<u2",), 3: ("<u2", "<u1"), 4: ("<u4",)}


def packed_size(count: int, width: int) -> int:
    return count * (width // 8) + -(-count // 8) * (width % 8)


def pack(values: RingElements, width: int) -> bytes:
    """Bits above `width` are dropped, which reduces each value into the ring."""
    return b"".join(plane.data for block in blocks(len(values), _BLOCK) for plane in _planes(values[block], width))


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
        count, shift = len(part), 0
        for kind in _PLANES[width // 8]:
            plane = np.frombuffer(content, kind, count, count * shift // 8)
            part += plane.astype(np.uint32) << shift if shift else plane
            shift += 8 * plane.itemsize
        if width % 8:
            flags = np.frombuffer(content, np.uint8, offset=count * shift // 8).reshape(width % 8, -1)
            rest = np.zeros(count, np.uint8)
            for plane in np.unpackbits(flags, axis=1, count=count, bitorder="little")[::-1]:
                rest += rest
                rest += plane
            part += rest.astype(np.uint32) << shift


def unpack(packed: Attachment, count: int, width: int) -> RingElements:
    _check_length(packed, packed_size(count, width))
    add_unpacked(values := np.zeros(count, np.uint32), packed, width)
    return values


def pack_flags(flags: Flags) -> bytes:
    return np.packbits(flags, bitorder="little").tobytes()


def unpack_flags(packed: Attachment, count: int) -> Flags:
    _check_length(packed, packed_size(count, 1))
    return np.unpackbits(np.frombuffer(packed[:], np.uint8), count=count, bitorder="little").view(np.bool_)


def _check_length(packed: Attachment, expected: int) -> None:
    if len(packed) != expected:
        raise ProtocolError(Reason.WRONG_LENGTH, f"{len(packed)} bytes came where {expected} belong")
