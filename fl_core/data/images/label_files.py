"""A CSV of files and their labels, as people and spreadsheets save it."""

import csv
import io
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PureWindowsPath

from fl_core.base.errors import InputError
from fl_core.base.names import folded
from fl_core.data.images.folders import files_under
from fl_core.data.images.photos import Photos
from fl_core.data.listing import TEST_NAMES, TRAINING_NAMES, Skipped
from fl_core.data.tables.spreadsheets import ROWS_ABOVE_THE_HEADER, SEPARATORS, read_text
from fl_core.job.sections.table import column_name

SUFFIXES = (".csv", ".tsv", ".txt")
# The first name of each is ours, and wins over the others.
_COLUMNS = {
    "file": ("file", "filename", "filepath", "path", "image", "imagename", "imagepath", "imagefile", "photo"),
    "label": ("label", "labels", "class", "classname", "category"),
    "site": ("site",),
    "split": ("split",),
    "sensitive": ("sensitive",),
}


class NoHeaderError(InputError):
    pass


@dataclass(frozen=True)
class _Row:
    line: int
    file: str
    label: str
    site: str = ""
    split: str = ""
    sensitive: str | None = None
    overflows: bool = False


def read_label_file(path: Path) -> tuple[Photos, Photos]:
    """The training part, and the rows that a `split` column marks for testing."""
    rows, finder = list(_rows(path)), _Finder(path.parent)
    train, test = Photos(path.parent), Photos(path.parent)
    test_name = next((name for name in TEST_NAMES if any(folded(row.split) == name for row in rows)), None)
    listed: dict[str, list[_Row]] = {}
    for row in rows:
        found = finder.find(row.file) if row.file else []
        if problem := _problem(row, found, test_name):
            train.skipped.append(Skipped(row.file or path.name, f"line {row.line} {problem}"))
        else:
            listed.setdefault(found[0], []).append(row)
    # A file counts once. Twice would double what differential privacy lets it give away.
    for name, (row, *repeats) in listed.items():
        for repeat in repeats:
            train.skipped.append(Skipped(name, f"line {repeat.line} repeats line {row.line}"))
        if len({(folded(own.label), folded(own.split)) for own in (row, *repeats)}) > 1:
            train.skipped.append(Skipped(name, f"line {row.line} is contradicted by a later one"))
        else:
            (test if folded(row.split) == test_name else train).add(name, row.label, row.site, row.sensitive)
    return train, test


def _problem(row: _Row, found: list[str], test_name: str | None) -> str | None:
    if row.overflows:
        return "has more cells than the header; put quotes round a cell that holds the separator"
    if not (row.file and row.label):
        return f"has no {'label' if row.file else 'file'}"
    if folded(row.split) not in ("", *TRAINING_NAMES, test_name):
        return f"is in the split '{row.split}', and only train and {test_name or 'test'} are read"
    if len(found) != 1:
        return f"could mean {found[0]} or {found[1]}" if found else "names a file that is not there"
    return None


def _rows(path: Path) -> Iterator[_Row]:
    text = read_text(path)
    separator, header_line, header = _header(path, text)
    places = _places(path, header)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if reader.line_num <= header_line or not any(cells) or list(map(column_name, cells)) == header:
                continue
            values = {key: cells[place] if place < len(cells) else "" for key, place in places.items()}
            if any("\n" in value or "\r" in value for value in values.values()):
                raise InputError(f"{path}, line {reader.line_num}: a cell runs over several lines. Close its quote.")
            yield _Row(reader.line_num, overflows=any(cells[len(header) :]), **values)
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None


def _header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The separator is the one under which a line reads as a header. Returns it, that line's number and its names."""
    for number, line in enumerate(islice(io.StringIO(text, newline=""), ROWS_ABOVE_THE_HEADER), 1):
        for separator in SEPARATORS:
            with suppress(csv.Error):
                names = list(map(column_name, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
                if all(set(names).intersection(_COLUMNS[key]) for key in ("file", "label")):
                    return separator, number, names
    raise NoHeaderError(f"{path} has no header that names the columns `file` and `label`. Add the line: file,label")


def _places(path: Path, header: list[str]) -> dict[str, int]:
    places: dict[str, int] = {}
    for key, names in _COLUMNS.items():
        found = [place for place, name in enumerate(header) if name in ((key,) if key in header else names)]
        if len(found) > 1:
            raise InputError(
                f"{path}: columns {found[0] + 1} and {found[1] + 1} could each be the {key}. Call just one `{key}`."
            )
        if found:
            places[key] = found[0]
    return places


class _Finder:
    """Finds a row's file, which may have been written on Windows, in another letter case or in another folder."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_name: dict[str, list[str]] | None = None

    def find(self, written: str) -> list[str]:
        """The paths from the root that it could mean."""
        exact = os.path.join(self._root, written.replace("\\", "/"))
        if os.path.isfile(exact):
            return [os.path.relpath(exact, self._root)]
        if self._by_name is None:
            self._by_name = {}
            for name in files_under(self._root, []):
                self._by_name.setdefault(folded(os.path.basename(name)), []).append(name)
        path = PureWindowsPath(folded(written))
        found = {name: tuple(folded(name).split("/")) for name in self._by_name.get(path.name, [])}
        # Never by the last name alone: a missing cat/1.jpg must not become dog/1.jpg.
        if path.anchor:
            inside = [name for name, parts in found.items() if path.parts[-len(parts) :] == parts]
            return [name for name in inside if len(found[name]) == max(len(found[other]) for other in inside)]
        ending = [name for name, parts in found.items() if parts[-len(path.parts) :] == path.parts]
        return [name for name in ending if found[name] == path.parts] or ending
