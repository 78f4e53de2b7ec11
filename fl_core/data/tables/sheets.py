"""A CSV with a row for each record, as people and spreadsheets save it.

The header and the rows are found when it is opened, whatever the job. So at a site the count of records
cannot tell the coordinator what a row holds. Nor can an error, since `framed_at_site` raises none. Every cell that a
job names is read in every row, and takes the same work whether or not it is among the job's values. So the time does
not depend on a guess even if it overruns what the site allowed.
"""

import csv
import dataclasses
import io
import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median_high

import numpy as np

from fl_core.base.arrays import Flags, Floats, Integers
from fl_core.base.errors import InputError
from fl_core.base.names import folded
from fl_core.data.dataset import Dataset
from fl_core.data.listing import TEST_NAMES, TRAINING_NAMES, Skipped
from fl_core.data.tables.spreadsheets import ROWS_ABOVE_THE_HEADER, SEPARATORS, read_text
from fl_core.job.framing import Framing
from fl_core.job.sections.table import Column, Table, column_name

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)(e[+-]?[0-9]+)?")
_WHOLE = re.compile(r"^([0-9]+)[.,]0+$")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")

# Longer than any name, however its accents are spelt, and than any number that people write.
_LONGEST_CELL = 400
_NO_CATEGORY = -1

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


class _BadRowError(Exception):
    pass


@dataclass(frozen=True)
class Readout:
    data: Dataset
    """Every row. One that does not fit has zeros for features."""
    lines: Integers
    fits: Flags
    skipped: list[Skipped]

    @property
    def fitting(self) -> Dataset:
        return self.data.take(np.flatnonzero(self.fits))


@dataclass(frozen=True, eq=False)
class Sheet:
    path: Path
    separator: str
    header: list[str]
    rows: list[Row]
    skipped: tuple[Skipped, ...] = ()
    titles: tuple[str, ...] = ()
    """The header as it is written."""

    @classmethod
    def read(cls, path: Path) -> "Sheet":
        text = read_text(path)
        separator = max(reversed(SEPARATORS), key=lambda separator: _rows_alike(text, separator))
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            rows = [(reader.line_num, cells) for raw in reader if any(cells := [cell.strip() for cell in raw])]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None
        start = _header_place(path, [cells for _, cells in rows[: 2 * ROWS_ABOVE_THE_HEADER]])
        titles = rows[start][1]
        return cls(
            path,
            separator,
            list(map(column_name, titles)),
            [row for row in rows[start:] if row[1] != titles],
            titles=tuple(titles),
        )

    def parts(self) -> tuple["Sheet", "Sheet | None"]:
        """The training part, and the rows that a `split` column marks for testing."""
        by_split: dict[str, list[Row]] = {}
        for row in self.rows:
            split = folded(dict(zip(self.header, row[1], strict=False)).get("split", ""))
            by_split.setdefault("" if split in TRAINING_NAMES else split, []).append(row)
        if (test_name := next((name for name in TEST_NAMES if name in by_split), None)) is None:
            return self, None
        train, test = by_split.pop("", []), by_split.pop(test_name)
        skipped = tuple(
            Skipped(self.path.name, f"line {line} is in the split '{name}', and only train and {test_name} are read")
            for name, rows in by_split.items()
            for line, _ in rows
        )
        test_part = dataclasses.replace(self, rows=test)
        return (dataclasses.replace(self, rows=train, skipped=skipped), test_part) if train else (test_part, None)

    def __len__(self) -> int:
        return len(self.rows)

    def own_framing(self) -> Framing:
        raise InputError(
            f"{self.path} reads as a table with a record in each row, so give a job with a `table`. "
            "If it lists photos, it needs a header that names the columns `file` and `label`: add the line file,label."
        )

    def framed(self, framing: Framing) -> Dataset:
        """For data that the job's own author holds."""
        found = self.readout(framing)
        if skipped := found.skipped:
            log.warning("%d rows of %s are skipped. The first: %s.", len(skipped), self.path, skipped[0].reason)
        if not found.fits.any():
            raise InputError(f"{self.path} has no row that fits the job's table. See `shieldwall data check`.")
        return found.fitting

    def framed_at_site(self, table: Table, *, numeric_labels: bool) -> tuple[Dataset, Flags, str | None]:
        """Every row, which of them fit, and why one of the others does not.

        A column that the header lacks is empty in every row. Only one reason is worked out, since even the memory that
        more took would show how many rows fit.
        """
        features, labels, fits = self._parsed(table, numeric=numeric_labels, labelled=True)
        data = Dataset(features, np.array(labels, np.float64 if numeric_labels else object))
        problem = self._problems(table, [int(fits.argmin())], numeric=numeric_labels, labelled=True)
        return data, fits, problem[0].reason if problem else None

    def readout(self, framing: Framing, *, labelled: bool = True) -> Readout:
        if (table := framing.table) is None:
            raise _needs_header(self.path)
        self._require_columns([column.name for column in table.columns] + [table.label] * labelled)
        numeric = framing.numeric_labels
        features, labels, fits = self._parsed(table, numeric=numeric, labelled=labelled)
        skipped = [
            *self.skipped,
            *self._problems(table, np.flatnonzero(~fits).tolist(), numeric=numeric, labelled=labelled),
        ]
        sites = self.column("site")
        data = Dataset(features, np.array(labels), sites=np.array(sites) if any(sites) else None)
        return Readout(data, np.array([line for line, _ in self.rows]), fits, skipped)

    def column(self, name: str) -> list[str]:
        place = self._place_of(name)
        return [_cell_at(cells, place) for _, cells in self.rows]

    def class_names(self) -> set[str] | None:
        """Those in the column `label`, if there is one."""
        if self._place_of("label") is None:
            return None
        return {_WHOLE.sub(r"\1", cell) for cell in self.column("label") if cell}

    def _place_of(self, name: str) -> int | None:
        """None for a column that the header lacks, or has twice."""
        wanted = column_name(name)
        return self.header.index(wanted) if self.header.count(wanted) == 1 else None

    def _parsed(self, table: Table, *, numeric: bool, labelled: bool) -> tuple[Floats, list[str | float], Flags]:
        """The features, the labels, and which rows fit. A row that does not fit has zeros for features."""
        features = np.zeros((len(self), table.width), np.float32)
        fits = np.array([not any(cells[len(self.header) :]) for _, cells in self.rows], np.bool_)
        start = 0
        for column in table.columns:
            values = np.array(self._read(column.name, self._reader_of(column), math.nan), np.float64)
            if column.range:
                low, high = column.range
                fits &= ~np.isnan(values)
                features[:, start] = (np.nan_to_num(values).clip(low, high) - low) / (high - low)
            else:
                fits &= values >= 0
                features[:, start : start + column.width] = values[:, None] == np.arange(column.width)
            start += column.width
        labels: list[str | float] = [0] * len(self)
        if labelled:
            labels = self._read(table.label, self._label_reader(table, numeric=numeric), math.nan if numeric else "")
            fits &= ~np.isnan(labels) if numeric else np.array(list(map(bool, labels)), np.bool_)
        features *= fits[:, None]
        return features, labels, fits

    def _read(self, name: str, read: Callable[[str], str | float], blank: str | float) -> list[str | float]:
        """One column, with `blank` for each cell that is empty or malformed."""
        place = self._place_of(name)
        values = []
        for _, cells in self.rows:
            try:
                values.append(read(_filled_cell(cells, place, name)))
            except _BadRowError:
                values.append(blank)
        return values

    def _problems(self, table: Table, rows: Sequence[int], *, numeric: bool, labelled: bool) -> list[Skipped]:
        """The first fault of each of those rows that has one."""
        readers = [(column.name, self._reader_of(column), column.values) for column in table.columns]
        readers += [(table.label, self._label_reader(table, numeric=numeric), None)] * labelled
        places = [self._place_of(name) for name, _, _ in readers]
        found = []
        for line, cells in (self.rows[row] for row in rows):
            try:
                if any(cells[len(self.header) :]):
                    raise _BadRowError("has more cells than the header; put quotes round one that holds the separator")
                for (name, read, categories), place in zip(readers, places, strict=True):
                    cell = _filled_cell(cells, place, name)
                    if read(cell) == _NO_CATEGORY and categories:
                        raise _BadRowError(f"has {cell!r:.40} for {name}, which is not among the job's values")
            except _BadRowError as error:
                found.append(Skipped(self.path.name, f"line {line} {error}"))
        return found

    def _require_columns(self, wanted: Sequence[str]) -> None:
        counts = Counter(self.header)
        if missing := [name for name in wanted if not counts[column_name(name)]]:
            raise InputError(f"{self.path} has no column {', '.join(map(repr, missing[:8]))} in its header.")
        if repeated := [name for name in (*wanted, "split", "site") if counts[column_name(name)] > 1]:
            raise InputError(f"{self.path} has two columns called '{repeated[0]}'. Rename one.")

    def _reader_of(self, column: Column) -> Callable[[str], str | float]:
        """From a cell to its number, or to its place among the column's categories."""
        if column.values is None:
            return lambda cell: self._number(cell, column.name)
        places = {folded(value): place for place, value in enumerate(column.values)}
        return lambda cell: places.get(folded(cell), _NO_CATEGORY)

    def _label_reader(self, table: Table, *, numeric: bool) -> Callable[[str], str | float]:
        if numeric:
            return lambda cell: self._number(cell, table.label)
        # Some programs write the class 1 as 1.0.
        return lambda cell: _WHOLE.sub(r"\1", cell)

    def _number(self, cell: str, name: str) -> float:
        """A comma is a decimal one, unless it could as well mark thousands."""
        plain = unicodedata.normalize("NFKC", cell).lower().replace("−", "-")
        if self.separator != ";" and _THOUSANDS.fullmatch(plain):
            raise _BadRowError(f"has {cell!r} for {name}, where the comma could mark thousands or decimals")
        if not _NUMBER.fullmatch(plain) or not math.isfinite(number := float(plain.replace(",", "."))):
            raise _BadRowError(f"has {cell!r:.40} for {name}, which is not a plain number")
        return number


def _needs_header(path: Path) -> InputError:
    return InputError(
        f"{path} has no header that names the columns `file` and `label`. If it lists photos, add the line: "
        "file,label. If its rows are the records, name its columns in a header, and give a job with a `table`."
    )


def _header_place(path: Path, rows: list[list[str]]) -> int:
    """The first row that is as wide and about as full as most, with others below it. A title above it is neither."""
    filled = [[place for place, cell in enumerate(cells) if cell] for cells in rows]
    last, count = (median_high(map(measure, filled or [[0]])) for measure in (max, len))
    for place, own in enumerate(filled[:-1]):
        if own[-1] >= last and len(own) >= max(2, count - 1):
            if 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in rows[place]) < len(own):
                return place
            break
    raise _needs_header(path) if rows[1:] else InputError(f"{path} has no header, or no rows below it.")


def _cell_at(cells: list[str], place: int | None) -> str:
    return cells[place] if place is not None and place < len(cells) else ""


def _filled_cell(cells: list[str], place: int | None, name: str) -> str:
    if not (cell := _cell_at(cells, place)):
        raise _BadRowError(f"has no {name}")
    if len(cell) > _LONGEST_CELL:
        raise _BadRowError(f"has over {_LONGEST_CELL} characters for {name}")
    return cell


def _rows_alike(text: str, separator: str) -> int:
    """How many of the first rows have the commonest number of cells, if that is more than one."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        reader = csv.reader(io.StringIO(text[: 1 << 22], newline=""), delimiter=separator, skipinitialspace=True)
        widths.update(len(cells) for cells in islice(reader, 2 * ROWS_ABOVE_THE_HEADER) if len(cells) > 1)
    return max(widths.values(), default=0)
