"""The large parts of a message. They are only ever read in slices, so none need be in memory as one piece."""

import errno
import logging
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fl_core.base.files import SPARE_BYTES

log = logging.getLogger(__name__)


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


class FileBytes:
    """A file that does not change."""

    def __init__(self, path: Path) -> None:
        self._handle = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._handle)
        self._size = os.fstat(self._handle).st_size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self._size)
        return os.pread(self._handle, max(0, stop - start), start)


class Spool:
    """In a file with no name, which goes with this object or its process.

    What the disk cannot spare is kept in memory: the sender has already paid for it from its privacy budget.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._stored, self._rest = folder, 0, bytearray()
        self._file: IO[bytes] | None = None

    def append(self, chunk: bytes) -> None:
        if not self._rest:
            try:
                while chunk:
                    chunk = chunk[self._store(chunk) :]
            except OSError as error:
                log.warning("An upload is kept in memory, not in %s: %s.", self._folder, error.strerror)
        self._rest += chunk

    def _store(self, chunk: bytes) -> int:
        if shutil.disk_usage(self._folder).free < SPARE_BYTES + len(chunk):
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._stored += (written := self._file.write(chunk))
        return written

    def __len__(self) -> int:
        return self._stored + len(self._rest)

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(len(self))
        stored = os.pread(self._file.fileno(), max(0, stop - start), start) if self._file else b""
        return stored + self._rest[max(0, start - self._stored) : max(0, stop - self._stored)]
