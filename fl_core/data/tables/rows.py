"""From a stream of rows, as a text file or a workbook gives them, to a grid."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fl_core.base.arrays import Flags
from fl_core.data.description import MAX_COLUMNS, Description
from fl_core.data.listing import DamagedFileError
from fl_core.data.notation import Notation
from fl_core.data.tables.cells import as_flags
from fl_core.data.tables.grid import Chunk, Flaw, Grid, chunk_rows
from fl_core.data.tables.header import ROWS_LOOKED_AT, Row, find_header, renamed

MISQUOTED = ["\x00"]
"""Stands for the cells of a row that cannot be told apart."""
# Python's collector slows down with every list that is alive, so rows are handed to Arrow a few at a time.
_ROWS_AT_ONCE = 512


def grid_of(path: Path, rows: Iterator[Row], notation: Notation, description: Description) -> Grid:
    first = list(islice(_not_empty(rows), ROWS_LOOKED_AT + (description.header_row or 0)))
    if any(len(cells) > MAX_COLUMNS for _, cells in first):
        raise DamagedFileError(f"{path} is over the limit of {MAX_COLUMNS:,} columns.")
    stripped = [(line, [cell.strip() for cell in cells]) for line, cells in first]
    header = find_header(path, stripped, description)
    below = chain((row for row in first if row[0] > header.line), rows)
    return Grid(path, renamed(header.titles, description), notation, _chunks(below, header.titles))


def _not_empty(rows: Iterator[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row[1])))


def _chunks(rows: Iterator[Row], titles: list[str]) -> Iterator[Chunk]:
    while True:
        some = islice(rows, chunk_rows(len(titles)))
        lines: list[int] = []
        lists = []
        while few := list(islice(some, _ROWS_AT_ONCE)):
            lines += [line for line, _ in few]
            lists.append(pa.array([cells for _, cells in few], pa.list_(pa.string())))
        if not lines:
            return
        yield _chunk(lines, pa.concat_arrays(lists), titles)


def _chunk(lines: list[int], rows: pa.Array, titles: list[str]) -> Chunk:
    cells = pc.utf8_trim_whitespace(rows.values)
    starts = rows.offsets.to_numpy()[:-1]
    widths = np.diff(rows.offsets.to_numpy())
    filled_before = np.concatenate([[0], np.cumsum(pc.binary_length(cells).to_numpy() > 0)])
    filled = filled_before[starts + widths] - filled_before[starts]
    filled_under_titles = filled_before[starts + widths.clip(max=len(titles))] - filled_before[starts]

    # The cell that is appended stands in for those that a short row lacks.
    padded = pa.concat_arrays([cells, pa.array([""])])
    columns = [padded.take(np.where(place < widths, starts + place, len(cells))) for place in range(len(titles))]
    flaws = np.select(
        [_equal(columns[0], MISQUOTED[0]), filled > filled_under_titles, widths < len(titles)],
        [Flaw.MISQUOTED, Flaw.LONG, Flaw.SHORT],
        Flaw.NONE,
    )
    # Files that were joined end to end have the header again.
    is_header = np.all([_equal(column, title) for column, title in zip(columns, titles, strict=True)], axis=0)
    kept = (filled > 0) & ~is_header
    return Chunk(np.array(lines)[kept], [column.filter(kept) for column in columns], flaws[kept].astype(np.int8))


def _equal(column: pa.Array, text: str) -> Flags:
    return as_flags(pc.equal(column, text))
