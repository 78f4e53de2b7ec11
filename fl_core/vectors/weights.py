"""A model as one float32 vector, and the changed values that bring an older copy up to date."""

import hashlib
import json
import math
import struct
from dataclasses import dataclass

import numpy as np

from fl_core.base.arrays import Flags, Floats, is_long
from fl_core.base.attachments import ArrayBytes, Attachment
from fl_core.base.errors import ProtocolError, Reason
from fl_core.vectors import packing

Shapes = tuple[tuple[int, ...], ...]

_CHAINED = b"c"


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

    @property
    def shapes(self) -> Shapes:
        """Of the trainable parameters."""
        ends = np.cumsum([math.prod(shape) for _, shape in self.tensors])
        return tuple(shape for (_, shape), end in zip(self.tensors, ends, strict=True) if end <= self.parameters)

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


def chained_hash(earlier: bytes, base_version: int, steps: int, *changes: Attachment) -> bytes:
    """Names a model by the hash of an earlier one, and by all that was applied to that one.

    It is a byte longer than `model_hash`. Otherwise a coordinator could give one site, as its whole model, the very
    bytes that are hashed here, and two different models would have one name.
    """
    digest = hashlib.sha256(struct.pack("<qQ", base_version, steps))
    for part in (earlier, *changes):
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part[:])
    return _CHAINED + digest.digest()


def is_chained(name: bytes) -> bool:
    return len(name) == len(_CHAINED) + hashlib.sha256().digest_size


def encode_changes(values: Floats, changed: Flags | None) -> tuple[bytes, Attachment]:
    """A bitmap and the values that it marks. With no bitmap, it is all of them."""
    if changed is None:
        return b"", ArrayBytes(values.astype("<f4", copy=False))
    return packing.pack_flags(changed), ArrayBytes(values[np.flatnonzero(changed)].astype("<f4", copy=False))


def apply_changes(base: Floats, bitmap: Attachment, values: Attachment, count: int) -> Floats:
    """A copy of `base`, with the changes made to its first `count` values."""
    changed = packing.places_of(packing.unpack_flags(bitmap, count)) if bitmap else None
    if len(values) != 4 * (count if changed is None else len(changed)):
        raise ProtocolError(Reason.WRONG_MODEL, "the model is not the size of the one that the job names")
    given = np.frombuffer(values[:], "<f4")
    if changed is None:
        return np.concatenate([given, base[count:]])
    weights = base.copy()
    if is_long(count) and count <= len(weights):
        from fl_core.vectors import kernels

        kernels.scatter(weights, changed, given)
    else:
        weights[changed] = given
    return weights
