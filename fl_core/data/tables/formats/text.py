"""Text with a separator between its cells, plain or gzipped. It is read as a stream."""

import csv
import gzip
import io
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import webencodings

from fl_core.data.description import Description
from fl_core.data.listing import DamagedFileError
from fl_core.data.notation import Notation
from fl_core.data.tables.grid import Grid, require_within_limit
from fl_core.data.tables.header import ROWS_LOOKED_AT, Row
from fl_core.data.tables.rows import MISQUOTED, grid_of

# Of two that suit a file equally well, the earlier is the less likely to be inside a cell.
_SEPARATORS = "|\t;,"
_LONGEST_LINE = 1 << 24
_READ_BYTES = 1 << 20


def read(path: Path, description: Description) -> Grid:
    return _grid(path, _lines(path, open), description)


def read_gzipped(path: Path, description: Description) -> Grid:
    return _grid(path, _lines(path, gzip.open), description)


def _grid(path: Path, lines: Iterator[str], description: Description) -> Grid:
    first = list(islice(lines, 2 * ROWS_LOOKED_AT + (description.header_row or 0)))
    if any("\x00" in line for line in first[:1]):
        raise _not_text(path)
    separator = _separator(first[(description.header_row or 1) - 1 :])
    notation = Notation.of(description.decimal, separator)
    return grid_of(path, _rows(chain(first, lines), separator), notation, description)


def _lines(path: Path, opener: Callable[..., Any]) -> Iterator[str]:
    """With their ends."""
    unfinished = ""
    try:
        with opener(path, "rb") as file:
            pieces, _ = webencodings.iter_decode(iter(lambda: file.read(_READ_BYTES), b""), "utf-8", errors="strict")
            for piece in pieces:
                require_within_limit(path, file.tell())
                *lines, unfinished = io.StringIO(unfinished + piece, newline="").readlines()
                if len(unfinished) > _LONGEST_LINE:
                    raise DamagedFileError(f"{path} has a line over the limit of {_LONGEST_LINE:,} characters.")
                yield from lines
    except UnicodeError:
        raise _not_text(path) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise DamagedFileError(f"{path} is cut short or damaged. Get it again.") from None
    yield unfinished


def _not_text(path: Path) -> DamagedFileError:
    return DamagedFileError(
        f"{path} is not UTF-8 text, Parquet, Excel or an .npz. Save it as CSV UTF-8, if it is a table. "
        "If it is an image, give the folder that holds its class's folder."
    )


def _separator(lines: list[str]) -> str:
    """The one under which the most rows are equally wide. Spaces part the cells only if nothing else does."""
    alike = {separator: _rows_alike(lines, separator) for separator in _SEPARATORS}
    best = max(alike, key=alike.__getitem__)
    half = sum(bool(line.strip()) for line in lines) / 2
    if alike[best] <= 1 and _rows_alike(list(map(str.strip, lines)), " ") > max(1, half):
        return " "
    return best


def _rows_alike(lines: list[str], separator: str) -> int:
    """How many have the commonest number of cells, if that is more than one."""
    widths = Counter(len(cells) for _, cells in _rows(lines, separator) if len(cells) > 1)
    return max(widths.values(), default=0)


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """A quote that is never closed spoils its own line alone. The lines that it took in are read again."""
    unread = iter(lines)
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in chain((again.popleft() for _ in range(len(again))), unread):
            taken.append(line)
            yield line

    number = 1
    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True):
                is_doubtful = len(taken) > 1 and _holds_rows(cells, separator)
                yield number, MISQUOTED if is_doubtful else cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error:
            yield number, MISQUOTED
            number += 1
            again.extendleft(reversed(taken[1:]))
            taken.clear()


def _holds_rows(cells: list[str], separator: str) -> bool:
    """Two stray quotes in one column make one cell of all between them, with a row's separators for each line."""
    breaks = ((cell, len(cell.splitlines()) - 1) for cell in cells)
    return len(cells) > 2 and any(
        count > 0 and cell.count(separator) == count * (len(cells) - 1) for cell, count in breaks
    )
