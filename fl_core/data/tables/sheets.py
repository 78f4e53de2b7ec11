"""A CSV with a row for each record, as people and spreadsheets save it.

The header and the rows are found when it is opened, whatever the job. So at a site, neither a refusal
nor the count of records can tell the coordinator what a row holds.
"""

import csv
import dataclasses
import io
import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median_high

import numpy as np

from fl_core.base.arrays import Flags, Integers
from fl_core.base.errors import InputError
from fl_core.base.names import folded
from fl_core.data.dataset import Dataset
from fl_core.data.listing import TEST_NAMES, TRAINING_NAMES, Skipped
from fl_core.data.tables.spreadsheets import ROWS_ABOVE_THE_HEADER, SEPARATORS, read_text
from fl_core.job.framing import Framing
from fl_core.job.sections.table import Column, Table, column_name

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


class _BadRowError(Exception):
    pass


@dataclass(frozen=True)
class Readout:
    data: Dataset
    """Every row. One that does not fit has zeros for features, and no label."""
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
        return cls(path, separator, list(map(column_name, titles)), [row for row in rows[start:] if row[1] != titles])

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
        raise _needs_header(self.path)

    def framed(self, framing: Framing) -> Dataset:
        """For data that the job's own author holds."""
        if not len(data := self._warned(framing).fitting):
            raise InputError(f"{self.path} has no row that fits the job's table. See `shieldwall data check`.")
        return data

    def framed_at_site(self, framing: Framing) -> Dataset:
        """A row that does not fit stays, with no weight. The count of those that fit would answer any query."""
        return self._warned(framing).data

    def readout(self, framing: Framing, *, labelled: bool = True) -> Readout:
        if (table := framing.table) is None:
            raise _needs_header(self.path)
        self._require_columns([column.name for column in table.columns] + [table.label] * labelled)
        features, fits = np.zeros((len(self), table.width), np.float32), np.zeros(len(self), np.bool_)
        labels: list[str | float] = [math.nan if framing.numeric_labels else ""] * len(self)
        sites, skipped = [], list(self.skipped)
        for place, (line, cells) in enumerate(self.rows):
            named = dict(zip(self.header, cells, strict=False))
            sites.append(named.get("site", ""))
            try:
                if any(cells[len(self.header) :]):
                    raise _BadRowError("has more cells than the header; put quotes round one that holds the separator")
                values = [value for column in table.columns for value in self._features(column, named)]
                labels[place] = self._label(table, named, numeric=framing.numeric_labels) if labelled else 0
                features[place], fits[place] = values, True
            except _BadRowError as error:
                skipped.append(Skipped(self.path.name, f"line {line} {error}"))
        data = Dataset(features, np.array(labels), sites=np.array(sites) if any(sites) else None)
        return Readout(data, np.array([line for line, _ in self.rows]), fits, skipped)

    def _warned(self, framing: Framing) -> Readout:
        if skipped := (found := self.readout(framing)).skipped:
            log.warning("%d rows of %s are skipped. The first: %s.", len(skipped), self.path, skipped[0].reason)
        return found

    def _require_columns(self, wanted: Sequence[str]) -> None:
        counts = Counter(self.header)
        if missing := [name for name in wanted if not counts[column_name(name)]]:
            raise InputError(f"{self.path} has no column {', '.join(map(repr, missing[:8]))} in its header.")
        if repeated := [name for name in (*wanted, "split", "site") if counts[column_name(name)] > 1]:
            raise InputError(f"{self.path} has two columns called '{repeated[0]}'. Rename one.")

    def _features(self, column: Column, named: dict[str, str]) -> list[float]:
        cell = _cell(named, column.name)
        if column.range:
            low, high = column.range
            return [min(1.0, max(0.0, (self._number(cell, column.name) - low) / (high - low)))]
        if not any(flags := [float(folded(cell) == folded(value)) for value in column.values or ()]):
            raise _BadRowError(f"has {cell!r:.40} for {column.name}, which is not among the job's values")
        return flags

    def _label(self, table: Table, named: dict[str, str], *, numeric: bool) -> str | float:
        cell = _cell(named, table.label)
        # Some programs write the class 1 as 1.0.
        return self._number(cell, table.label) if numeric else re.sub(r"^([0-9]+)[.,]0+$", r"\1", cell)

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


def _cell(named: dict[str, str], name: str) -> str:
    if not (cell := named.get(column_name(name), "")):
        raise _BadRowError(f"has no {name}")
    return cell


def _rows_alike(text: str, separator: str) -> int:
    """How many of the first rows have the commonest number of cells, if that is more than one."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        reader = csv.reader(io.StringIO(text[: 1 << 22], newline=""), delimiter=separator, skipinitialspace=True)
        widths.update(len(cells) for cells in islice(reader, 2 * ROWS_ABOVE_THE_HEADER) if len(cells) > 1)
    return max(widths.values(), default=0)
