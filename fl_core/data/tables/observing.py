"""Reads a table's columns each on its own, for statistics. As in `features`, no cell raises an error.

Training takes whole rows, and leaves out one with a bad cell. Here such a row still counts in its other columns.
"""

import dataclasses
from collections.abc import Iterable

import numpy as np

from fl_core.base.arrays import Flags, Floats
from fl_core.data.dataset import Dataset
from fl_core.data.matching import NO_MATCH, Names
from fl_core.data.tables.cells import Lookup
from fl_core.data.tables.features import FITS, Encoder, column_or_stand_in
from fl_core.data.tables.sheets import Sheet
from fl_core.job.framing import Framing
from fl_core.job.sections.table import Column, Table


def column_values(sheet: Sheet, column: Column) -> tuple[Floats, Flags]:
    """Each row's number or its category's place, with NaN where it has none; and whether its cell is missing."""
    categories = Lookup(Names(column.values)) if column.values else None
    values, missing = [], []
    for block in sheet.blocks:
        cells, is_there = column_or_stand_in(block, column.name)
        if categories:
            places = cells.places(categories)
            own = np.where(places == NO_MATCH, np.nan, places)
        else:
            own = cells.numbers()
        is_sound = ~block.is_unreadable & is_there
        values.append(np.where(is_sound & np.isfinite(own), own, np.nan))
        missing.append(is_sound & np.isnan(own) & cells.is_missing())
    return np.concatenate(values), np.concatenate(missing)


def labels_alone(sheet: Sheet, table: Table, framing: Framing, also: Iterable[str]) -> tuple[Dataset, Flags]:
    """The rows without their inputs, and which of them have a label."""
    no_inputs = table.model_copy(update={"columns": (), "text": None})
    encoded = Encoder(no_inputs, framing, labelled=bool(framing.label_columns), also=also).encode(sheet)
    data = dataclasses.replace(Dataset.labelled(encoded.values, encoded.y), people=sheet.people)
    return data, encoded.faults == FITS
