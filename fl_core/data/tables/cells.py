"""One column's cells, kept compactly, and read as numbers or as names only when a job asks.

Most cells of a large table are plain numbers, which stay as text in Arrow. Each of the others is worked out once for
each spelling. What a cell is never depends on another cell.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fl_core.base.arrays import Flags, Floats, Integers
from fl_core.base.names import folded
from fl_core.data.matching import NO_MATCH, Names
from fl_core.data.notation import Notation

USUALLY_MISSING = frozenset(["", "?", "na", "n/a", "nan", "null", "#n/a"])
# Longer than any name, however its accents are spelt. It bounds the time that one cell can take to compare.
_LONGEST_COMPARED = 400


def as_flags(booleans: pa.Array) -> Flags:
    return booleans.to_numpy(zero_copy_only=False)


class MissingValues:
    """A description's `missing`. As a number, -9 also covers -9.0."""

    def __init__(self, spellings: tuple[str, ...], notation: Notation) -> None:
        self.texts = set(map(folded, spellings))
        numbers = (notation.number(text) for text in self.texts)
        self.numbers = [number for number in numbers if not math.isnan(number)]


class Lookup:
    """`Names`, for whole columns."""

    def __init__(self, names: Names) -> None:
        self._texts = pa.array(list(names.by_text), pa.string())
        self._numbers = pa.array(list(names.by_number), pa.float64())
        # The last place is for a cell that is not found.
        self._places_of_texts = np.array([*names.by_text.values(), NO_MATCH])
        self._places_of_numbers = np.array([*names.by_number.values(), NO_MATCH])

    def of_texts(self, texts: pa.Array) -> Integers:
        return self._places_of_texts[pc.index_in(texts, self._texts).fill_null(-1).to_numpy()]

    def of_numbers(self, numbers: Floats) -> Integers:
        # Adding zero makes -0 into 0, which Arrow tells apart.
        return self._places_of_numbers[pc.index_in(numbers + 0.0, self._numbers).fill_null(-1).to_numpy()]


@dataclass(frozen=True, eq=False)
class Cells:
    text: pa.Array
    """As written."""
    notation: Notation
    is_plain: Flags
    """Whether each matches the notation's `plain_pattern`."""
    spellings: Integers
    """For each of the other cells, its place in the three arrays below."""
    folded: pa.Array
    """Empty where the description says that it is missing."""
    values: Floats
    is_blank: Flags

    @classmethod
    def of(cls, text: pa.Array, notation: Notation, missing: MissingValues) -> "Cells":
        is_plain = as_flags(pc.match_substring_regex(text, notation.plain_pattern))
        if missing.numbers:
            is_plain[is_plain] = ~np.isin(_plain_numbers(text.filter(is_plain), notation), missing.numbers)
        others = text.filter(~is_plain).dictionary_encode()
        names = []
        values = []
        for spelling in others.dictionary.to_pylist():
            name = folded(spelling[:_LONGEST_COMPARED])
            value = notation.number(spelling)
            is_missing = name in missing.texts or value in missing.numbers
            names.append("" if is_missing else name)
            values.append(math.nan if is_missing else value)
        is_blank = np.array([name in USUALLY_MISSING for name in names], np.bool_)
        spellings = others.indices.to_numpy()
        return cls(text, notation, is_plain, spellings, pa.array(names, pa.string()), np.array(values), is_blank)

    def __len__(self) -> int:
        return len(self.text)

    def filter(self, kept: Flags) -> "Cells":
        text = self.text.filter(kept)
        spellings = self.spellings[kept[~self.is_plain]]
        return Cells(text, self.notation, self.is_plain[kept], spellings, self.folded, self.values, self.is_blank)

    def numbers(self) -> Floats:
        """NaN where a cell is no number."""
        numbers = np.empty(len(self))
        numbers[self.is_plain] = _plain_numbers(self.text.filter(self.is_plain), self.notation)
        numbers[~self.is_plain] = self.values[self.spellings]
        return numbers

    def places(self, lookup: Lookup) -> Integers:
        """Each cell's place among the names, or NO_MATCH. Both ways of matching are tried on every cell."""
        as_text = np.empty(len(self), np.int64)
        as_text[self.is_plain] = lookup.of_texts(pc.ascii_lower(self.text.filter(self.is_plain)))
        as_text[~self.is_plain] = lookup.of_texts(self.folded)[self.spellings]
        return np.where(as_text == NO_MATCH, lookup.of_numbers(self.numbers()), as_text)

    def is_empty(self) -> Flags:
        """Or missing by the description's word."""
        return self._of_the_others(as_flags(pc.equal(self.folded, "")))

    def is_missing(self) -> Flags:
        """By its spelling alone. A job's own value comes first, since NA may be a region."""
        return self._of_the_others(self.is_blank)

    def _of_the_others(self, by_spelling: Flags) -> Flags:
        flags = np.zeros(len(self), np.bool_)
        flags[~self.is_plain] = by_spelling[self.spellings]
        return flags


def _plain_numbers(text: pa.Array, notation: Notation) -> Floats:
    if notation.decimal != ".":
        text = pc.replace_substring(text, notation.decimal, ".")
    return text.cast(pa.float64()).to_numpy()
