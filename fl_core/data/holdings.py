"""What a site holds, as it was read when its files last changed, and the card that follows from that."""

import functools
import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from typing_extensions import assert_never

from fl_core.base.arrays import Flags, Integers
from fl_core.base.errors import InputError, printable
from fl_core.base.names import DEFAULT_DATASET, folded
from fl_core.data.card import MAX_CARD_BYTES, MAX_NAME_LENGTH, Card, Publishable, roughly
from fl_core.data.dataset import Dataset, in_the_tenth
from fl_core.data.images.framing import has_sensitive
from fl_core.data.images.photos import Photos
from fl_core.data.matching import JOINER, LabelMap
from fl_core.data.sources import Source, part_of
from fl_core.data.tables.grid import Flaw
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
    name: str = DEFAULT_DATASET
    features_folder: Path | None = None
    """Without one, a frozen model's features are kept in memory."""
    file_stamps: bytes = b""
    """A hash of the sizes and times of the files, but for photos, which have stamps of their own."""
    max_records_per_person: int | None = None
    """If the training and the held-out records have each been cut down to that."""

    @property
    def parts(self) -> list[Source]:
        return [part for part in (self.train, self.held_out, self.unlabelled) if part is not None]

    @property
    def photos(self) -> list[Photos]:
        """The parts that are image files."""
        return [part for part in self.parts if isinstance(part, Photos)]

    @functools.cached_property
    def edition(self) -> bytes:
        """It changes whenever a record's file does."""
        stamps = [photo.stamp for part in self.photos for photo in part.files]
        return hashlib.sha256(b"".join([self.file_stamps, *stamps])).digest()[:8]

    @property
    def has_reader(self) -> bool:
        return any(isinstance(part, Dataset) and part.is_live for part in (self.train, self.held_out))

    @functools.cached_property
    def card(self) -> Card:
        """Raises InputError if the data has nothing of the kind that it is told to publish."""
        slices, people = _slices_and_people(self.train)
        is_held_out = self._in_the_tenth(len(slices), people)
        tenth = slices[is_held_out]
        part = part_of(self.train)
        card = Card(
            **dict(part),
            name=self.name,
            held_out=part_of(self.held_out) if self.held_out else None,
            tenth=len(tenth),
            tenth_slices=int(tenth.sum()) if part.slices else 0,
            tenth_people=0 if people is None else len(np.unique(people[is_held_out])),
            rough_records=None if people is None else (roughly(part.records), roughly(part.records - len(tenth))),
            max_records_per_person=self.max_records_per_person,
            unlabelled=part_of(self.unlabelled) if self.unlabelled else None,
            has_sensitive=_has_sensitive(self.train),
            columns=self._columns() if "columns" in self.publish else None,
            classes=self._classes() if "classes" in self.publish else None,
        )
        if len(card.model_dump_json().encode()) > MAX_CARD_BYTES:
            raise InputError(f"publish: the names are over the limit of {MAX_CARD_BYTES:,} bytes. Publish less.")
        return card

    def _in_the_tenth(self, records: int, people: Integers | None) -> Flags:
        if self.held_out:
            return np.zeros(records, np.bool_)
        return in_the_tenth(records, _record_keys(self.train) if people is None else people, self.secret)

    def _columns(self) -> tuple[str, ...]:
        if not isinstance(self.train, Sheet):
            raise InputError("publish: columns is for a table, and the data is not one. Remove it.")
        return tuple(title[:MAX_NAME_LENGTH] for title in self.train.titles)

    def _classes(self) -> tuple[str, ...]:
        renamed = LabelMap(self.label_map)
        labels = map(renamed, _class_names(self.train))
        # Folded and split, since one record's spelling, or its combination of classes, would otherwise show.
        names = {folded(name) for label in labels for name in label.split(JOINER)} - {""}
        return tuple(sorted(printable(name, MAX_NAME_LENGTH) for name in names))


def _record_keys(source: Source) -> Integers | None:
    """In the order of `_slices_and_people`."""
    if isinstance(source, Photos):
        return np.array([record.key for record in source.records()])
    if isinstance(source, Dataset) and source.keys is not None:
        return np.unique(source.keys)
    return None


def _slices_and_people(source: Source) -> tuple[Integers, Integers | None]:
    """For each record, how many slices it has, and whose it is."""
    if isinstance(source, Photos):
        records = source.records()
        people = None if source.people is None else np.array([source.people[record.key] for record in records])
        return np.array([record.slices for record in records]), people
    if isinstance(source, Dataset) and source.keys is not None:
        _, firsts, slices = np.unique(source.keys, return_index=True, return_counts=True)
        return slices, None if source.people is None else source.people[firsts]
    return np.ones(len(source), np.int64), source.people


def _has_sensitive(source: Source) -> bool:
    match source:
        case Dataset():
            return source.sensitive is not None
        case Sheet():
            return False
        case Photos():
            return has_sensitive(source)
        case _:
            assert_never(source)


def _class_names(source: Source) -> set[str]:
    match source:
        case Dataset():
            if source.is_text or source.y.dtype.kind == "f" or source.annotations is not None:
                raise InputError("publish: classes needs labels that are classes, and these are not. Remove it.")
            return set(map(source.name_of, np.unique(source.y)))
        case Sheet():
            return _classes_of_table(source)
        case Photos():
            return {photo.label for photo in source.files}
        case _:
            assert_never(source)


def _classes_of_table(sheet: Sheet) -> set[str]:
    """Only a job says which column holds the labels, so a site that publishes them must say so too."""
    if not any(sheet.column("label")):
        if sheet.label_map:
            return set(sheet.label_map.values())
        raise InputError(
            "publish: classes reads a table's column `label`, and it has none. "
            "Give the label's column that name with `rename`, give a label_map, or publish only the columns."
        )
    written = set()
    for block in sheet.blocks:
        if cells := block.column("label"):
            # In a row of another width, the cell may be a neighbouring column's.
            is_sound = (block.flaws == Flaw.NONE) & ~cells.is_empty()
            written.update(cells.text().filter(is_sound).unique().to_pylist())
    return set(map(LabelMap(sheet.label_map), written))
