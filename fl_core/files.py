"""Writes that survive a crash, and the lock on a state folder."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from fl_core.errors import InputError


def write_atomically(path: Path, content: bytes, *, private: bool = True) -> None:
    """After a crash the file is whole, or as it was. A private one is never readable by others."""
    staged = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        handle = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(staged, path)
    finally:
        staged.unlink(missing_ok=True)
    sync_folder(path.parent)


def make_private_folder(folder: Path) -> None:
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
