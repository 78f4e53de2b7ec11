"""A model as one float32 vector, and the changed values that bring an older copy up to date."""

import hashlib
import json
import math
from dataclasses import dataclass

import numpy as np

from fl_core.base.arrays import Flags, Floats
from fl_core.base.attachments import ArrayBytes, Attachment
from fl_core.base.errors import ProtocolError, Reason
from fl_core.vectors import packing


@dataclass(frozen=True)
class Layout:
    """The tensors in the vector's order: trainable parameters, shared statistics, and then those that never change."""

    tensors: tuple[tuple[str, tuple[int, ...]], ...]
    parameters: int
    statistics: int = 0

    @property
    def moving(self) -> int:
        return self.parameters + self.statistics

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.tensors)

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(json.dumps([self.tensors, self.parameters, self.statistics]).encode()).digest()

    def split(self, weights: Floats) -> dict[str, Floats]:
        ends = np.cumsum([math.prod(shape) for _, shape in self.tensors])
        parts = np.split(weights, ends[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(self.tensors, parts, strict=True)}


NO_WEIGHTS = Layout((("none", (0,)),), 0)
"""Of a job that has no model."""


def model_hash(weights: Floats, control: Floats | None = None) -> bytes:
    digest = hashlib.sha256(np.ascontiguousarray(weights, "<f4").data)
    if control is not None:
        digest.update(np.ascontiguousarray(control, "<f4").data)
    return digest.digest()


def encode_changes(values: Floats, changed: Flags | None) -> tuple[bytes, Attachment]:
    """A bitmap and the values that it marks. With no bitmap, it is all of them."""
    if changed is None:
        return b"", ArrayBytes(values.astype("<f4", copy=False))
    return packing.pack_flags(changed), ArrayBytes(values[np.flatnonzero(changed)].astype("<f4", copy=False))


def apply_changes(base: Floats, bitmap: Attachment, values: Attachment, count: int) -> Floats:
    """A copy of `base`, with the changes made to its first `count` values."""
    changed = np.flatnonzero(packing.unpack_flags(bitmap, count)) if bitmap else None
    if len(values) != 4 * (count if changed is None else len(changed)):
        raise ProtocolError(Reason.WRONG_MODEL, "the model is not the size of the one that the job names")
    given = np.frombuffer(values[:], "<f4")
    if changed is None:
        return np.concatenate([given, base[count:]])
    weights = base.copy()
    weights[changed] = given
    return weights
