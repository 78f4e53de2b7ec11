"""The compiled passes over a long update: rounding, the residual, packing, and applying changes.

`codec`, `packing` and `weights` have the NumPy version of each, and check the lengths. A *dither* is a word for each
value, which stands for a uniform draw of word / 2³².
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_core.base.arrays import Floats, Integers, RingElements
from fl_core.base.compiling import kernel

Bytes = NDArray[np.uint8]
Places = NDArray[np.integer[Any]]

_CHUNK = 4096
_EACH_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
# Shifted by each of 64 places, it begins with six bits of its own.
_DE_BRUIJN = np.uint64(0x03F79D71B4CB0A89)
_PLACE_OF_BIT = np.argsort(_DE_BRUIJN << np.arange(64, dtype=np.uint64) >> np.uint64(58)).astype(np.uint8)
# Eight flags, a byte each, as one word.
_SPREAD = _EACH_BYTE.view("<u8").ravel()
_LOW_BITS = np.uint64(0x0101010101010101)
_GATHER_BITS = np.uint64(0x0102040810204080)


@kernel()
def places_of(bitmap: NDArray[np.uint64], places: Places) -> None:
    """Writes where the ones are. `places` has room for them all."""
    count = np.uint64(0)
    for index in range(len(bitmap)):
        word = bitmap[index]
        while word:
            rest = word & (word - np.uint64(1))
            places[count] = 64 * index + _PLACE_OF_BIT[(word ^ rest) * _DE_BRUIJN >> np.uint64(58)]
            count += np.uint64(1)
            word = rest


@kernel()
def scatter(target: Floats, places: Places, values: Floats) -> None:
    for index in range(len(places)):
        target[places[index]] = values[index]


@kernel()
def _rounded(value: float, dither: int, scale: float, limit: float) -> float:
    on_grid = np.floor(np.float64(value) * scale + dither * 2.0**-32)
    return min(max(on_grid, -limit), limit)


@kernel()
def quantise(values: Floats, dither: RingElements, step: float, limit: float, integers: Integers) -> None:
    for index in range(len(values)):
        integers[index] = _rounded(values[index], dither[index], 1 / step, limit)


@kernel("reassoc")
def _add_and_square(residual: Floats, update: Floats) -> float:
    """Returns the update's squared norm."""
    square = 0.0
    for index in range(len(update)):
        residual[index] += update[index]
        square += np.float64(update[index]) ** 2
    return square


@kernel("reassoc")
def _square(values: Floats) -> float:
    square = 0.0
    for index in range(len(values)):
        square += np.float64(values[index]) ** 2
    return square


@kernel()
def quantise_with_residual(
    update: Floats,
    residual: Floats,
    places: Places,
    dither: RingElements,
    step: float,
    limit: float,
    integers: Integers,
) -> tuple[float, float]:
    """Adds the update to the residual, and moves what is at `places` from there to the grid, a chunk at a time.

    Returns the squared norms of the update and of the new residual.
    """
    update_square = residual_square = 0.0
    starts = np.searchsorted(places, np.arange(0, len(update) + _CHUNK, _CHUNK))
    scratch = np.empty(_CHUNK, np.float32)
    for chunk in range(len(starts) - 1):
        span = slice(chunk * _CHUNK, (chunk + 1) * _CHUNK)
        update_square += _add_and_square(residual[span], update[span])
        sent = slice(starts[chunk], starts[chunk + 1])
        here, on_grid = places[sent], integers[sent]
        pending = scratch[: len(here)]
        for index in range(len(here)):
            pending[index] = residual[here[index]]
        quantise(pending, dither[sent], step, limit, on_grid)
        for index in range(len(here)):
            residual[here[index]] = pending[index] - on_grid[index] * step
        residual_square += _square(residual[span])
    return update_square, residual_square


@kernel()
def pack_block(values: RingElements, width: int, packed: Bytes) -> None:
    """A block whose length is a multiple of 8, in a ring of under 32 bits."""
    count, shift = len(values), 0
    if width >= 16:
        _write_plane(values, shift, packed[: 2 * count].view(np.uint16))
        shift += 16
    if width - shift >= 8:
        _write_plane(values, shift, packed[count * shift // 8 :])
        shift += 8
    rest = np.empty(count, np.uint8)
    _write_plane(values, shift, rest)
    eights = rest.view(np.uint64)
    for bit in range(width - shift):
        plane = packed[count * (shift + bit) // 8 :]
        for index in range(len(eights)):
            plane[index] = ((eights[index] >> np.uint64(bit)) & _LOW_BITS) * _GATHER_BITS >> np.uint64(56)


@kernel()
def add_unpacked_block(total: RingElements, packed: Bytes, width: int) -> None:
    """The reverse of `pack_block`."""
    count, shift = len(total), 0
    if width >= 16:
        _add_plane(total, shift, packed[: 2 * count].view(np.uint16))
        shift += 16
    if width - shift >= 8:
        _add_plane(total, shift, packed[count * shift // 8 :])
        shift += 8
    eights = np.zeros(count // 8, np.uint64)
    for bit in range(width - shift):
        plane = packed[count * (shift + bit) // 8 :]
        for index in range(len(eights)):
            eights[index] |= _SPREAD[plane[index]] << np.uint64(bit)
    _add_plane(total, shift, eights.view(np.uint8))


@kernel()
def _write_plane(values: RingElements, shift: int, plane: NDArray[np.uint8 | np.uint16]) -> None:
    for index in range(len(values)):
        plane[index] = values[index] >> np.uint32(shift)


@kernel()
def _add_plane(total: RingElements, shift: int, plane: NDArray[np.uint8 | np.uint16]) -> None:
    for index in range(len(total)):
        total[index] += np.uint32(plane[index]) << np.uint32(shift)
