"""Finds the layout of DATA from its path, and reads it. NumPy only."""

import gzip
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_core.errors import InputError
from fl_core.learning.dataset import Dataset

_IDX_NAME = re.compile(r"(.*?)(train|t10k|test)[-_.](images|labels)[-_.]idx[13][-_.]ubyte(\.gz)?")
_READ_BYTES = 1 << 24


@dataclass(frozen=True)
class Parts:
    train: Dataset
    test: Dataset | None


def read_data(data: str | Path) -> Parts:
    if str(data).lower().startswith("builtin:"):
        name = str(data).lower().removeprefix("builtin:")
        if name not in _BUILT_IN:
            raise InputError(
                f"{data} is not built in. Use {', '.join(f'builtin:{known}' for known in _BUILT_IN)}, or a path."
            )
        return _BUILT_IN[name]()
    path = Path(data).expanduser()
    try:
        parts = _read_folder(path) if path.is_dir() else _read_npz(path)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from None
    if parts.test and parts.test.x.shape[1:] != parts.train.x.shape[1:]:
        raise InputError(f"{path}: the training and test records differ in shape.")
    return parts


def read_evaluation_data(data: str | Path) -> Dataset:
    """The test part, or all of a file that has only one part."""
    parts = read_data(data)
    return parts.test or parts.train


def _digits() -> Parts:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    whole = Dataset.from_arrays(digits.images / 16, digits.target, source="digits")
    train, test = train_test_split(np.arange(len(whole)), test_size=0.2, stratify=whole.y, random_state=0)
    return Parts(whole.take(train), whole.take(test))


_BUILT_IN: dict[str, Callable[[], Parts]] = {"digits": _digits}


def _read_folder(folder: Path) -> Parts:
    files = {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_file() and path.name[0] != "."}
    if "train.npz" in files:
        return Parts(
            _read_npz(files["train.npz"]).train, _read_npz(files["test.npz"]).train if "test.npz" in files else None
        )
    matches = [(match, path) for name, path in files.items() if (match := _IDX_NAME.fullmatch(name))]
    if len(prefixes := {match[1] for match, _ in matches}) > 1:
        raise InputError(f"{folder} holds several IDX data sets ({', '.join(sorted(prefixes))}). Give each a folder.")
    idx = {(match[2].replace("t10k", "test"), match[3]): path for match, path in matches}
    if train := _read_idx_pair(idx, "train", folder):
        return Parts(train, _read_idx_pair(idx, "test", folder))
    raise InputError(f"{folder} holds neither train.npz nor IDX files such as train-images-idx3-ubyte.gz.")


def _read_npz(path: Path) -> Parts:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name.lower(): archive[name] for name in archive.files}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        fix = "Save names with .astype(str)." if "pickle" in str(error) else "Give an .npz file, or a folder."
        raise InputError(f"{path} cannot be read as .npz ({error}). {fix}") from None

    def part(suffix: str) -> Dataset | None:
        if f"x{suffix}" not in arrays or f"y{suffix}" not in arrays:
            return None
        return Dataset.from_arrays(
            arrays[f"x{suffix}"], arrays[f"y{suffix}"], arrays.get("class_names"), source=str(path)
        )

    if (train := part("") or part("_train")) is None:
        raise InputError(f"{path} holds {', '.join(arrays) or 'nothing'}; it needs arrays named x and y.")
    return Parts(train, part("_test"))


def _read_idx_pair(files: dict[tuple[str, str], Path], part: str, folder: Path) -> Dataset | None:
    images, labels = files.get((part, "images")), files.get((part, "labels"))
    if images and labels:
        return Dataset.from_arrays(read_idx(images), read_idx(labels), source=str(images))
    if images or labels:
        raise InputError(f"{folder} lacks the IDX file of the {part} {'labels' if images else 'images'}.")
    return None


def read_idx(path: Path) -> NDArray[Any]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zero, kind, dimensions = struct.unpack(">HBB", file.read(4))
            if (zero, kind) != (0, 0x08) or not 1 <= dimensions <= 4:
                raise InputError(f"{path} is not an IDX file of bytes. If it is gzipped, end its name with .gz.")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            # In pieces, so that neither a false header nor an endless stream is given memory on trust.
            content = bytearray()
            while len(content) <= math.prod(shape) and (piece := file.read(_READ_BYTES)):
                content += piece
    except (struct.error, EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is cut short or damaged. Get it again.") from None
    if len(content) != math.prod(shape) or not content:
        raise InputError(f"{path} does not hold the {' × '.join(map(str, shape))} values that its header promises.")
    return np.frombuffer(content, np.uint8).reshape(shape)
