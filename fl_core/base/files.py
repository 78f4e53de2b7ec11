"""Writes that survive a crash, and the lock on a state folder."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import filelock

from fl_core.base.errors import InputError, StorageError

# Of a disk, for its database, so that operators can still steer, and sites still connect and store their charges.
SPARE_BYTES = 64 << 20
_BAD_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.EACCES, errno.ENAMETOOLONG)


def write_atomically(path: Path, content: bytes, *, private: bool = True) -> None:
    with replacing(path, private=private) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, *, private: bool = True) -> Iterator[BinaryIO]:
    """After a crash the file is whole, or as it was. A private one is never readable by others."""
    staged = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    with storing(path):
        handle = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
        try:
            with os.fdopen(handle, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(staged, path)
        finally:
            staged.unlink(missing_ok=True)
        sync_folder(path.parent)


@contextmanager
def storing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = InputError if error.errno in _BAD_PATH else StorageError
        raise kind(f"Cannot write {path}: {error.strerror}.") from None


def remove_partial_files(*folders: Path) -> None:
    """What crashes left half written. The caller holds the state folder's lock."""
    for path in [path for folder in folders for path in folder.glob(".*.partial")]:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def make_private_folder(folder: Path) -> None:
    with storing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


@contextmanager
def locked(folder: Path, *, wait_seconds: float = 3) -> Iterator[None]:
    """The operating system frees the lock when its holder dies, however it dies."""
    try:
        held = filelock.FileLock(folder / "lock", mode=0o600).acquire(timeout=wait_seconds)
    except filelock.Timeout:
        raise FolderInUseError(f"Another Shieldwall process is using {folder}. Stop it first.") from None
    with held:
        yield


def is_in_use(folder: Path) -> bool:
    try:
        with locked(folder, wait_seconds=0.1):
            return False
    except FolderInUseError:
        return True


class FolderInUseError(InputError):
    pass
