import math

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_core.data.notation import Notation
from fl_core.data.tables.cells import Cells, MissingValues

NOTATIONS = [Notation.of(None, ","), Notation.of(None, ";"), Notation.of(".", ";"), Notation.of(",", ",")]


@pytest.mark.parametrize(
    ("cell", "numbers"),
    [
        ("52.000", [52, None, 52, 52000]),
        ("52,000", [None, 52, 52000, 52]),
        ("0.076", [0.076, 0.076, 0.076, None]),
        ("2,5", [2.5, 2.5, None, 2.5]),
        ("1.234,5", [1234.5, 1234.5, None, 1234.5]),
        ("1,234,567", [1234567, 1234567, 1234567, None]),
        ("12,34,567", [1234567, 1234567, 1234567, None]),
        ("1\u202f234", [1234] * 4),
        ("1'234", [1234] * 4),
        ("−٣", [-3] * 4),
        (".7", [0.7, 0.7, 0.7, None]),
        ("1E3", [1000] * 4),
        *((cell, [None] * 4) for cell in ("10²", "1e999", "inf", "1_000", "1 2", "34%", "0x10", "1.2.3", "<5", "")),
    ],
)
def test_a_cell_has_one_value_in_a_notation_or_none(cell, numbers):
    found = (notation.number(cell) for notation in NOTATIONS)
    assert [None if math.isnan(number) else number for number in found] == numbers


@given(st.lists(st.text("0129.,+-eE", max_size=7), min_size=1), st.sampled_from(NOTATIONS))
def test_a_column_is_read_as_each_of_its_cells_is_alone(cells, notation):
    column = Cells.of(pa.array(cells), notation, MissingValues((), notation))
    assert column.text().to_pylist() == cells
    assert list(map(repr, column.numbers().tolist())) == [repr(notation.number(cell)) for cell in cells]
