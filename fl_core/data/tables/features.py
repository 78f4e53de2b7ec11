"""Fits a table's rows to one job: its cells become the model's inputs, and its labels the job's classes.

The coordinator writes the job, so nothing here raises an error. Every cell that the job names is read in every row,
and takes the same work whether or not it is among the job's values. So the time does not depend on a guess, even if it
overruns what the site allowed.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_core.base.arrays import Flags, Floats, Integers
from fl_core.data.matching import NO_MATCH, LabelMap, Names
from fl_core.data.tables.cells import Cells, Lookup
from fl_core.data.tables.inputs import UNUSED
from fl_core.data.tables.sheets import Block, Sheet
from fl_core.job.framing import Framing
from fl_core.job.sections.table import Column, Table

FITS = -1
WHOLE_ROW = -2


@dataclass(frozen=True)
class Encoded:
    values: Floats
    """Rows by columns, as `inputs_of` takes them. A row that does not fit is UNUSED."""
    y: NDArray[Any]
    """Numbers in a regression. Otherwise names, which are empty for a label that nobody has listed."""
    faults: Integers
    """For each row FITS, WHOLE_ROW, or the place of its first bad column among the job's. The label comes last."""
    clipped: Integers
    """For each of the job's columns, how many cells are outside its range."""
    missing: Integers


class Encoder:
    def __init__(self, table: Table, framing: Framing, *, labelled: bool = True, also: Iterable[str] = ()) -> None:
        """`also` has the labels that the site's policy maps, which are kept for that."""
        self._table = table
        self._numeric_labels = framing.numeric_labels
        self._labelled = labelled
        self._categories = {column.name: Lookup(Names(column.values)) for column in table.columns if column.values}
        self._kept_labels = [Names(also), Names(framing.classes)]

    def encode(self, sheet: Sheet) -> Encoded:
        count = len(sheet)
        found = Encoded(
            values=np.zeros((count, len(self._table.columns)), np.float32),
            y=np.zeros(count) if self._numeric_labels else np.full(count, "", object),
            faults=np.empty(count, np.int16),
            clipped=np.zeros(len(self._table.columns), np.int64),
            missing=np.zeros(len(self._table.columns), np.int64),
        )
        label_map = LabelMap(sheet.label_map)
        # The first list that has a label says what it is called from here on.
        lists = [(label_map.own, label_map.theirs), *((names, names.names) for names in self._kept_labels)]
        namings = [(Lookup(own), np.array([*theirs, ""], object)) for own, theirs in lists if theirs]
        start = 0
        for block in sheet.blocks:
            rows = slice(start, start + len(block))
            values, faults = self._values(block, found)
            if self._labelled:
                found.y[rows], fits = self._labels(block, namings)
                faults = np.where((faults == FITS) & ~fits, len(self._table.columns), faults)
            found.faults[rows] = faults
            found.values[rows] = np.where(faults == FITS, values, UNUSED).T
            start = rows.stop
        return found

    def _values(self, block: Block, totals: Encoded) -> tuple[Floats, Integers]:
        """Columns by rows, and the faults. A column that the header lacks fits no row: a misspelling is not a gap."""
        values = np.zeros((len(self._table.columns), len(block)), np.float32)
        faults = np.where(block.is_unreadable, WHOLE_ROW, FITS)
        for place, column in enumerate(self._table.columns):
            cells, is_there = _column_or_stand_in(block, column.name)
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

    def _labels(self, block: Block, namings: list[tuple[Lookup, NDArray[Any]]]) -> tuple[Any, Flags]:
        """The labels, and which rows have one. It need not be among the job's classes."""
        cells, is_there = _column_or_stand_in(block, self._table.label)
        if self._numeric_labels:
            numbers = cells.numbers()
            return numbers, ~np.isnan(numbers) & is_there
        labels = np.full(len(block), "", object)
        is_named = np.zeros(len(block), np.bool_)
        for lookup, names in reversed(namings):
            places = cells.places(lookup)
            labels = np.where(places == NO_MATCH, labels, names[places])
            is_named |= places != NO_MATCH
        return labels, (is_named | ~cells.is_missing()) & is_there


def _column_or_stand_in(block: Block, name: str) -> tuple[Cells, bool]:
    """With whether it is there. Another is read in place of one that is not, so that the time does not tell."""
    cells = block.column(name)
    return cells or block.columns[0], cells is not None
