"""IDX files: MNIST, Fashion-MNIST and EMNIST."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset, Parts

_NAME = re.compile(r"(.*?)(train|t10k|test)[-_.](images|labels)[-_.]idx[13][-_.]ubyte(\.gz)?")
MAX_BYTES = 8 << 30
_READ_BYTES = 1 << 24
_BALANCED = "emnist-balanced-"


def read_folder(files: dict[str, Path]) -> Parts | None:
    """EMNIST comes as six data sets in one folder, of which Balanced is read. Its images are stored transposed."""
    matches = [(match, path) for name, path in files.items() if (match := _NAME.fullmatch(name))]
    prefixes = sorted({match[1] for match, _ in matches})
    if not prefixes:
        return None
    if len(prefixes) > 1 and _BALANCED not in prefixes:
        raise InputError(
            f"{matches[0][1].parent} holds several IDX data sets ({', '.join(prefixes)}). Give each a folder."
        )
    prefix = _BALANCED if _BALANCED in prefixes else prefixes[0]
    found = {(match[2].replace("t10k", "test"), match[3]): path for match, path in matches if match[1] == prefix}
    train, test = (_read_pair(found, part, transposed=prefix.startswith("emnist")) for part in ("train", "test"))
    return Parts.of(train, test)


def _read_pair(files: dict[tuple[str, str], Path], part: str, *, transposed: bool) -> Dataset | None:
    images, labels = files.get((part, "images")), files.get((part, "labels"))
    if images and labels:
        pixels = read_idx(images)
        return Dataset.from_arrays(
            pixels.swapaxes(1, -1) if transposed else pixels, read_idx(labels), source=str(images)
        )
    if alone := images or labels:
        raise InputError(f"{alone.parent} lacks the IDX file of the {part} {'labels' if images else 'images'}.")
    return None


def read_idx(path: Path) -> NDArray[Any]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zero, kind, dimensions = struct.unpack(">HBB", file.read(4))
            if (zero, kind) != (0, 0x08) or not 1 <= dimensions <= 4:
                raise InputError(f"{path} is not an IDX file of bytes. If it is gzipped, end its name with .gz.")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            if math.prod(shape) > MAX_BYTES:
                raise InputError(f"{path} is damaged, or over the limit of {MAX_BYTES >> 30} GiB.")
            # In pieces, so that neither a false header nor an endless stream is given memory on trust.
            content = bytearray()
            while len(content) <= math.prod(shape) and (piece := file.read(_READ_BYTES)):
                content += piece
    except (struct.error, EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is cut short or damaged. Get it again.") from None
    if len(content) != math.prod(shape) or not content:
        raise InputError(f"{path} does not hold the {' × '.join(map(str, shape))} values that its header promises.")
    return np.frombuffer(content, np.uint8).reshape(shape)
