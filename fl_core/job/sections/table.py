"""The job's `table` and `regression`. The job owns every scale: one taken from a site's rows would leak them."""

import functools
import re
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from fl_core.base.documents import Section
from fl_core.base.names import Label, folded


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not 1e-30 < ends[1] - ends[0] < 1e30:
        raise ValueError("give [lowest, highest], with the lowest first")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_rising)]


@functools.lru_cache(maxsize=1 << 14)
def column_name(cell: str) -> str:
    """How headers are compared: by their letters and digits."""
    return re.sub(r"[\W_]", "", folded(cell))


class Column(Section):
    name: Label
    range: Range | None = None
    values: tuple[Label, ...] | None = Field(default=None, min_length=2, max_length=10_000)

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
    label: Label = "label"
    columns: tuple[Column, ...] = Field(min_length=1, max_length=10_000)

    @model_validator(mode="after")
    def _distinct_names(self) -> "Table":
        names = [column_name(name) for name in (self.label, *(column.name for column in self.columns))]
        if len(set(names)) < len(names) or not all(names):
            raise ValueError("the label and the columns need names that differ in their letters or digits")
        return self

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)


class Regression(Section):
    range: Range
