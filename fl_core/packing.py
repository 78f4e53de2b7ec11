"""Packs ring elements to exactly their width, and flags to one bit each. Lowest bit first."""

import numpy as np

from fl_core.arrays import Flags, RingElements
from fl_core.errors import ProtocolError, Reason

# 32 values of any width fill a whole number of words, so each of the 32 is one vector operation.
_LANES = 32


def packed_size(count: int, width: int) -> int:
    return -(-count * width // 8)


def pack(values: RingElements, width: int) -> bytes:
    """Bits above `width` are dropped, which reduces each value into the ring."""
    lanes = np.zeros((-(-len(values) // _LANES), _LANES), np.uint32)
    np.bitwise_and(values, np.uint32((1 << width) - 1), out=lanes.reshape(-1)[: len(values)])
    words = np.zeros((len(lanes), width), "<u4")
    for lane in range(_LANES):
        word, shift = divmod(lane * width, 32)
        words[:, word] |= lanes[:, lane] << np.uint32(shift)
        if shift + width > 32:
            words[:, word + 1] |= lanes[:, lane] >> np.uint32(32 - shift)
    return words.reshape(-1).view(np.uint8)[: packed_size(len(values), width)].tobytes()


def unpack(packed: bytes, count: int, width: int) -> RingElements:
    _check_length(packed, packed_size(count, width))
    words = np.zeros((-(-count // _LANES), width), "<u4")
    words.reshape(-1).view(np.uint8)[: len(packed)] = np.frombuffer(packed, np.uint8)
    lanes = np.empty((len(words), _LANES), np.uint32)
    for lane in range(_LANES):
        word, shift = divmod(lane * width, 32)
        lanes[:, lane] = words[:, word] >> np.uint32(shift)
        if shift + width > 32:
            lanes[:, lane] |= words[:, word + 1] << np.uint32(32 - shift)
    lanes &= np.uint32((1 << width) - 1)
    return lanes.reshape(-1)[:count]


def pack_flags(flags: Flags) -> bytes:
    return np.packbits(flags, bitorder="little").tobytes()


def unpack_flags(packed: bytes, count: int) -> Flags:
    _check_length(packed, packed_size(count, 1))
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=count, bitorder="little").view(np.bool_)


def _check_length(packed: bytes, expected: int) -> None:
    if len(packed) != expected:
        raise ProtocolError(Reason.WRONG_LENGTH, f"{len(packed)} bytes came where {expected} belong")
