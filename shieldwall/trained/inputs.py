"""The records that `predict` is given, prepared as they are in training. They need no labels."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.data import layouts
from fl_core.data.description import Description, described, is_description
from fl_core.data.images.decoding import decode_all, pieces_of
from fl_core.data.images.folders import files_under
from fl_core.data.images.photos import Photos
from fl_core.data.listing import Cause, DamagedFileError, Skipped
from fl_core.data.readers import open_unlabelled
from fl_core.data.sources import framed
from fl_core.data.streamed import scaled
from fl_core.data.tables import framing as table_framing
from fl_core.data.tables.findings import require_columns
from fl_core.data.tables.formats.table import read_grid
from fl_core.data.tables.sheets import Sheet
from fl_core.job.framing import Framing

log = logging.getLogger(__name__)

_EMPTY_FOLDER = Cause("it is an empty folder", "Give one with images in it.")


class Input(NamedTuple):
    file: str
    """With its line, its slice or its place, where the file has several records."""
    id: str
    values: Floats


def inputs_in(given: Sequence[str], framing: Framing, id_column: str | None, skipped: list[Skipped]) -> Iterator[Input]:
    if framing.vocabulary:
        raise InputError("The model takes text, and not an image or a row. Use `shieldwall.load_model`.")
    if id_column and not framing.table:
        raise InputError("--id names a column of a table, and the model takes none. Leave it out.")
    loose = Photos(Path())
    for name in given:
        description = described(name)
        if description.reader or name.lower().endswith(".npz"):
            if id_column:
                raise InputError(f"--id names a column of a table, and {name} is not one. Leave it out.")
            yield from _whole_data_set(name, framing, skipped)
        elif framing.table:
            for path in description.path:
                yield from _rows(path, description, framing, id_column, skipped)
        elif is_description(Path(name)) or name.lower().endswith((".csv", ".tsv")):
            yield from _whole_data_set(name, framing, skipped)
        else:
            _add_files(name, loose)
    # Together, since the files of one series may have been given one by one.
    loose.inspect()
    yield from _images(loose, framing, skipped)


def _rows(
    file: str, description: Description, framing: Framing, id_column: str | None, skipped: list[Skipped]
) -> Iterator[Input]:
    path = Path(os.path.expanduser(file))
    if path.is_dir():
        raise InputError(f"{path} is a folder, and the model takes the rows of a table. Give the table's file.")
    try:
        with layouts.explained(path):
            sheet = Sheet.of(read_grid(path, description), description)
    except DamagedFileError as error:
        skipped.append(error.of(file))
        return
    places = [f"{file}:{line}" for block in sheet.blocks for line in block.lines.tolist()]
    ids = places
    if id_column:
        require_columns(sheet, [id_column])
        ids = [cell for cells in sheet.column(id_column) for cell in cells.text().to_pylist()]
    found = table_framing.readout(sheet, framing, labelled=False)
    skipped += found.skipped
    for warning in found.warnings:
        log.warning("%s: %s", file, warning)
    for row, values in zip(np.asarray(found.rows), found.data.array(), strict=True):
        yield Input(places[row], ids[row], values)


def _whole_data_set(name: str, framing: Framing, skipped: list[Skipped]) -> Iterator[Input]:
    source = open_unlabelled(name)
    if isinstance(source, Photos):
        yield from _images(source, framing, skipped)
        return
    data = framed(source, framing)
    for row in range(len(data)):
        yield Input(f"{name}[{row}]", f"{name}[{row}]", data.pixels(np.array([row]))[0])


def _add_files(name: str, photos: Photos) -> None:
    if not os.path.isdir(name):
        photos.add(name, "")
    elif inside := list(files_under(Path(name), photos.skipped)):
        for file in inside:
            photos.add(os.path.join(name, file), "")
    else:
        photos.skipped.append(_EMPTY_FOLDER.of(name))


def _images(photos: Photos, framing: Framing, skipped: list[Skipped]) -> Iterator[Input]:
    skipped += photos.skipped
    if photos and not (framing.takes_images or framing.takes_volumes):
        raise InputError(f"The model takes {list(framing.shape)}, and not an image. Give it an .npz with an array x.")
    for batch in decode_all(photos.root, pieces_of(photos.records(), framing), framing):
        for piece, found in batch:
            if isinstance(found, Skipped):
                skipped.append(found)
                continue
            file = piece.first.name if photos.root == Path() else str(photos.root / piece.first.name)
            for number, pixels in enumerate(found.inputs, 1):
                name = f"{file}:{number}" if len(found.inputs) > 1 else file
                yield Input(name, name, scaled(pixels))
