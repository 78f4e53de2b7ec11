"""Writes safetensors piece by piece. The library's writer makes whole copies, which a large model cannot afford."""

import json
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TYPES = {"float32": "F32", "float64": "F64", "int32": "I32"}


def tensor_pieces(tensors: Mapping[str, NDArray[Any]], metadata: Mapping[str, str]) -> Iterator[bytes | memoryview]:
    header: dict[str, object] = {"__metadata__": metadata}
    # The widest first, so that each is aligned.
    ordered, start = sorted(tensors.items(), key=lambda item: -item[1].itemsize), 0
    for name, values in ordered:
        offsets = [start, start := start + values.nbytes]
        header[name] = {"dtype": _TYPES[values.dtype.name], "shape": values.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield struct.pack("<Q", len(text)) + text
    for _, values in ordered:
        yield np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).data
