"""SVHN's cropped digits."""

import zlib
from pathlib import Path

from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset, Parts


def read_folder(files: dict[str, Path]) -> Parts | None:
    return Parts.of(_read(files.get("train_32x32.mat")), _read(files.get("test_32x32.mat")))


def _read(path: Path | None) -> Dataset | None:
    """Images are stored as height, width, channel and record. The digit 0 has the label 10."""
    if path is None:
        return None
    try:
        content = loadmat(path)
        x, y = content["X"].transpose(3, 2, 0, 1), content["y"] % 10
    except (MatReadError, KeyError, ValueError, TypeError, IndexError, OSError, zlib.error, NotImplementedError):
        raise InputError(f"{path} is damaged, or is not SVHN's cropped digits.") from None
    return Dataset.from_arrays(x, y, source=str(path))
