"""A file of zeros that holds a little of the disk back, for the small writes that must work once it is full."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from fl_core.base.files import SPARE_BYTES

FILE_NAME = "reserve"
RESERVE_BYTES = 4 << 20
# How much of it a write may take. What sites send always leaves some for the operator.
ALL = 1.0
HALF = 0.5
# Only a slice is given up at a time, since whatever filled the disk may take the rest of it.
_SLICE_BYTES = 256 << 10
_ONE_WRITE_BYTES = 128 << 10


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def is_nearly_full(folder: Path) -> bool:
    """No round opens on such a disk."""
    return free_bytes(folder) < SPARE_BYTES


def is_full(folder: Path) -> bool:
    return free_bytes(folder) < _ONE_WRITE_BYTES


def draw(folder: Path, share: float) -> None:
    """Frees a slice if the disk is full, unless that share of the reserve has gone already."""
    path = folder / FILE_NAME
    # The write that follows reports whatever is wrong with the disk.
    with suppress(OSError):
        left = path.stat().st_size
        if is_full(folder) and left > (1 - share) * RESERVE_BYTES:
            os.truncate(path, max(0, left - _SLICE_BYTES))


def refill(folder: Path) -> None:
    """Does nothing until the disk can spare it."""
    path = folder / FILE_NAME
    with suppress(OSError):
        if not path.exists():
            path.touch(mode=0o600)
        lacking = RESERVE_BYTES - path.stat().st_size
        if lacking > 0 and free_bytes(folder) >= 2 * RESERVE_BYTES:
            with path.open("ab") as file:
                file.write(bytes(lacking))
