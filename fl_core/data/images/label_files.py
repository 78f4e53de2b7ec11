"""A table that lists image files with their labels: in one column, or in a 0/1 column for each class."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from fl_core.base.errors import InputError, printable
from fl_core.base.names import folded
from fl_core.data.description import Description
from fl_core.data.images.finder import Finder
from fl_core.data.images.photos import Photos
from fl_core.data.listing import TEST_NAMES, TRAINING_NAMES, Cause, other_part
from fl_core.data.tables.cells import Cells, MissingValues
from fl_core.data.tables.grid import FLAW_CAUSES, Chunk, Flaw, Grid
from fl_core.data.tables.header import FILE_NAMES, LABEL_NAMES, ROWS_LOOKED_AT
from fl_core.job.sections.table import column_name

_COLUMNS = {
    "file": FILE_NAMES,
    "label": LABEL_NAMES,
    "site": ("site",),
    "split": ("split",),
    "sensitive": ("sensitive",),
}
_IMAGE_ID = "imageid"
OR_A_TABLE = "If its rows are the records themselves, say `kind: table` in a data description."
_NO_FILE = Cause("has no file", "Name one, or remove the row.")
_NO_LABEL = Cause("has no label", "A record needs a label.")
_NOT_ONE_CLASS = Cause("does not have 1 for one class and 0 for the others", "A record needs exactly one class.")
_NOT_THERE = Cause("names a file that is not there", "Put the images in the label file's folder, or below it.")
_TWO_FILES = Cause("could mean two files", "Write its folder and its suffix too.")
_REPEATED = Cause("repeats an earlier line", "The file is used once, so there is nothing to do.")
_CONTRADICTED = Cause("is contradicted by a later one", "Remove the line that is wrong.")


@dataclass(frozen=True)
class _Row:
    line: int
    file: str
    label: str = ""
    site: str = ""
    split: str = ""
    sensitive: str | None = None
    fault: Cause | None = None


def is_label_file(grid: Grid, description: Description) -> bool:
    if description.kind:
        return description.kind == "photos"
    names = set(map(column_name, grid.titles))
    files = names.intersection(FILE_NAMES)
    if not files:
        return False
    if not names.intersection(LABEL_NAMES):
        return _has_a_column_for_each_class(grid) and _names_images(grid)
    # A table of measurements may well have an id for each image.
    return files != {_IMAGE_ID} or _names_images(grid)


def read_label_file(grid: Grid, description: Description) -> tuple[Photos, Photos]:
    """The training part, and the rows that a `split` column marks for testing."""
    if description.value_map:
        raise InputError(f"value_map is for a table of records, and {grid.path} lists images. Use label_map.")
    return _listed(grid, list(_rows(grid, description)), Finder(grid.path.parent))


def _has_a_column_for_each_class(grid: Grid) -> bool:
    """Only if it holds nothing else. `kind` settles any other case."""
    return 1 < len(_class_places(grid)) == len(_other_places(grid))


def _names_images(grid: Grid) -> bool:
    finder = Finder(grid.path.parent)
    places = (place for place, title in enumerate(grid.titles) if column_name(title) in FILE_NAMES)
    return any(cell and finder.find(cell) for place in places for cell in _first_cells(grid, place))


def _first_cells(grid: Grid, place: int) -> list[str]:
    first = grid.first_chunk()
    return first.columns[place][:ROWS_LOOKED_AT].to_pylist() if first else []


def _other_places(grid: Grid) -> list[int]:
    taken = {"", *chain.from_iterable(_COLUMNS.values())}
    return [place for place, title in enumerate(grid.titles) if column_name(title) not in taken]


def _class_places(grid: Grid) -> list[int]:
    """Those of the other columns that hold mostly 0 and 1. So an age or an id is no class."""
    columns = {place: _first_cells(grid, place) for place in _other_places(grid)}
    marks = {place: sum(grid.notation.number(cell) in (0, 1) for cell in own) for place, own in columns.items()}
    return [place for place, own in columns.items() if 2 * marks[place] > len(own)]


def _places(grid: Grid) -> dict[str, int]:
    header = list(map(column_name, grid.titles))
    places: dict[str, int] = {}
    for key, names in _COLUMNS.items():
        # An id stands for the file only where nothing else does.
        candidates = ((key,), tuple(name for name in names if name != _IMAGE_ID), names)
        wanted = next((own for own in candidates if set(own).intersection(header)), ())
        found = [place for place, name in enumerate(header) if name in wanted]
        if len(found) > 1:
            raise InputError(
                f"{grid.path}: columns {found[0] + 1} and {found[1] + 1} could each be the {key}. "
                f"Call just one `{key}`, or `rename` one in a data description. {OR_A_TABLE}"
            )
        if found:
            places[key] = found[0]
    if "file" not in places or ("label" not in places and len(_class_places(grid)) < 2):
        raise InputError(
            f"{grid.path} has no header that names the columns `file` and `label`. Use `rename` in a data description."
        )
    return places


def _rows(grid: Grid, description: Description) -> Iterator[_Row]:
    places = _places(grid)
    classes = [] if "label" in places else _class_places(grid)
    missing = MissingValues(description.missing_in("label"), grid.notation)
    for chunk in grid.chunks:
        columns = {key: chunk.columns[place].to_pylist() for key, place in places.items()}
        if "label" in places:
            labels = _written_labels(Cells.of(chunk.columns[places["label"]], grid.notation, missing))
        else:
            labels = _marked_labels(grid, chunk, classes, missing)
        for row, (label, fault) in enumerate(labels):
            cells = {key: column[row] for key, column in columns.items()} | {"label": label}
            flaw = Flaw(chunk.flaws[row])
            if any("\n" in cell or "\r" in cell for cell in cells.values()):
                flaw = Flaw.MISQUOTED
            yield _Row(int(chunk.lines[row]), fault=FLAW_CAUSES.get(flaw, fault), **cells)


def _written_labels(cells: Cells) -> Iterator[tuple[str, Cause | None]]:
    """A class may be called NA, so only an empty cell and the description's `missing` are no label."""
    for label, is_empty in zip(cells.text().to_pylist(), cells.is_empty(), strict=True):
        yield ("", _NO_LABEL) if is_empty else (label, None)


def _marked_labels(
    grid: Grid, chunk: Chunk, places: list[int], missing: MissingValues
) -> Iterator[tuple[str, Cause | None]]:
    marks = np.stack([Cells.of(chunk.columns[place], grid.notation, missing).numbers() for place in places], axis=1)
    has_one = ((marks == 1).sum(axis=1) == 1) & ((marks == 0).sum(axis=1) == len(places) - 1)
    for is_clear, marked in zip(has_one, (marks == 1).argmax(axis=1), strict=True):
        yield (grid.titles[places[marked]], None) if is_clear else ("", _NOT_ONE_CLASS)


def _listed(grid: Grid, rows: list[_Row], finder: Finder) -> tuple[Photos, Photos]:
    train, test = Photos(grid.path.parent), Photos(grid.path.parent)
    splits = {folded(row.split) for row in rows}
    test_name = next((name for name in TEST_NAMES if name in splits), None)
    listed: dict[str, list[_Row]] = {}
    for row in rows:
        found = finder.find(row.file) if row.file and row.fault not in FLAW_CAUSES.values() else []
        if problem := _problem(row, found, test_name):
            cause, words = problem
            train.skipped.append(cause.of(printable(row.file).strip() or grid.path.name, f"line {row.line} {words}"))
        else:
            for name in finder.files_of(found[0]):
                listed.setdefault(name, []).append(row)
    # A file counts once. Twice would double what differential privacy lets it give away.
    for name, (row, *repeats) in listed.items():
        for repeat in repeats:
            train.skipped.append(_REPEATED.of(name, f"line {repeat.line} repeats line {row.line}"))
        if len({(folded(own.label), folded(own.split)) for own in (row, *repeats)}) > 1:
            train.skipped.append(_CONTRADICTED.of(name, f"line {row.line} {_CONTRADICTED.words}"))
        else:
            (test if folded(row.split) == test_name else train).add(name, row.label, row.site, row.sensitive)
    return train, test


def _problem(row: _Row, found: list[str], test_name: str | None) -> tuple[Cause, str] | None:
    if cause := row.fault or (None if row.file else _NO_FILE):
        return cause, cause.words
    if folded(row.split) not in ("", *TRAINING_NAMES, test_name):
        cause = other_part(test_name)
        return cause, f"is in the split '{row.split}', and {cause.words}"
    if len(found) > 1:
        return _TWO_FILES, f"could mean {found[0]} or {found[1]}"
    return None if found else (_NOT_THERE, _NOT_THERE.words)
