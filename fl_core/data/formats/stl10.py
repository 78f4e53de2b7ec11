"""The labelled part of STL-10's binary version."""

from pathlib import Path

import numpy as np

from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset, Parts

_NAMES = ("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck")


def read_folder(files: dict[str, Path]) -> Parts | None:
    return Parts.of(_read(files, "train"), _read(files, "test"))


def _read(files: dict[str, Path], part: str) -> Dataset | None:
    """Each channel is stored column by column, and labels count from 1."""
    if (images := files.get(f"{part}_x.bin")) is None:
        return None
    if (labels := files.get(f"{part}_y.bin")) is None:
        raise InputError(f"{images.parent} lacks {part}_y.bin.")
    pixels = np.fromfile(images, np.uint8)
    if len(pixels) % (3 * 96 * 96):
        raise InputError(f"{images} is not a whole number of STL-10 images. It may be cut short.")
    x, y = pixels.reshape(-1, 3, 96, 96).swapaxes(2, 3), np.fromfile(labels, np.uint8).astype(int) - 1
    return Dataset.from_arrays(x, y, _NAMES, source=str(images))
