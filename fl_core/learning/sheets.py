"""A CSV with a row for each record, as people and spreadsheets save it.

What could refuse the whole file is found when it is opened. Fitting it to a job only ever skips rows,
so that no refusal sent to the coordinator depends on what a row holds.
"""

import csv
import dataclasses
import io
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from fl_core.arrays import Floats
from fl_core.errors import InputError
from fl_core.framing import Framing
from fl_core.learning.dataset import Dataset
from fl_core.learning.images.folders import TEST_NAMES, TRAINING_NAMES
from fl_core.learning.images.photos import Skipped
from fl_core.learning.spreadsheets import ROWS_ABOVE_THE_HEADER, SEPARATORS, read_text
from fl_core.names import folded
from fl_core.table import Column, Table, column_name

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


class _BadRowError(Exception):
    pass


@dataclass(frozen=True)
class Readout:
    features: Floats
    lines: list[int]
    labels: list[str | float]
    sites: list[str]
    skipped: list[Skipped]


@dataclass(frozen=True, eq=False)
class Sheet:
    path: Path
    separator: str
    rows: list[Row]
    """Those that are not empty, with the header and anything above it."""
    test_part: bool = False

    @classmethod
    def read(cls, path: Path) -> tuple["Sheet", "Sheet | None"]:
        """The training part, and the rows that a `split` column marks for testing."""
        text = read_text(path)
        separator = max(reversed(SEPARATORS), key=lambda separator: _rows_alike(text, separator))
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            rows = [(reader.line_num, cells) for raw in reader if any(cells := [cell.strip() for cell in raw])]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None
        sheet = cls(path, separator, rows)
        return sheet, dataclasses.replace(sheet, test_part=True) if sheet._test_name() else None

    def __len__(self) -> int:
        """At most."""
        return max(1, len(self.rows) - 1)

    def own_framing(self) -> Framing:
        raise self._needs_table()

    def framed(self, framing: Framing) -> Dataset:
        found = self.readout(framing)
        if found.skipped:
            log.warning(
                "%d rows of %s are skipped. The first: %s.", len(found.skipped), self.path, found.skipped[0].reason
            )
        if not found.lines:
            raise InputError(f"{self.path} has no row that fits the job's table. See `shieldwall data check`.")
        return dataset_of(found)

    def readout(self, framing: Framing, *, labelled: bool = True) -> Readout:
        if (table := framing.table) is None:
            raise self._needs_table()
        wanted = [column.name for column in table.columns] + [table.label] * labelled
        start, header = self._header(wanted)
        features, found, test_name = [], Readout(np.zeros(0), [], [], [], []), self._test_name()
        for line, cells in self.rows[start + 1 :]:
            if [column_name(cell) for cell in cells[:1]] == header[:1] and list(map(column_name, cells)) == header:
                continue
            named = dict(zip(header, cells, strict=False))
            try:
                if labelled and self._is_for_testing(named.get("split", ""), test_name) != self.test_part:
                    continue
                if any(cells[len(header) :]):
                    raise _BadRowError(
                        "has more cells than the header; put quotes round a cell that holds the separator"
                    )
                values = [value for column in table.columns for value in self._features(column, named)]
                label = self._label(table, named, numeric=framing.numeric_labels) if labelled else ""
            except _BadRowError as error:
                found.skipped.append(Skipped(self.path.name, f"line {line} {error}"))
                continue
            features.append(values)
            found.lines.append(line)
            found.labels.append(label)
            found.sites.append(named.get("site", ""))
        return dataclasses.replace(found, features=np.array(features, np.float32).reshape(-1, table.width))

    def _needs_table(self) -> InputError:
        return InputError(
            f"{self.path} has no header that names the columns `file` and `label`. If it lists photos, add the line: "
            "file,label. If its rows are the records, give a job with a `table` section."
        )

    def _top_rows(self) -> Iterator[tuple[int, list[str]]]:
        return enumerate(list(map(column_name, cells)) for _, cells in self.rows[:ROWS_ABOVE_THE_HEADER])

    def _header(self, wanted: Sequence[str]) -> tuple[int, list[str]]:
        """Its place among the rows, and its names."""
        names = set(map(column_name, wanted))
        place, header = max(self._top_rows(), key=lambda row: len(names.intersection(row[1])), default=(0, []))
        counts = Counter(header)
        if missing := [name for name in wanted if not counts[column_name(name)]]:
            raise InputError(f"{self.path} has no column {', '.join(map(repr, missing[:8]))} in its header.")
        if repeated := [name for name in (*wanted, "split", "site") if counts[column_name(name)] > 1]:
            raise InputError(f"{self.path} has two columns called '{repeated[0]}'. Rename one.")
        return place, header

    def _test_name(self) -> str | None:
        column = next((names.index("split") for _, names in self._top_rows() if "split" in names), None)
        seen = {folded(cell) for _, cells in self.rows for cell in cells[column:][:1]} if column is not None else set()
        return next((name for name in TEST_NAMES if name in seen), None)

    def _is_for_testing(self, split: str, test_name: str | None) -> bool:
        if test_name and folded(split) not in ("", *TRAINING_NAMES, test_name) and not self.test_part:
            raise _BadRowError(f"is in the split '{split}', and only train and {test_name} are read")
        return folded(split) == test_name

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
        plain = folded(cell).replace("−", "-")
        if self.separator != ";" and _THOUSANDS.fullmatch(plain):
            raise _BadRowError(f"has {cell!r} for {name}, where the comma could mark thousands or decimals")
        if not _NUMBER.fullmatch(plain) or not math.isfinite(number := float(plain.replace(",", "."))):
            raise _BadRowError(f"has {cell!r:.40} for {name}, which is not a plain number")
        return number


def dataset_of(found: Readout) -> Dataset:
    return Dataset(found.features, np.array(found.labels), sites=np.array(found.sites) if any(found.sites) else None)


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
