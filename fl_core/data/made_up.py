"""Records that are made from a card and a job alone, for a site to time itself on.

They are as slow to prepare as records of that kind can be expected to be: every row fits, every label is different, and
every photo is noise, which does not compress.
"""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from typing_extensions import assert_never

from fl_core.data.card import Part
from fl_core.data.dataset import Dataset
from fl_core.data.images.photos import Photo, Photos
from fl_core.data.readers import Source
from fl_core.data.tables.sheets import Sheet
from fl_core.job.framing import Framing
from fl_core.job.sections.table import column_name

# Enough work to be timed, and little enough to be repeated until a deadline without passing it by much.
_MOST_RECORDS = 8192
_MOST_VALUES = 1 << 20
_MOST_CELLS = 1 << 14
_FEWEST_PHOTOS = 4
_MOST_PHOTOS = 256


def made_up(part: Part, framing: Framing, folder: Path) -> Source:
    """A few records like the part's. Photos are written into the folder."""
    rng = np.random.default_rng(0)
    match part.kind:
        case "arrays":
            count = _count(part, _MOST_VALUES // max(math.prod(part.shape), math.prod(framing.shape)))
            return _labelled(rng.random((count, *part.shape), np.float32), framing)
        case "text":
            tokens = np.array(framing.vocabulary or ())
            return _labelled(rng.choice(tokens, (_count(part, _MOST_VALUES // part.shape[0]), *part.shape)), framing)
        case "table":
            return _table(part, framing)
        case "photos":
            return _photos(part, framing, folder, rng)
        case _:
            assert_never(part.kind)


def _count(part: Part, affordable: int) -> int:
    return max(1, min(part.records, _MOST_RECORDS, affordable))


def _labels(count: int) -> list[str]:
    return [f"{place}.123456" for place in range(count)]


def _labelled(x: NDArray[Any], framing: Framing) -> Dataset:
    names = np.array(_labels(len(x)))
    return Dataset(x, names.astype(float) if framing.numeric_labels else names, sensitive=np.full(len(x), "some"))


def _table(part: Part, framing: Framing) -> Sheet:
    table = framing.table
    if table is None:
        raise ValueError("a table fits no job without a `table` section")
    header = [column_name(name) for name in (table.label, *(column.name for column in table.columns))]
    cells = [max(column.values, key=len) if column.values else "-1234.56789" for column in table.columns]
    labels = _labels(_count(part, _MOST_CELLS // len(header)))
    return Sheet(Path(), ",", header, [(line, [label, *cells]) for line, label in enumerate(labels)])


def _photos(part: Part, framing: Framing, folder: Path, rng: np.random.Generator) -> Photos:
    side = math.isqrt(part.pixels - 1) + 1
    Image.fromarray(rng.integers(256, size=(side, side, 3), dtype=np.uint8)).save(folder / "0.jpg", quality=90)
    affordable = min(_MOST_PHOTOS, _MOST_VALUES // max(part.pixels, math.prod(framing.shape)))
    count = max(_FEWEST_PHOTOS, _count(part, affordable))
    photos = [Photo("0.jpg", label, "", os.urandom(16), "some", os.urandom(32)) for label in _labels(count)]
    return Photos(folder, photos, cache_path=folder / "cache.sqlite")
