"""How numbers are written, and what a cell therefore equals. Each cell is read alone, and never by its neighbours."""

import math
import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

Mark = Literal[".", ","]

_EXPONENT = "([eE][+-]?[0-9]{1,3})?"
_SIGNS = str.maketrans("−＋－．，٫٬’\u00a0\u2009\u202f", "-+-.,.''   ")
_LONGEST_NUMBER = 400
# As a spreadsheet or a database writes a column that is 0 or 1 elsewhere.
_TRUTHS = {"false": 0.0, "true": 1.0}


def _pattern(decimal: Mark, thousands: Mark) -> re.Pattern[str]:
    """In India, all groups but the last have two digits."""
    grouped = (
        f"[1-9][0-9]{{0,2}}([{thousands} '][0-9]{{3}})+|[1-9][0-9]?([{thousands}][0-9]{{2}})+[{thousands}][0-9]{{3}}"
    )
    return re.compile(f"[+-]?(([0-9]+|{grouped})([{decimal}][0-9]*)?|[{decimal}][0-9]+){_EXPONENT}")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


@dataclass(frozen=True)
class Notation:
    decimal: Mark = "."
    """The other mark parts the thousands."""
    is_certain: bool = False
    """Whether a description says so. If not, the other mark is taken for a decimal one where it can be nothing else."""

    @classmethod
    def of(cls, decimal: Mark | None, separator: str | None) -> "Notation":
        """Spreadsheets part their cells with semicolons where the comma is taken."""
        if decimal:
            return cls(decimal, is_certain=True)
        return cls("," if separator == ";" else ".")

    @property
    def other(self) -> Mark:
        return "," if self.decimal == "." else "."

    @property
    def plain_pattern(self) -> str:
        """Matches only finite numbers without thousands, which `number` would read in the same way."""
        digits = "[0-9]{1,30}"
        return f"^[+-]?({digits}([{self.decimal}]({digits})?)?|[{self.decimal}]{digits})([eE][+-]?[0-9][0-9]?)?$"

    def number(self, cell: str) -> float:
        """NaN for a cell that is no number, or that could be two."""
        if (truth := _TRUTHS.get(cell.lower())) is not None:
            return truth
        usual = _read(cell, self.decimal)
        if self.is_certain:
            return usual
        if math.isnan(usual):
            return _read(cell, self.other)
        return math.nan if self.is_ambiguous(cell) else usual

    def is_ambiguous(self, cell: str) -> bool:
        """Such as 52.000 between semicolons, or 52,000 between tabs."""
        return not self.is_certain and self.other in _in_ascii(cell) and _has_two_readings(cell)


def _has_two_readings(cell: str) -> bool:
    return abs(_read(cell, ".") - _read(cell, ",")) > 0


def _read(cell: str, decimal: Mark) -> float:
    if len(cell) > _LONGEST_NUMBER or not _PATTERNS[decimal].fullmatch(cell := _in_ascii(cell)):
        return math.nan
    thousands = "," if decimal == "." else "."
    number = float(cell.translate({ord(thousands): None, ord(" "): None, ord("'"): None, ord(decimal): "."}))
    return number if math.isfinite(number) else math.nan


def _in_ascii(cell: str) -> str:
    """The digits of any script. Not Unicode's NFKC, which would make 10² into 102."""
    if cell.isascii():
        return cell
    return "".join(str(unicodedata.decimal(sign, sign)) for sign in cell.translate(_SIGNS))


def spelt(value: object) -> str:
    """A whole number has no fraction."""
    return str(int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e16 else value)
