"""Labelled records in memory. NumPy only.

Pixels are scaled by their type, never by their values: a scale taken from the data would let one
record change all the others, which no privacy charge covers.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fl_core.arrays import Floats, Integers
from fl_core.errors import InputError
from fl_core.job import Job

UNKNOWN_LABEL = -1
_CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True, eq=False)
class Dataset:
    x: NDArray[Any]
    """Records by channels, height and width, or by features: uint8, uint16, or float32 in [0, 1]."""
    y: NDArray[Any]
    """Numbers or names."""
    class_names: tuple[str, ...] | None = None

    @classmethod
    def from_arrays(cls, x: ArrayLike, y: ArrayLike, class_names: ArrayLike | None = None, *, source: str) -> "Dataset":
        inputs, labels = _checked_inputs(np.asarray(x), source), _checked_labels(np.asarray(y), source)
        if len(inputs) != len(labels):
            raise InputError(f"{source}: x has {len(inputs)} records and y has {len(labels)}.")
        names = None if class_names is None else tuple(_as_text(np.asarray(class_names)).ravel().tolist())
        if names and labels.dtype.kind == "i" and not 0 <= labels.min() <= labels.max() < len(names):
            raise InputError(f"{source}: y should run from 0 to {len(names) - 1}, one for each of class_names.")
        return cls(inputs, labels, names)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Integers | slice) -> "Dataset":
        return Dataset(self.x[rows], self.y[rows], self.class_names)

    def pixels(self, rows: Integers) -> Floats:
        """A fresh float32 array in [0, 1]."""
        batch = self.x[rows]
        return batch if batch.dtype.kind == "f" else batch.astype(np.float32) / np.float32(np.iinfo(batch.dtype).max)

    def require_shape(self, wanted: tuple[int, ...]) -> None:
        shape = self.x.shape[1:]
        either_is_flat = 1 in (len(shape), len(wanted))
        if shape not in (wanted, (1, *wanted)) and not (either_is_flat and math.prod(shape) == math.prod(wanted)):
            raise InputError(f"The data's records are {list(shape)}, and the job's model.input is {list(wanted)}.")

    def labels(self, classes: int | tuple[str, ...], label_map: Mapping[str, str] | None = None) -> Integers:
        """Each record's place among the job's classes, or UNKNOWN_LABEL. The job owns the order."""
        numbered = self.y.dtype.kind == "i"
        if isinstance(classes, int) and not (numbered or label_map):
            raise InputError("The data's labels are names, so the job's classes must list names, not a count.")
        job_names = map(str, range(classes)) if isinstance(classes, int) else classes
        places = {_folded(name): place for place, name in enumerate(job_names)}
        renamed = {_folded(local): _folded(theirs) for local, theirs in (label_map or {}).items()}

        def place(label: Any) -> int:
            name = _folded(self._name_of(label))
            unmapped = str(label) if numbered and isinstance(classes, int) else name
            return places.get(renamed.get(name, renamed.get(unmapped, unmapped)), UNKNOWN_LABEL)

        distinct, which = np.unique(self.y, return_inverse=True)
        return np.array([place(label) for label in distinct], np.int64)[which]

    def labels_of_job(self, job: Job) -> Integers:
        return self.known_labels(job.classes, job.model.input)

    def known_labels(self, classes: int | tuple[str, ...], input_shape: tuple[int, ...]) -> Integers:
        """For data that the job's own author holds, where a misfit is an error."""
        self.require_shape(input_shape)
        labels = self.labels(classes)
        if (labels == UNKNOWN_LABEL).any():
            raise InputError(f"{self.describe_unknown(labels)} Correct the job's classes.")
        return labels

    def describe_unknown(self, labels: Integers) -> str:
        strays = self.y[labels == UNKNOWN_LABEL]
        names = ", ".join(repr(self._name_of(label)) for label in np.unique(strays)[:8])
        return f"{len(strays)} of {len(self)} records have a label that is not among the job's classes: {names}."

    def _name_of(self, label: Any) -> str:
        return self.class_names[label] if self.class_names and self.y.dtype.kind == "i" else str(label)


@dataclass(frozen=True)
class Parts:
    train: Dataset
    test: Dataset | None

    @classmethod
    def of(cls, train: Dataset | None, test: Dataset | None) -> "Parts | None":
        """A folder with only a test part gives that as its one part."""
        if train:
            return cls(train, test)
        return cls(test, None) if test else None


def _folded(name: str) -> str:
    return name.strip().casefold()


def _as_text(names: NDArray[Any]) -> NDArray[Any]:
    return np.char.decode(names, "utf-8", "replace") if names.dtype.kind == "S" else names.astype(str)


def _checked_inputs(x: NDArray[Any], source: str) -> NDArray[Any]:
    if not 2 <= x.ndim <= 4 or x.size == 0 or x.dtype.kind not in "biuf":
        raise InputError(
            f"{source}: x should hold numbers, a row or an image for each record; it is {x.dtype} {x.shape}."
        )
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4 and x.shape[1] not in _CHANNEL_COUNTS and x.shape[3] in _CHANNEL_COUNTS:
        x = x.transpose(0, 3, 1, 2)
    kind = np.float32 if x.dtype.kind in "bf" else np.uint16 if x.dtype.str[1:] == "u2" else np.uint8
    top = 1 if kind is np.float32 else np.iinfo(kind).max  # type: ignore[type-var]
    if not 0 <= x.min() <= x.max() <= top:
        raise InputError(
            f"{source}: x runs from {x.min():g} to {x.max():g}, outside 0 to {top}. "
            "Save it as uint8, as uint16, or as floats scaled to [0, 1]."
        )
    return np.ascontiguousarray(x, kind)


def _checked_labels(y: NDArray[Any], source: str) -> NDArray[Any]:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1:
        raise InputError(
            f"{source}: y is {y.shape}; it should be one label a record. If it is one-hot, save y.argmax(1)."
        )
    if y.dtype.kind in "SU":
        return _as_text(y)
    if y.dtype.kind not in "biuf" or not (np.isfinite(y).all() and (y == np.round(y.astype(float))).all()):
        raise InputError(f"{source}: y should hold whole numbers or names.")
    return y.astype(np.int64)
