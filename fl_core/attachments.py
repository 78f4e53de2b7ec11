"""The large parts of a message. They are only ever read in slices, so none need be in memory as one piece."""

import os
import tempfile
import weakref
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fl_core.files import storing


class Attachment(Protocol):
    """`bytes` is one."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> bytes: ...


class ArrayBytes:
    """An array's own memory, which must not change afterwards."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._bytes = np.ascontiguousarray(array).view(np.uint8)

    def __len__(self) -> int:
        return len(self._bytes)

    def __getitem__(self, part: slice) -> bytes:
        return self._bytes[part].tobytes()


class Spool:
    """In a file with no name, which goes with this object or its process."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._size = folder, 0
        with storing(folder):
            self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, chunk: bytes) -> None:
        self._size += len(chunk)
        with storing(self._folder):
            while chunk:
                chunk = chunk[self._file.write(chunk) :]

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self._size)
        return os.pread(self._file.fileno(), max(0, stop - start), start)
