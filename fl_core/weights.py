"""A model as one float32 vector, and the changed values that bring an older copy up to date."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from fl_core import packing
from fl_core.arrays import Flags, Floats
from fl_core.errors import ProtocolError, Reason


@dataclass(frozen=True)
class Layout:
    """The tensors in the vector's order. Trainable ones come first; the rest never change."""

    tensors: tuple[tuple[str, tuple[int, ...]], ...]
    parameters: int

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.tensors)

    def split(self, weights: Floats) -> dict[str, Floats]:
        ends = np.cumsum([math.prod(shape) for _, shape in self.tensors])
        parts = np.split(weights, ends[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(self.tensors, parts, strict=True)}


def model_hash(weights: Floats) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(weights, "<f4").data).digest()


def encode_changes(weights: Floats, changed: Flags | None) -> tuple[bytes, bytes]:
    """A bitmap and the values that it marks. With no bitmap, the values are the whole model."""
    if changed is None:
        return b"", weights.astype("<f4", copy=False).tobytes()
    return packing.pack_flags(changed), weights[changed].astype("<f4", copy=False).tobytes()


def apply_changes(base: Floats | None, bitmap: bytes, values: bytes, size: int) -> Floats:
    if bitmap and base is None:
        raise ProtocolError(Reason.WRONG_MODEL, "the changes are to a model that this client does not hold")
    changed = packing.unpack_flags(bitmap, size) if bitmap else np.ones(size, np.bool_)
    if len(values) != 4 * np.count_nonzero(changed):
        raise ProtocolError(Reason.WRONG_MODEL, "the model is not the size of the one that the job names")
    weights = np.empty(size, np.float32) if base is None else base.copy()
    weights[changed] = np.frombuffer(values, "<f4")
    return weights
