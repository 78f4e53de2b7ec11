"""From lines of text to cells.

Arrow parses them. But Arrow cannot say on which line a row began, and takes a stray quote in silence. So any stretch
of lines that are not each one whole, well-quoted row goes to the csv module, which can.
"""

import csv
from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fl_core.data.tables.grid import Chunk, chunk_rows
from fl_core.data.tables.header import Row
from fl_core.data.tables.rows import MISQUOTED, chunks_of, of_records


class LineParser:
    def __init__(self, separator: str, width: int, unread: Iterator[str]) -> None:
        """`width` is the usual number of cells in a row, or 0 if that is not known yet."""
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
            while line := (waiting.popleft() if waiting else next(self._unread, "")):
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
