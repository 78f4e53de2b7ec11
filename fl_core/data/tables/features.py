"""Fits a table's rows to one job: its cells become the model's inputs, and its labels the job's classes.

The coordinator writes the job, so nothing here raises an error. Every cell that the job names is read in every row,
and takes the same work whether or not it is among the job's values. So the time does not depend on a guess, even if it
overruns what the site allowed.
"""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from fl_core.base.arrays import Floats, Integers
from fl_core.data.matching import NO_MATCH, Names
from fl_core.data.tables.cells import Cells, Lookup
from fl_core.data.tables.inputs import UNUSED
from fl_core.data.tables.labels import LabelReader, label_reader
from fl_core.data.tables.sheets import Block, Sheet
from fl_core.data.tokeniser import CHARACTERS_A_TOKEN
from fl_core.job.framing import Framing
from fl_core.job.sections.table import Column, Table

FITS = -1
WHOLE_ROW = -2
NO_TEXT = -3


@dataclass(frozen=True)
class Encoded:
    values: Floats
    """Rows by columns, as `inputs_of` takes them. A row that does not fit is UNUSED."""
    texts: NDArray[np.object_]
    """For each row, the start of its cell in `table.text`. A job without that key has none."""
    y: NDArray[Any]
    """As `labels` reads them."""
    faults: Integers
    """For each row FITS, WHOLE_ROW, NO_TEXT, or the place of its first bad column. The label's come last."""
    clipped: Integers
    """For each of the job's columns, how many cells are outside its range."""
    missing: Integers


class Encoder:
    def __init__(self, table: Table, framing: Framing, *, labelled: bool = True, also: Iterable[str] = ()) -> None:
        """`also` has the labels that the site's policy maps, which are kept for that."""
        self._table = table
        self._framing = framing
        self._labelled = labelled
        self._categories = {column.name: Lookup(Names(column.values)) for column in table.columns if column.values}
        self._also = tuple(also)

    def encode(self, sheet: Sheet) -> Encoded:
        count = len(sheet)
        found = Encoded(
            values=np.zeros((count, len(self._table.columns)), np.float32),
            texts=np.full(count if self._table.text else 0, "", object),
            y=np.full(count, ""),
            faults=np.empty(count, np.int32),
            clipped=np.zeros(len(self._table.columns), np.int64),
            missing=np.zeros(len(self._table.columns), np.int64),
        )
        read = label_reader(self._framing, sheet.label_map, self._also) if self._labelled else None
        labels = []
        start = 0
        for block in sheet.blocks:
            rows = slice(start, start + len(block))
            values, faults = self._values(block, found)
            if self._table.text:
                found.texts[rows], faults = self._texts(block, self._table.text, faults)
            if read:
                own, faults = self._labels(block, read, faults)
                labels.append(own)
            found.faults[rows] = faults
            found.values[rows] = np.where(faults == FITS, values, UNUSED).T
            start = rows.stop
        return dataclasses.replace(found, y=np.concatenate(labels)) if labels else found

    def _values(self, block: Block, totals: Encoded) -> tuple[Floats, Integers]:
        """Columns by rows, and the faults. A column that the header lacks fits no row: a misspelling is not a gap."""
        values = np.zeros((len(self._table.columns), len(block)), np.float32)
        faults = np.where(block.is_unreadable, WHOLE_ROW, FITS)
        for place, column in enumerate(self._table.columns):
            cells, is_there = column_or_stand_in(block, column.name)
            values[place], outside = self._column(column, cells)
            is_read = ~np.isnan(values[place])
            is_missing = cells.is_missing() & ~is_read
            fits = (is_read | (is_missing & self._table.keeps_missing)) & is_there
            totals.clipped[place] += outside
            totals.missing[place] += is_missing.sum()
            faults = np.where((faults == FITS) & ~fits, place, faults)
        return values, faults

    def _column(self, column: Column, cells: Cells) -> tuple[Floats, int]:
        """Its values, with NaN for a cell that does not fit; and how many are outside its range."""
        if column.range is None:
            places = cells.places(self._categories[column.name])
            return np.where(places == NO_MATCH, np.nan, places), 0
        low, high = column.range
        numbers = cells.numbers()
        return (numbers.clip(low, high) - low) / (high - low), int(((numbers < low) | (numbers > high)).sum())

    def _texts(self, block: Block, name: str, faults: Integers) -> tuple[list[str], Integers]:
        """The texts, and the faults with theirs added."""
        cells, is_there = column_or_stand_in(block, name)
        is_missing = cells.is_missing()
        texts = pc.utf8_slice_codeunits(cells.text(), 0, CHARACTERS_A_TOKEN * self._framing.shape[0])
        fits = (~is_missing | self._table.keeps_missing) & is_there
        return pc.if_else(is_missing, "", texts).to_pylist(), np.where((faults == FITS) & ~fits, NO_TEXT, faults)

    def _labels(self, block: Block, read: LabelReader, faults: Integers) -> tuple[NDArray[Any], Integers]:
        """The labels, and the faults with theirs added."""
        columns = [column_or_stand_in(block, name) for name in self._framing.label_columns]
        labels, fits = read([cells for cells, _ in columns])
        for place, ((_, is_there), own) in enumerate(zip(columns, fits, strict=True), len(self._table.columns)):
            faults = np.where((faults == FITS) & ~(own & is_there), place, faults)
        return labels, faults


def column_or_stand_in(block: Block, name: str) -> tuple[Cells, bool]:
    """With whether it is there. Another is read in place of one that is not, so that the time does not tell."""
    cells = block.column(name)
    return cells or block.columns[0], cells is not None
