"""What a site holds, as it was read when its files last changed, and the card that follows from that."""

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
from typing_extensions import assert_never

from fl_core.base.errors import InputError, printable
from fl_core.base.names import folded
from fl_core.data.card import MAX_CARD_BYTES, MAX_NAME_LENGTH, Card, Part, Publishable
from fl_core.data.dataset import Dataset, in_the_tenth
from fl_core.data.images.photos import Photos
from fl_core.data.readers import Source
from fl_core.data.tables.sheets import Sheet


@dataclass(frozen=True, eq=False)
class Holdings:
    train: Source
    held_out: Source | None = None
    """Without these, a job that evaluates at the sites takes a tenth of `train`."""
    unlabelled: Source | None = None
    publish: Collection[Publishable] = ()
    label_map: Mapping[str, str] = field(default_factory=dict)
    secret: bytes = field(default=b"", repr=False)

    @functools.cached_property
    def card(self) -> Card:
        """Raises InputError if the data has nothing of the kind that it is told to publish."""
        card = Card(
            **dict(part_of(self.train)),
            held_out=part_of(self.held_out) if self.held_out else None,
            tenth=0 if self.held_out else self._tenth(),
            unlabelled=part_of(self.unlabelled) if self.unlabelled else None,
            has_sensitive=_has_sensitive(self.train),
            columns=self._columns() if "columns" in self.publish else None,
            classes=self._classes() if "classes" in self.publish else None,
        )
        if len(card.model_dump_json().encode()) > MAX_CARD_BYTES:
            raise InputError(f"publish: the names are over the limit of {MAX_CARD_BYTES:,} bytes. Publish less.")
        return card

    def _tenth(self) -> int:
        train = self.train
        keys = np.array([photo.key for photo in train.files]) if isinstance(train, Photos) else None
        if isinstance(train, Dataset):
            keys = train.keys
        return int(in_the_tenth(len(train), keys, self.secret).sum())

    def _columns(self) -> tuple[str, ...]:
        if not isinstance(self.train, Sheet):
            raise InputError("publish: columns is for a table, and the data is not one. Remove it.")
        return tuple(title[:MAX_NAME_LENGTH] for title in self.train.titles if title)

    def _classes(self) -> tuple[str, ...]:
        renamed = {folded(own): theirs for own, theirs in self.label_map.items()}
        # Folded, since the spelling of one record's label would otherwise show.
        names = {folded(renamed.get(folded(name), name)) for name in _class_names(self.train)}
        return tuple(sorted(printable(name, MAX_NAME_LENGTH) for name in names))


def part_of(source: Source) -> Part:
    match source:
        case Dataset():
            return source.part
        case Sheet():
            return Part(kind="table", records=len(source))
        case Photos():
            mean = sum(photo.pixels for photo in source.files) / len(source)
            return Part(kind="photos", records=len(source), pixels=2 ** math.ceil(math.log2(max(1, mean))))
        case _:
            assert_never(source)


def _has_sensitive(source: Source) -> bool:
    match source:
        case Dataset():
            return source.sensitive is not None
        case Sheet():
            return False
        case Photos():
            return source.files[0].sensitive is not None
        case _:
            assert_never(source)


def _class_names(source: Source) -> set[str]:
    match source:
        case Dataset():
            if source.is_text or source.y.dtype.kind == "f":
                raise InputError("publish: classes needs labels that are classes, and these are not. Remove it.")
            return set(map(source.name_of, np.unique(source.y)))
        case Sheet():
            if (names := source.class_names()) is None:
                raise InputError(
                    "publish: classes reads a table's column `label`, and it has none. "
                    "Publish only the columns, or give the label's column that name."
                )
            return names
        case Photos():
            return {photo.label for photo in source.files}
        case _:
            assert_never(source)
