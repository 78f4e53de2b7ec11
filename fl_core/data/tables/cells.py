"""One column's cells, kept compactly, and read as numbers or as names only when a job asks.

Most cells of a large table are plain numbers. Their text is kept, since `250.10` may be a code, but it is packed. Each
of the other cells is worked out once for each spelling. What a cell is never depends on another cell.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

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
class _Packed:
    """Short strings of digits, in under half of the memory that Arrow would take."""

    lengths: NDArray[np.uint8]
    compressed: bytes

    @classmethod
    def of(cls, text: pa.Array) -> "_Packed":
        lengths = pc.binary_length(text).to_numpy()
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(text)], text), "")[0].as_buffer()
        return cls(lengths.astype(np.uint8), pa.Codec("zstd").compress(joined, asbytes=True))

    def unpacked(self) -> pa.Array:
        offsets = np.zeros(len(self.lengths) + 1, np.int32)
        np.cumsum(self.lengths, out=offsets[1:])
        joined = pa.Codec("zstd").decompress(self.compressed, int(offsets[-1]))
        return pa.StringArray.from_buffers(len(self.lengths), pa.py_buffer(offsets), joined)


@dataclass(frozen=True, eq=False)
class _Spellings:
    """The different cells of a column that are not plain numbers."""

    written: pa.Array
    folded: pa.Array
    """Empty where the description says that it is missing."""
    numbers: Floats
    is_missing: Flags

    @classmethod
    def of(cls, written: pa.Array, notation: Notation, missing: MissingValues) -> "_Spellings":
        names = []
        numbers = []
        for cell in written.to_pylist():
            name = folded(cell[:_LONGEST_COMPARED])
            number = notation.number(cell)
            is_declared = name in missing.texts or number in missing.numbers
            names.append("" if is_declared else name)
            numbers.append(math.nan if is_declared else number)
        is_missing = np.array([name in USUALLY_MISSING for name in names], np.bool_)
        return cls(written, pa.array(names, pa.string()), np.array(numbers), is_missing)


@dataclass(frozen=True, eq=False)
class Cells:
    notation: Notation
    plain_bits: NDArray[np.uint8]
    plain: _Packed
    spellings: _Spellings
    others: NDArray[np.unsignedinteger[Any]]
    """For each cell that is not plain, its place among the spellings."""

    @classmethod
    def of(cls, text: pa.Array, notation: Notation, missing: MissingValues) -> "Cells":
        is_plain = as_flags(pc.match_substring_regex(text, notation.plain_pattern))
        if missing.numbers:
            is_plain[is_plain] = ~np.isin(_plain_numbers(text.filter(is_plain), notation), missing.numbers)
        others = text.filter(~is_plain).dictionary_encode()
        spellings = _Spellings.of(others.dictionary, notation, missing)
        places = others.indices.to_numpy().astype(np.min_scalar_type(len(others.dictionary)))
        return cls(notation, np.packbits(is_plain), _Packed.of(text.filter(is_plain)), spellings, places)

    def __len__(self) -> int:
        return len(self.plain.lengths) + len(self.others)

    @property
    def is_plain(self) -> Flags:
        """Whether each matches the notation's `plain_pattern`."""
        return np.unpackbits(self.plain_bits, count=len(self)).view(np.bool_)

    def filter(self, kept: Flags) -> "Cells":
        plain = _Packed.of(self.plain.unpacked().filter(kept[self.is_plain]))
        others = self.others[kept[~self.is_plain]]
        return Cells(self.notation, np.packbits(self.is_plain[kept]), plain, self.spellings, others)

    def text(self) -> pa.Array:
        """As written."""
        plain = self.plain.unpacked()
        places = self._merged(np.arange(len(plain)), len(plain) + np.arange(len(self.spellings.written)))
        return pa.concat_arrays([plain, self.spellings.written]).take(places)

    def numbers(self) -> Floats:
        """NaN where a cell is no number."""
        return self._numbers(self.plain.unpacked())

    def places(self, lookup: Lookup) -> Integers:
        """Each cell's place among the names, or NO_MATCH. Both ways of matching are tried on every cell."""
        plain = self.plain.unpacked()
        of_plain = lookup.of_texts(pc.ascii_lower(plain))
        as_text = self._merged(of_plain, lookup.of_texts(self.spellings.folded))
        return np.where(as_text == NO_MATCH, lookup.of_numbers(self._numbers(plain)), as_text)

    def is_empty(self) -> Flags:
        """Or missing by the description's word."""
        return self._merged(False, as_flags(pc.equal(self.spellings.folded, "")))

    def is_missing(self) -> Flags:
        """By its spelling alone. A job's own value comes first, since NA may be a region."""
        return self._merged(False, self.spellings.is_missing)

    def _numbers(self, plain: pa.Array) -> Floats:
        return self._merged(_plain_numbers(plain, self.notation), self.spellings.numbers)

    def _merged(self, of_plain_cells: Any, of_spellings: NDArray[Any]) -> NDArray[Any]:
        """A value for each cell."""
        merged = np.empty(len(self), of_spellings.dtype)
        is_plain = self.is_plain
        merged[is_plain] = of_plain_cells
        merged[~is_plain] = of_spellings[self.others]
        return merged


def _plain_numbers(text: pa.Array, notation: Notation) -> Floats:
    if notation.decimal != ".":
        text = pc.replace_substring(text, notation.decimal, ".")
    return text.cast(pa.float64()).to_numpy()
