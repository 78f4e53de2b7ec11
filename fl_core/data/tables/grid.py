"""A table's header and its cells as text, whichever format they came from."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fl_core.base.arrays import Integers
from fl_core.data.listing import Cause, DamagedFileError
from fl_core.data.notation import Notation

MAX_BYTES = 8 << 30
_ANY_FILE_MAY_UNPACK_TO = 256 << 20
_MOST_COMPRESSION = 200
# A chunk is worked on whole, so these bound the memory that the work takes beside its result.
_CHUNK_ROWS = 1 << 14
_CHUNK_CELLS = 1 << 21


class Flaw(enum.IntEnum):
    """Of a whole row."""

    NONE = 0
    SHORT = 1
    """Some programs leave out the empty cells at the end of a row, so it is read all the same."""
    LONG = 2
    MISQUOTED = 3
    SHIFTED = 4


FLAW_CAUSES = {
    Flaw.LONG: Cause("has more cells than the header", "Put quotes round a cell that holds the separator."),
    Flaw.SHIFTED: Cause("lacks a cell, and spaces do not show which", "Write ? or NA in its place."),
    Flaw.MISQUOTED: Cause(
        "has quotes that are not closed, or that take in other rows",
        'Close the quotes on that line. Inside quotes, write a quote as "".',
    ),
}


@dataclass(frozen=True)
class Chunk:
    """Some consecutive rows. Empty rows are left out."""

    lines: Integers
    """Each row's number, as an editor or a spreadsheet shows it."""
    columns: list[pa.Array]
    """One for each title: strings with no spaces round them, and no nulls."""
    flaws: NDArray[np.int8]


@dataclass
class Grid:
    path: Path
    titles: tuple[str, ...]
    notation: Notation
    chunks: Iterator[Chunk]
    """They are read as they are asked for, once."""

    def first_chunk(self) -> Chunk | None:
        """It stays among `chunks`."""
        first = next(self.chunks, None)
        if first:
            self.chunks = chain([first], self.chunks)
        return first


def chunk_rows(width: int) -> int:
    return max(1, min(_CHUNK_ROWS, _CHUNK_CELLS // width))


def require_within_limit(path: Path, unpacked_bytes: int) -> None:
    """A small file that unpacks to a huge one is refused early."""
    limit = min(MAX_BYTES, max(_ANY_FILE_MAY_UNPACK_TO, _MOST_COMPRESSION * path.stat().st_size))
    if unpacked_bytes > limit:
        raise DamagedFileError(f"{path} holds more than the limit of {limit >> 20:,} MiB. Unpack it, or split it.")
