"""From one value for each of a row's columns to the model's inputs, a batch at a time.

A category takes one input for each of its values, so the inputs of a whole table may be many times its size.
"""

import numpy as np

from fl_core.base.arrays import Floats, Integers
from fl_core.data.streamed import StreamedInBatches
from fl_core.job.sections.table import Table

MISSING_NUMBER = 0.5
"""The middle of the range, which the built-in models centre on zero."""
UNUSED = -1
"""Gives zeros."""
_NUMBER, _IS_MISSING = -2, -3


def inputs_of(values: Floats, table: Table) -> StreamedInBatches:
    """`values` is rows by columns: a number in [0, 1], a category's place, NaN for a missing cell, or UNUSED."""
    sources = []
    meanings: list[int] = []
    for place, column in enumerate(table.columns):
        own = list(range(column.width)) if column.values else [_NUMBER]
        own += [_IS_MISSING] * table.keeps_missing
        sources += [place] * len(own)
        meanings += own
    source = np.array(sources)
    meaning = np.array(meanings, np.float32)

    def load(rows: Integers | int) -> Floats:
        given = values[rows][..., source]
        is_missing = np.isnan(given)
        numbers = np.where(is_missing, np.float32(MISSING_NUMBER), given.clip(min=0))
        flags = np.where(meaning == _IS_MISSING, is_missing, given == meaning)
        return np.ascontiguousarray(np.where(meaning == _NUMBER, numbers, flags), np.float32)

    return StreamedInBatches(load, np.arange(len(values)), (table.width,))
