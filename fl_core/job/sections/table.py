"""The job's `table`. The job owns every scale: one taken from a site's rows would leak them."""

import functools
import re
from typing import Annotated, Literal

from pydantic import Field, model_validator

from fl_core.base.documents import AnyCase, Section
from fl_core.base.errors import refuse_unknown
from fl_core.base.names import Label, folded
from fl_core.job.sections.fields import Range

# With the marks of direction and of line breaking, which cannot be seen.
_SPACING = re.compile(r"[\s_\u00ad\u200b\u200e\u200f\u2060\ufeff]+")
_JOINED_WORDS = re.compile(r"(?<=[^\W\d])[-.](?=[^\W\d])")
_SPACE_WITHOUT_MEANING = re.compile(r"(?<!\d) | (?!\d)")


@functools.lru_cache(maxsize=1 << 14)
def column_name(cell: str) -> str:
    """How headers are compared: without letter case and spacing, and with all else.

    An underscore is spacing, and so is a hyphen or a dot between two letters. Between two digits, spacing has a
    meaning: `x_1_12` is not `x_11_2`.
    """
    spaced = _SPACING.sub(" ", _JOINED_WORDS.sub(" ", folded(cell)))
    return _SPACE_WITHOUT_MEANING.sub("", spaced)


class Column(Section):
    name: Label
    """The column's header."""
    range: Range | None = None
    """Its lowest and highest number."""
    values: tuple[Label, ...] | None = Field(default=None, min_length=2, max_length=10_000)
    """Its categories."""

    @model_validator(mode="after")
    def _one_kind(self) -> "Column":
        if (self.range is None) == (self.values is None):
            raise ValueError(f"give '{self.name}' either a range, for numbers, or values, for categories")
        if self.values and len(set(map(folded, self.values))) < len(self.values):
            raise ValueError(f"'{self.name}' has a value twice (letter case is ignored); keep one")
        return self

    @property
    def width(self) -> int:
        return len(self.values) if self.values else 1


class Table(Section):
    label: Label | None = "label"
    """The column to predict. A `multilabel` job may leave it out, and have a column for each class."""
    time: Label | None = None
    """For survival, the column of times. With `event`, it replaces `label`."""
    event: Label | None = None
    """For survival, the column that says whether the event happened then."""
    columns: tuple[Column, ...] = Field(default=(), max_length=10_000)
    """The model's inputs. Each has a `name`, and either a `range` or `values`."""
    text: Label | None = None
    """In place of `columns`, the column of texts that an `hf/` model reads."""
    missing: Annotated[Literal["skip", "keep"], AnyCase] = "skip"
    """Whether rows with gaps are skipped or used."""

    @model_validator(mode="after")
    def _distinct_names(self) -> "Table":
        if bool(self.columns) == bool(self.text):
            raise ValueError("give either columns, with at least one, or text, for the column that an hf/ model reads")
        if (self.time is None) != (self.event is None):
            raise ValueError("give both time and event, or neither")
        if self.time and self.label:
            raise ValueError("time and event take the place of label; remove it")
        labels = filter(None, (self.label, self.time, self.event))
        names = [column_name(name) for name in (*labels, *self.input_columns)]
        if len(set(names)) < len(names) or not all(names):
            raise ValueError("the label and the columns need names that differ in more than letter case and spacing")
        return self

    @property
    def input_columns(self) -> tuple[str, ...]:
        return (self.text,) if self.text else tuple(column.name for column in self.columns)

    @property
    def keeps_missing(self) -> bool:
        """If so, each column's inputs are followed by one that says whether its cell is missing."""
        match self.missing:
            case "skip":
                return False
            case "keep":
                return True
            case _:
                refuse_unknown("table.missing", self.missing)

    @property
    def width(self) -> int:
        return sum(column.width + self.keeps_missing for column in self.columns)
