"""A first job for a table.

Whatever goes into it is seen by every site. So a column that looks like names or ids is left out, and none of its
cells is written.
"""

import re
from dataclasses import dataclass

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError, printable
from fl_core.data.matching import LabelMap
from fl_core.data.tables.cells import Cells
from fl_core.data.tables.findings import SAY_DECIMAL, require_columns
from fl_core.data.tables.header import LABEL_NAMES
from fl_core.data.tables.sheets import Sheet
from fl_core.job.sections.table import column_name
from fl_core.job.tasks import TaskName
from shieldwall.drafting.draft import Draft, distinct, in_brackets, quoted, rounded_outwards, task_lines

_MOST_CATEGORIES = 30
_MOST_SPELLINGS = 100_000
_LONGEST_NAME = 100
# A few stray words do not make a column of numbers into categories.
_SHARE_OF_NUMBERS = 0.9
_USUAL_LABELS = (*LABEL_NAMES[:-1], "target", "outcome")
_ID_WORDS = re.compile(r"(?i:(^|[\W_])(id|mrn|ssn|uid|uuid|index|name|surname|subject|patient)[\W_]*$)|[a-z]I[Dd]$")


@dataclass(frozen=True)
class _Sample:
    """One column's cells that are not missing."""

    words: list[str]
    """Those that are no numbers."""
    numbers: Floats
    spellings: list[str]
    """Every different cell."""
    has_gaps: bool

    @classmethod
    def of(cls, sheet: Sheet, name: str) -> "_Sample":
        words: list[str] = []
        numbers = []
        spellings: set[str] = set()
        has_gaps = False
        for block in sheet.blocks:
            if (cells := block.column(name)) is None:
                continue
            cells = cells.filter(~block.is_unreadable)
            is_missing = cells.is_missing()
            values = cells.numbers()
            own_words = cells.text().filter(np.isnan(values) & ~is_missing).to_pylist()
            _refuse_ambiguous(own_words, cells, name)
            words += own_words
            numbers.append(values[~np.isnan(values)])
            if len(spellings) <= _MOST_SPELLINGS:
                spellings.update(cells.text().filter(~is_missing).unique().to_pylist())
            has_gaps |= bool(is_missing.any())
        return cls(words, np.concatenate(numbers), list(spellings), has_gaps)

    def __len__(self) -> int:
        return len(self.words) + len(self.numbers)

    @property
    def is_numeric(self) -> bool:
        return len(self.numbers) >= _SHARE_OF_NUMBERS * len(self) > 0


def _refuse_ambiguous(words: list[str], cells: Cells, name: str) -> None:
    if cell := next(filter(cells.notation.is_ambiguous, set(words)), None):
        raise InputError(f"{name} has {cell!r}, which is ambiguous. {SAY_DECIMAL}")


def draft_table(sheet: Sheet, label: str | None, task: TaskName | None) -> Draft:
    draft = Draft()
    if label is None:
        label = _guessed_label(sheet)
        draft.remarks.append(f"The label is taken to be the column '{printable(label)}'. If it is not, give --label.")
    require_columns(sheet, [label])
    draft.lines += _task_lines(sheet, _Sample.of(sheet, label), task)
    columns, left_out = [], []
    has_gaps = False
    for title in sheet.titles:
        if column_name(title) in (column_name(label), "split", "site"):
            continue
        if why := _unfit_title(sheet, title) or _unfit_cells(sample := _Sample.of(sheet, title)):
            left_out.append(f"'{printable(title, _LONGEST_NAME)}', which {why}")
        else:
            columns.append(f"    - {{name: {quoted(title)}, {_scale(sample)}}}")
            has_gaps |= sample.has_gaps
    if not columns:
        raise InputError("\n".join(["No column can be an input:", *(f"  - {words}" for words in left_out)]))
    draft.remarks += [f"Left out: {words}." for words in left_out]
    draft.lines += ["table:", f"  label: {quoted(label)}"]
    if has_gaps:
        draft.lines += ["  # The sample has gaps. With `skip`, a row that has one is not used.", "  missing: keep"]
    draft.lines += [
        "  # A number outside its range is clipped. A row with a value that is not listed is not used.",
        "  # Where numbers are codes, `values` serves better than `range`.",
        "  columns:",
        *columns,
        *(f"    # Left out: {words}." for words in left_out),
        "# With one layer it is a linear model, which stands up best to the noise on a small table.",
        "model: {name: mlp, layers: 1}",
    ]
    return draft


def _guessed_label(sheet: Sheet) -> str:
    titles = {column_name(title): title for title in sheet.titles if column_name(title) not in ("split", "site")}
    if not titles:
        raise InputError("The table has no column that could be the label.")
    return next((titles[name] for name in _USUAL_LABELS if name in titles), list(titles.values())[-1])


def _task_lines(sheet: Sheet, sample: _Sample, task: TaskName | None) -> list[str]:
    numbers = sample.numbers.tolist() if sample.is_numeric else None
    if sheet.label_map and task != "regression":
        return task_lines(_once_for_each_number(list(map(LabelMap(sheet.label_map), sample.spellings))), None, task)
    return task_lines(_once_for_each_number(sample.spellings), numbers, task)


def _once_for_each_number(spellings: list[str]) -> list[str]:
    """`1` and `1.0` are one value. `250.1` and `250.10` may be two codes, and stay."""
    return [re.sub(r"^([0-9]+)[.,]0{1,2}$", r"\1", spelling) for spelling in spellings]


def _unfit_title(sheet: Sheet, title: str) -> str | None:
    if any(len(titles.places(title)) != 1 for titles in sheet.headers.values()):
        return "is not in every header exactly once"
    if len(title) > _LONGEST_NAME or not title.isprintable() or not column_name(title):
        return "needs a plainer name, from the description's `rename`"
    return "seems to say who a row is about" if _ID_WORDS.search(title) else None


def _unfit_cells(sample: _Sample) -> str | None:
    if not sample:
        return "is empty"
    if sample.is_numeric:
        is_a_counter = len(sample) > _MOST_CATEGORIES and (np.diff(sample.numbers) == 1).all()
        return "counts the rows" if is_a_counter else None
    values = distinct(sample.spellings)
    if len(values) > min(_MOST_CATEGORIES, max(2, len(sample) // 2)):
        return "has so many different cells that it may hold names, dates or notes"
    if any(len(value) > _LONGEST_NAME or not value.isprintable() for value in values):
        return "holds long text"
    return "has only one value" if len(values) < 2 else None


def _scale(sample: _Sample) -> str:
    if sample.is_numeric:
        low, high = rounded_outwards(float(sample.numbers.min()), float(sample.numbers.max()))
        return f"range: [{low}, {high}]"
    return f"values: {in_brackets(distinct(sample.spellings))}"
