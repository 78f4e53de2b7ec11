"""From rows, as a text file or a workbook gives them, to a header and chunks."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fl_core.base.arrays import Flags
from fl_core.data.description import MAX_COLUMNS, Description
from fl_core.data.listing import DamagedFileError
from fl_core.data.tables.cells import as_flags
from fl_core.data.tables.grid import Chunk, Flaw, chunk_rows
from fl_core.data.tables.header import ROWS_LOOKED_AT, Header, Row, find_header

MISQUOTED = ["\x00"]
"""Stands for the cells of a row that cannot be told apart."""
# Python's collector slows down with every list that is alive, so rows are handed to Arrow a few at a time.
_ROWS_AT_ONCE = 512


def header_among(path: Path, first_rows: Sequence[Row], description: Description) -> Header:
    if any(len(cells) > MAX_COLUMNS for _, cells in first_rows):
        raise DamagedFileError(f"{path} is over the limit of {MAX_COLUMNS:,} columns.")
    stripped = ((line, [cell.strip() for cell in cells]) for line, cells in first_rows)
    return find_header(path, [row for row in stripped if any(row[1])], description)


def rows_looked_at(description: Description) -> int:
    """Of those that are not empty."""
    return ROWS_LOOKED_AT + (description.header_row or 0)


def chunks_of(rows: Iterator[Row], titles: list[str], *, marks_gaps: bool = True) -> Iterator[Chunk]:
    """`marks_gaps` says whether an empty cell keeps its place, as it cannot between spaces."""
    while True:
        some = islice(rows, chunk_rows(len(titles)))
        lines: list[int] = []
        lists = []
        while few := list(islice(some, _ROWS_AT_ONCE)):
            lines += [line for line, _ in few]
            lists.append(pa.array([cells for _, cells in few], pa.list_(pa.string())))
        if not lines:
            return
        yield _chunk(lines, pa.concat_arrays(lists), titles, marks_gaps)


def _chunk(lines: list[int], rows: pa.Array, titles: list[str], marks_gaps: bool) -> Chunk:
    cells = pc.utf8_trim_whitespace(rows.values)
    starts = rows.offsets.to_numpy()[:-1]
    widths = np.diff(rows.offsets.to_numpy())
    filled_before = np.concatenate([[0], np.cumsum(pc.binary_length(cells).to_numpy() > 0)])
    filled = filled_before[starts + widths] - filled_before[starts]
    filled_under_titles = filled_before[starts + widths.clip(max=len(titles))] - filled_before[starts]

    # The cell that is appended stands in for those that a short row lacks.
    padded = pa.concat_arrays([cells, pa.array([""])])
    columns = [padded.take(np.where(place < widths, starts + place, len(cells))) for place in range(len(titles))]
    has_flaw = {
        Flaw.MISQUOTED: _equal(columns[0], MISQUOTED[0]),
        Flaw.LONG: filled > filled_under_titles,
        Flaw.SHIFTED: (filled < len(titles)) & (not marks_gaps),
        Flaw.SHORT: widths < len(titles),
    }
    flaws = np.select(list(has_flaw.values()), list(has_flaw), Flaw.NONE)
    return of_records(Chunk(np.array(lines), columns, flaws.astype(np.int8)), titles)


def of_records(chunk: Chunk, titles: Sequence[str]) -> Chunk:
    """Without empty rows, and without the header, which files that were joined end to end have again."""
    is_empty = chunk.flaws != Flaw.LONG
    is_header = np.ones(len(chunk.lines), np.bool_)
    for column, title in zip(chunk.columns, titles, strict=True):
        if not (is_empty.any() or is_header.any()):
            return chunk
        is_empty &= _equal(column, "")
        is_header &= _equal(column, title)
    kept = ~(is_empty | is_header)
    return Chunk(chunk.lines[kept], [column.filter(kept) for column in chunk.columns], chunk.flaws[kept])


def _equal(column: pa.Array, text: str) -> Flags:
    return as_flags(pc.equal(column, text))
