"""A first job for a table.

Whatever goes into it is seen by every site. So a column that looks like names or ids is left out, and none of its
cells is written.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError, printable
from fl_core.data.card import listed
from fl_core.data.matching import LabelMap
from fl_core.data.tables.cells import Cells
from fl_core.data.tables.findings import SAY_DECIMAL, require_columns
from fl_core.data.tables.header import USUAL_LABELS
from fl_core.data.tables.sheets import Sheet
from fl_core.job.sections.table import column_name
from shieldwall.drafting.annotations import draft_marks, draft_survival
from shieldwall.drafting.draft import (
    Draft,
    DraftedTask,
    distinct,
    draft_task,
    in_brackets,
    quoted,
    rare_words,
    rounded_outwards,
    seen_once,
    stable_rate,
)

_MOST_CATEGORIES = 30
_MOST_SPELLINGS = 100_000
_LONGEST_NAME = 100
# A few stray words do not make a column of numbers into categories.
_SHARE_OF_NUMBERS = 0.9
_WORDS_OF_PROSE = 4
_ENCODER = "hf/sentence-transformers/all-MiniLM-L6-v2"
_ENCODER_WIDTH = 384
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NAMING_WORDS = frozenset(
    [
        "id",
        "ids",
        "pid",
        "uid",
        "uuid",
        "mrn",
        "ssn",
        "name",
        "names",
        "firstname",
        "lastname",
        "fullname",
        "surname",
        "patientname",
        "patientid",
        "subjectid",
        "email",
        "phone",
        "telephone",
        "dob",
        "birthdate",
        "birthday",
        "address",
        "postcode",
        "zip",
    ]
)
# As part of a title these are harmless, as in `patient_age` and `body mass index`.
_NAMING_TITLES = frozenset(["patient", "patientno", "patientnumber", "subject", "person", "case", "index", "unnamed"])


@dataclass(frozen=True)
class _Sample:
    """One column's cells that are not missing."""

    words: list[str]
    """Those that are no numbers."""
    numbers: Floats
    spellings: Counter[str]
    """Every different cell, with its count."""
    has_gaps: bool

    @classmethod
    def of(cls, sheet: Sheet, name: str) -> "_Sample":
        words: list[str] = []
        numbers = []
        spellings: Counter[str] = Counter()
        has_gaps = False
        for block in sheet.blocks:
            if (cells := block.column(name)) is None:
                continue
            cells = cells.filter(~block.is_unreadable)
            is_missing = cells.is_missing()
            values = cells.numbers()
            text = cells.text()
            own_words = text.filter(np.isnan(values) & ~is_missing).to_pylist()
            _refuse_ambiguous(own_words, cells, name)
            words += own_words
            numbers.append(values[~np.isnan(values)])
            if len(spellings) <= _MOST_SPELLINGS:
                spellings.update(text.filter(~is_missing).to_pylist())
            has_gaps |= bool(is_missing.any())
        return cls(words, np.concatenate(numbers), spellings, has_gaps)

    def __len__(self) -> int:
        return len(self.words) + len(self.numbers)

    @property
    def is_prose(self) -> bool:
        """Whether most cells have more words than a name has."""
        return 2 * sum(len(cell.split()) >= _WORDS_OF_PROSE for cell in self.words) > len(self)

    @property
    def is_numeric(self) -> bool:
        return len(self.numbers) >= _SHARE_OF_NUMBERS * len(self) > 0


def _refuse_ambiguous(words: list[str], cells: Cells, name: str) -> None:
    if cell := next(filter(cells.notation.is_ambiguous, set(words)), None):
        raise InputError(f"{name} has {cell!r}, which is ambiguous. {SAY_DECIMAL}")


def draft_table(sheet: Sheet, label: str | None, task: DraftedTask | None) -> Draft:
    draft, chosen, label_lines = _draft_labels(sheet, label, task)
    columns, left_out = [], []
    texts = []
    has_gaps = False
    inputs = 0
    for title in sheet.titles:
        if column_name(title) in (*map(column_name, chosen), "split", "site"):
            continue
        if why := _unfit_title(sheet, title) or _unfit_cells(sample := _Sample.of(sheet, title)):
            texts += [title] * (not _unfit_title(sheet, title) and sample.is_prose)
            left_out.append(f"Left out: '{printable(title, _LONGEST_NAME)}', which {why}.")
            continue
        columns.append(f"    - {{name: {quoted(title)}, {_scale(sample)}}}")
        has_gaps |= sample.has_gaps
        inputs += 1 if sample.is_numeric else len(distinct(sample.spellings))
        if not sample.is_numeric and (rare := seen_once(sample.spellings)):
            draft.remarks.append(rare_words(f"values of {title}", rare))
    if not columns and len(texts) == 1:
        return _with_text(draft, texts[0], label_lines)
    if not columns:
        raise InputError("\n".join(["No column can be an input.", *left_out]))
    draft.remarks += [*left_out, *_repeated_people(sheet)]
    draft.learning_rate = stable_rate(inputs + has_gaps * len(columns)) if draft.is_regression else 0.5
    draft.lines += ["table:", *label_lines]
    if has_gaps:
        draft.lines += ["  # The sample has gaps. With `skip`, a row that has one is not used.", "  missing: keep"]
    draft.lines += [
        "  # A number outside its range is clipped. A row with a value that is not listed is not used.",
        "  # Where numbers are codes, `values` serves better than `range`.",
        "  columns:",
        *columns,
        *(f"    # {words}" for words in left_out),
        *["    # To use such a column, add a line for it above."] * bool(left_out),
        "# A linear model stands up best to the noise on a small table. With many rows, try mlp.",
        "model: {name: linear}",
    ]
    return draft


def _with_text(draft: Draft, title: str, label_lines: list[str]) -> Draft:
    draft.remarks.append(f"The column '{title}' is read as text, by a pretrained encoder of English.")
    draft.learning_rate = stable_rate(_ENCODER_WIDTH) if draft.is_regression else 0.5
    draft.lines += [
        "table:",
        *label_lines,
        f"  text: {quoted(title)}",
        "# The encoder stays frozen, and reads the first `input` tokens of each text. It needs the `hf` extra.",
        f"model: {{name: {_ENCODER}, input: [128], trainable: head}}",
    ]
    return draft


def _draft_labels(sheet: Sheet, label: str | None, task: DraftedTask | None) -> tuple[Draft, list[str], list[str]]:
    """The task, the columns that hold the label, and the lines of `table` that name them."""
    chosen = [label or _guessed_label(sheet)]
    if task in ("multilabel", "survival") and column_name(chosen[0]) not in map(column_name, sheet.titles):
        chosen = [name.strip() for name in chosen[0].split(",")]
    if task == "survival" and len(chosen) != 2:
        raise InputError("--task survival needs two columns. Give them as --label TIME,EVENT.")
    require_columns(sheet, chosen)
    if task == "survival":
        time, event = chosen
        if not np.isin(_Sample.of(sheet, event).numbers, (0, 1)).all():
            raise InputError(
                f"An event is 0 or 1, and '{printable(event)}' has other numbers. Give --label TIME,EVENT."
            )
        return (
            draft_survival(_Sample.of(sheet, time).numbers),
            chosen,
            [f"  time: {quoted(time)}", f"  event: {quoted(event)}"],
        )
    if len(chosen) > 1:
        return draft_marks(chosen), chosen, []
    draft = _draft_task(sheet, _Sample.of(sheet, chosen[0]), task)
    if label is None:
        draft.remarks.append(
            f"The label is taken to be the column '{printable(chosen[0])}'. If it is not, give --label."
        )
    return draft, chosen, [f"  label: {quoted(chosen[0])}"]


def _repeated_people(sheet: Sheet) -> Iterator[str]:
    if sheet.people is not None:
        return
    for title in filter(_names_a_person, sheet.titles):
        counts = Counter(cell for cells in sheet.column(title) for cell in cells.text().to_pylist() if cell)
        if 0 < len(counts) < counts.total():
            yield (
                f"Values of '{printable(title)}' repeat, so a person may have several rows. "
                "The job's guarantee is for one row, and is weaker for such a person. To protect each person, name "
                "the column as `person` in a data description."
            )
            return


def _guessed_label(sheet: Sheet) -> str:
    candidates = (title for title in sheet.titles if column_name(title) in USUAL_LABELS or not _names_a_person(title))
    titles = {column_name(title): title for title in candidates if column_name(title) not in ("split", "site")}
    if not titles:
        raise InputError("The table has no column that could be the label.")
    return next((titles[name] for name in USUAL_LABELS if name in titles), list(titles.values())[-1])


def _draft_task(sheet: Sheet, sample: _Sample, task: DraftedTask | None) -> Draft:
    is_mapped = bool(sheet.label_map) and task != "regression"
    # A word among numbers is more likely a note than a class.
    strays = set(sample.words) if sample.is_numeric and not is_mapped else set()
    label_map = LabelMap(sheet.label_map)
    labels: Counter[str] = Counter()
    for spelling, count in sample.spellings.items():
        if spelling not in strays:
            labels[_without_a_zero_fraction(label_map(spelling))] += count
    numbers = sample.numbers.tolist() if sample.is_numeric and not is_mapped else None
    draft = draft_task(labels, numbers, task, sheet.label_map.values())
    if strays:
        draft.remarks.append(printable(f"These labels are not numbers, and are left out: {listed(sorted(strays))}."))
    return draft


def _without_a_zero_fraction(label: str) -> str:
    """`1` and `1.0` are one class. `250.1` and `250.10` may be two codes, and stay."""
    return re.sub(r"^([0-9]+)[.,]0{1,2}$", r"\1", label)


def _names_a_person(title: str) -> bool:
    words = [word.lower() for word in _WORD.findall(title)]
    return "".join(words) in _NAMING_TITLES or not _NAMING_WORDS.isdisjoint(words)


def _unfit_title(sheet: Sheet, title: str) -> str | None:
    if any(len(titles.places(title)) != 1 for titles in sheet.headers.values()):
        return "is not in every header exactly once"
    if len(title) > _LONGEST_NAME or not title.isprintable() or not column_name(title):
        return "needs a plainer name, from the description's `rename`"
    return "seems to say who a row is about" if _names_a_person(title) or title == sheet.person_title else None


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
