"""A card is all that a site says of a data set, outside a charge or a mask.

It comes from the files and their description, and never from a job. It holds no path, no value and no count by class.
A site's answer to an offer is worked out from its card, so two sites with the same card give the same answer.
"""

from collections.abc import Collection, Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import Self, assert_never

from fl_core.base.errors import InputError, printable
from fl_core.base.names import DATASET_PATTERN, DEFAULT_DATASET

MAX_CARDS = 12
# So that all of a site's cards fit in one message.
MAX_CARD_BYTES = 1 << 16
MAX_NAME_LENGTH = 1000
FEW_BLOCKS = 4
_ROUGH_BITS = 4
Kind = Literal["arrays", "text", "texts", "table", "photos", "scans"]
"""A record of `text` is a window of tokens. One of `texts` is a whole text."""
Annotation = Literal["marks", "outcomes", "masks", "arrays", "objects"]
"""The first three go with image files. Objects are whatever else a site's own reader gives."""
Publishable = Literal["columns", "classes"]
_Count = Annotated[int, Field(ge=0, le=2**40)]
_Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]


class Part(BaseModel):
    """One part of a data set."""

    model_config = ConfigDict(frozen=True)

    kind: Kind
    records: _Count
    """A volume is one record."""
    people: _Count | None = None
    """If the data says whose each record is."""
    slices: _Count = 0
    """If any record is a volume, how many pictures there are in all."""
    shape: tuple[_Count, ...] = Field(default=(), max_length=4)
    """Of one record, for arrays and text."""
    pixels: _Count = 0
    """Of the mean picture, rounded up to a power of two, and more where its compression is slow to undo.

    It sets the time that the site allows itself to resize them.
    """
    blocks: _Count = 0
    """Of a table that is held in many, rounded up to a power of two. It sets the time allowed for reading its cells."""
    needs_window: bool = False
    """Whether any file has units of its own, such as a CT's."""
    annotations: tuple[Annotation, ...] = Field(default=(), max_length=4)
    """What its labels are, besides a name or a number for each record."""
    has_classes: bool = True
    """False for image files whose layout has room only for masks or outcomes."""
    annotation_shape: tuple[_Count, ...] = Field(default=(), max_length=8)
    """Of one record's label, where each is an array."""

    def counting_people(self) -> Self:
        """With people in place of records, where it has them."""
        if self.people is None:
            return self
        return self.model_copy(update={"records": self.people, "slices": self.people if self.slices else 0})


class Card(Part):
    """Its own kind and size are those of the training part."""

    name: Annotated[str, Field(pattern=DATASET_PATTERN)] = DEFAULT_DATASET
    held_out: Part | None = None
    """The records that are set aside for evaluation, if the site has any."""
    tenth: _Count = 0
    """Otherwise, how many of the training records are set aside by a job that evaluates at the sites."""
    tenth_slices: _Count = 0
    tenth_people: _Count = 0
    rough_records: tuple[_Count, _Count] | None = None
    """Where it counts people, their records, rounded up: all of them, and those outside the tenth.

    A job under DP is priced and paced by these, so that it does not give the exact number away either.
    """
    max_records_per_person: _Count | None = None
    unlabelled: Part | None = None
    has_sensitive: bool = False
    """Whether the data has the column or the array that PIRF hides."""
    columns: tuple[_Name, ...] | None = None
    """This and `classes` are None unless the description publishes them."""
    classes: tuple[_Name, ...] | None = None
    """In the alphabet's order, and after the policy's `label_map`."""

    def published(self) -> "Card":
        """As it leaves the site."""
        card = self.counting_people()
        if self.people is not None:
            card = card.model_copy(update={"tenth": self.tenth_people, "tenth_slices": 0})
        return card.model_copy(update={"held_out": self.held_out and self.held_out.counting_people()})

    def emptied(self) -> "Card":
        """Of the same data set, while none of it can be read. A job that fitted it can still be submitted."""
        counts = {"records": 0, "slices": 0, "tenth": 0, "tenth_slices": 0, "tenth_people": 0, "rough_records": None}
        names = {"columns": None, "classes": None}
        people = None if self.people is None else 0
        return self.model_copy(update={**counts, **names, "people": people, "held_out": None, "unlabelled": None})

    def describe(self) -> str:
        words = f"{self.records:,} {_records_words(self)}"
        if self.people is not None:
            words = f"{_records_words(self)} of {self.people:,} people"
            words += f", at most {self.max_records_per_person:,} each" if self.max_records_per_person else ""
        if self.annotations:
            words += f" with {' and '.join(self.annotations)} for labels"
        if self.slices and self.people is None:
            words += f", in {self.slices:,} slices"
        if self.name != DEFAULT_DATASET:
            words = f"{self.name}: {words}"
        for title, names in (("columns", self.columns), ("classes", self.classes)):
            if names is not None:
                words += f"; its {title} are {listed(names)}"
        return printable(words, 1000)


def roughly(count: int) -> int:
    """Rounded up, by at most an eighth."""
    unit = 1 << max(0, count.bit_length() - _ROUGH_BITS)
    return -(-count // unit) * unit


def chosen_name(wanted: str | None, served: Collection[str]) -> str:
    """Which of a site's data sets a job's `dataset` means. Raises InputError if that is none."""
    if wanted is None and len(served) == 1:
        return next(iter(served))
    if (name := wanted or DEFAULT_DATASET) in served:
        return name
    problem = f"no data set '{wanted}'" if wanted else "several data sets, so the job needs a `dataset`"
    raise InputError(f"The site has {problem}. It serves {listed(sorted(served))}.")


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def _records_words(part: Part) -> str:
    match part.kind:
        case "arrays":
            return f"records of {list(part.shape)}"
        case "text":
            return "windows of text"
        case "texts":
            return "texts"
        case "table":
            return "rows of a table"
        case "photos":
            return "photos"
        case "scans":
            return "scans"
        case _:
            assert_never(part.kind)
