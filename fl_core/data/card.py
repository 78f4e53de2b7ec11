"""A card is all that a site says of a data set, outside a charge or a mask.

It comes from the files and their description, and never from a job. It holds no path, no value and no count by class.
A site's answer to an offer is worked out from its card, so two sites with the same card give the same answer.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import assert_never

from fl_core.base.errors import printable

MAX_CARD_BYTES = 1 << 18
MAX_NAME_LENGTH = 1000
Kind = Literal["arrays", "text", "table", "photos"]
Publishable = Literal["columns", "classes"]
_Count = Annotated[int, Field(ge=0, le=2**40)]
_Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]


class Part(BaseModel):
    """One part of a data set."""

    model_config = ConfigDict(frozen=True)

    kind: Kind
    records: _Count
    shape: tuple[_Count, ...] = Field(default=(), max_length=3)
    """Of one record, for arrays and text."""
    pixels: _Count = 0
    """Of the mean photo, rounded up to a power of two. It sets the time that the site allows itself to resize them."""


class Card(Part):
    """Its own kind and size are those of the training part."""

    name: _Name = "default"
    held_out: Part | None = None
    """The records that are set aside for evaluation, if the site has any."""
    tenth: _Count = 0
    """Otherwise, how many of the training records are set aside by a job that evaluates at the sites."""
    unlabelled: Part | None = None
    has_sensitive: bool = False
    """Whether the data has the column or the array that PIRF hides."""
    columns: tuple[_Name, ...] | None = None
    """This and `classes` are None unless the description publishes them."""
    classes: tuple[_Name, ...] | None = None
    """In the alphabet's order, and after the policy's `label_map`."""

    def describe(self) -> str:
        words = f"{self.records:,} {_records_words(self)}"
        for title, names in (("columns", self.columns), ("classes", self.classes)):
            if names is not None:
                words += f"; its {title} are {listed(names)}"
        return printable(words, 1000)


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def _records_words(part: Part) -> str:
    match part.kind:
        case "arrays":
            return f"records of {list(part.shape)}"
        case "text":
            return "windows of text"
        case "table":
            return "rows of a table"
        case "photos":
            return "photos"
        case _:
            assert_never(part.kind)
