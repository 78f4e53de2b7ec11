"""CIFAR-10 and CIFAR-100, in their binary and Python versions. CIFAR-100 gives its fine labels."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset, Parts

_PIXELS = 3 * 32 * 32
# For each version: its training files, its test file, its file of names, and the label bytes before each image.
_VERSIONS = [
    (r"data_batch_\d\.bin", r"test_batch\.bin", "batches.meta.txt", 1),
    (r"train\.bin", r"test\.bin", "fine_label_names.txt", 2),
    (r"data_batch_\d", "test_batch", "batches.meta", 0),
    ("train", "test", "meta", 0),
]


def read_folder(files: dict[str, Path]) -> Parts | None:
    for *patterns, names_file, label_bytes in _VERSIONS:
        train, test = ([path for name, path in files.items() if re.fullmatch(pattern, name)] for pattern in patterns)
        if "batch" in patterns[0] and len(train) not in (0, 5):
            raise InputError(
                f"{train[0].parent} holds {len(train)} of CIFAR-10's 5 training batches, from {train[0].name}."
            )
        if train or test:
            names = _read_names(files[names_file], pickled=not label_bytes) if names_file in files else None
            return Parts.of(_read_part(train, label_bytes, names), _read_part(test, label_bytes, names))
    return None


def _read_part(paths: list[Path], label_bytes: int, names: list[str] | None) -> Dataset | None:
    if not paths:
        return None
    batches = [_read_binary(path, label_bytes) if label_bytes else _read_pickled(path) for path in paths]
    x, y = (np.concatenate(column) for column in zip(*batches, strict=True))
    return Dataset.from_arrays(x, y, names, source=str(paths[0]))


def _read_binary(path: Path, label_bytes: int) -> tuple[NDArray[Any], NDArray[Any]]:
    content = np.fromfile(path, np.uint8)
    if len(content) % (label_bytes + _PIXELS):
        raise InputError(f"{path} is not a whole number of CIFAR records. It may be cut short.")
    records = content.reshape(-1, label_bytes + _PIXELS)
    return records[:, label_bytes:].reshape(-1, 3, 32, 32), records[:, label_bytes - 1]


def _read_pickled(path: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    batch = _unpickle(path)
    try:
        return np.asarray(batch["data"]).reshape(-1, 3, 32, 32), np.asarray(batch.get("fine_labels") or batch["labels"])
    except (KeyError, ValueError):
        raise InputError(f"{path} is not a batch of CIFAR.") from None


def _read_names(path: Path, *, pickled: bool) -> list[str] | None:
    if not pickled:
        return [line.strip() for line in path.read_text("utf-8-sig", "replace").splitlines() if line.strip()]
    meta = _unpickle(path)
    return meta.get("fine_label_names") or meta.get("label_names")


class _ArraysOnly(pickle.Unpickler):
    """A pickle can run any code. This one can build NumPy arrays, and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray, "dtype": np.dtype}
        if module.partition(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return allowed[name]


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            return dict(_ArraysOnly(file, encoding="latin1").load())
        except Exception as error:  # a damaged pickle can raise almost anything
            raise InputError(f"{path} is not a file of CIFAR's Python version: {error}") from None
