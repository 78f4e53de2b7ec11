"""Text with a separator between its cells, plain or gzipped. It is read as a stream.

Arrow parses it. But Arrow cannot say on which line a row began, and takes a stray quote in silence. So any stretch of
lines that are not each one whole, well-quoted row goes to the csv module, which can.
"""

import csv
import gzip
import io
import statistics
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import webencodings
from pyarrow import csv as arrow_csv

from fl_core.data.description import Description
from fl_core.data.listing import DamagedFileError
from fl_core.data.notation import Notation
from fl_core.data.tables.grid import Chunk, Grid, chunk_rows, require_within_limit
from fl_core.data.tables.header import Row, renamed
from fl_core.data.tables.rows import MISQUOTED, chunks_of, header_among, of_records, rows_looked_at

# Of two that suit a file equally well, the earlier is the less likely to be inside a cell.
_SEPARATORS = "|\t;,"
_NEARLY = 0.7
_LONGEST_LINE = 1 << 24
_READ_BYTES = 1 << 20
_MOST_FIRST_LINES = 20_000


def read(path: Path, description: Description) -> Grid:
    return _grid(path, _lines(path, open, description.encoding), description)


def read_gzipped(path: Path, description: Description) -> Grid:
    return _grid(path, _lines(path, gzip.open, description.encoding), description)


def _grid(path: Path, lines: Iterator[str], description: Description) -> Grid:
    first = _first_lines(lines, rows_looked_at(description))
    if any("\x00" in line for line in first[:1]):
        raise _not_text(path, description.encoding)
    from_the_header = first[(description.header_row or 1) - 1 :]
    separator = _separator(from_the_header)
    parser = _Parser(separator, _usual_width(_widths(from_the_header, separator)), lines)
    first_rows = list(parser.rows(first))
    header = header_among(path, first_rows, description)
    below = parser.chunks_of((row for row in first_rows if row[0] > header.line), header.titles)
    notation = Notation.of(description.decimal, separator)
    return Grid(path, renamed(header.titles, description), notation, chain(below, parser.chunks(header.titles)))


def _first_lines(lines: Iterator[str], filled: int) -> list[str]:
    first = []
    for line in islice(lines, _MOST_FIRST_LINES):
        first.append(line)
        filled -= bool(line.strip(f"{_SEPARATORS} \r\n"))
        if not filled:
            break
    return first


def _lines(path: Path, opener: Callable[..., Any], encoding: str | None) -> Iterator[str]:
    """With their ends."""
    unfinished = ""
    try:
        with opener(path, "rb") as file:
            stored = iter(lambda: file.read(_READ_BYTES), b"")
            pieces, _ = webencodings.iter_decode(stored, encoding or "utf-8", errors="strict")
            for piece in pieces:
                require_within_limit(path, file.tell())
                *lines, unfinished = io.StringIO(unfinished + piece, newline="").readlines()
                if len(unfinished) > _LONGEST_LINE:
                    raise DamagedFileError(f"{path} has a line over the limit of {_LONGEST_LINE:,} characters.")
                yield from lines
    except UnicodeError:
        raise _not_text(path, encoding) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise DamagedFileError(f"{path} is cut short or damaged. Get it again.") from None
    if unfinished:
        yield unfinished


def _not_text(path: Path, encoding: str | None) -> DamagedFileError:
    return DamagedFileError(
        f"{path} is not {encoding or 'UTF-8'} text, Parquet, Excel or an .npz. If it is an image, give the folder of "
        "its class's folder. Save it as CSV UTF-8 if it is a table, or give its `encoding` in a data description, "
        "such as windows-1252."
    )


def _separator(lines: list[str]) -> str:
    """The one under which the most rows are equally wide. Spaces part the cells only if nothing else does."""
    alike = {separator: _rows_alike(lines, separator) for separator in _SEPARATORS}
    best = max(alike, key=alike.__getitem__)
    if best == ",":
        # Decimal commas and the commas of a title can line up by chance.
        width = _usual_width(_widths(lines, ","))
        rivals = [own for own in "\t;" if alike[own] >= _NEARLY * alike[","]]
        best = next((own for own in rivals if _usual_width(_widths(lines, own)) > width), best)
    half = sum(bool(line.strip()) for line in lines) / 2
    if alike[best] <= 1 and _rows_alike([f"{line.strip()}\n" for line in lines], " ") > max(1, half):
        return " "
    return best


def _rows_alike(lines: list[str], separator: str) -> int:
    """How many have the usual number of cells, if that is more than one. Below the first, so do those with fewer."""
    widths = _widths(lines, separator)
    if not widths:
        return 0
    usual = _usual_width(widths)
    return sum(width <= usual for width in widths[widths.index(usual) :])


def _widths(lines: list[str], separator: str) -> list[int]:
    return [len(cells) for _, cells in _Parser(separator, 0, iter(())).rows(lines) if len(cells) > 1]


def _usual_width(widths: list[int]) -> int:
    return max(statistics.multimode(widths), default=0)


class _Parser:
    def __init__(self, separator: str, width: int, unread: Iterator[str]) -> None:
        self._separator = separator
        self._width = width
        self._unread = unread
        self._line = 1

    def chunks(self, titles: list[str]) -> Iterator[Chunk]:
        while lines := list(islice(self._unread, chunk_rows(len(titles)))):
            columns = _columns(lines, self._separator, len(titles))
            if columns is None:
                yield from self.chunks_of(self.rows(lines), titles)
                continue
            numbers = self._line + np.arange(len(lines))
            self._line += len(lines)
            yield of_records(Chunk(numbers, columns, np.zeros(len(lines), np.int8)), titles)

    def rows(self, lines: list[str]) -> Iterator[Row]:
        """It reads past those lines only to finish a quoted cell."""
        waiting = deque(lines)
        taken: list[str] = []

        def feed() -> Iterator[str]:
            while line := waiting.popleft() if waiting else next(self._unread, ""):
                taken.append(line)
                yield line

        while waiting:
            try:
                cells = next(csv.reader(feed(), delimiter=self._separator, skipinitialspace=True, strict=True), [])
            except csv.Error:
                cells = MISQUOTED
            if cells is MISQUOTED or self._are_several_rows(taken):
                # A stray quote spoils its own line alone. The lines that it took in are read again.
                waiting.extendleft(reversed(taken[1:]))
                del taken[1:]
                cells = MISQUOTED
            yield self._line, cells
            self._line += len(taken)
            taken.clear()

    def _are_several_rows(self, lines: list[str]) -> bool:
        """Two stray quotes make one cell of all between them. Unlike a note's, its lines have a row's separators."""
        if len(lines) < 2 or self._width < 3:
            return False
        first, *others = (line.count(self._separator) + 1 for line in lines)
        return first >= self._width and 2 * others.count(self._width) >= len(others)

    def chunks_of(self, rows: Iterator[Row], titles: list[str]) -> Iterator[Chunk]:
        return chunks_of(rows, titles, marks_gaps=self._separator != " ")


def _columns(lines: list[str], separator: str, width: int) -> list[pa.Array] | None:
    """None unless each line is one whole row, which the csv module would read in the same way."""
    if separator == " " or max(map(len, lines)) > csv.field_size_limit():
        return None
    names = list(map(str, range(width)))
    text = "".join([separator.join(names), "\n", *lines])
    cell = f'([^{separator}"\r\n]*|"([^"\r\n]|"")*")'
    if '"' in text and not pc.match_substring_regex(text, f"^{cell}([{separator}\r\n]{cell})*$").as_py():
        return None
    content = text.encode()
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(content) + 1),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines):
        return None
    return [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]
