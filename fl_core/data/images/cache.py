"""Resized images on disk, so that each is decoded once and a site's data may exceed its memory."""

import sqlite3
import threading
import time
import weakref
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_core.base.errors import StorageError
from fl_core.base.files import make_private_folder
from fl_core.job.framing import Framing

_FRAMINGS_KEPT = 2
# The type under which a damaged file's blank is kept, so that no later job spends time on it again.
_DAMAGED = np.dtype(np.bool_).str
_SCHEMA = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS images (framing TEXT, stamp BLOB, dtype TEXT, pixels BLOB, UNIQUE (framing, stamp));
CREATE TABLE IF NOT EXISTS framings (framing TEXT PRIMARY KEY, used_at REAL);
"""
# A framing that some data set still reads is never dropped, or its rounds would decode the photos that they sampled.
_IN_USE: "weakref.WeakKeyDictionary[ImageCache, tuple[Path | None, str]]" = weakref.WeakKeyDictionary()
_IN_USE_LOCK = threading.Lock()


class ImageCache:
    """Safe to share among threads. Without a path, it is a temporary file that goes when the process ends."""

    def __init__(self, path: Path | None = None) -> None:
        if path:
            make_private_folder(path.parent)
            path.touch(mode=0o600)
        self._path = path
        self._db = sqlite3.connect(path or "", check_same_thread=False, timeout=600)
        weakref.finalize(self, self._db.close)
        self._lock = threading.Lock()
        with self._transaction() as db:
            db.executescript(_SCHEMA)

    def keep_only(self, stamps: Collection[bytes], framing: Framing) -> None:
        """Forgets the images of files that are gone, and old framings."""
        with _IN_USE_LOCK:
            _IN_USE[self] = (self._path, _key(framing))
            in_use = {key for path, key in _IN_USE.values() if path == self._path}
        with self._transaction() as db:
            db.execute("INSERT OR REPLACE INTO framings VALUES (?, ?)", (_key(framing), time.time()))
            newest_first = [key for (key,) in db.execute("SELECT framing FROM framings ORDER BY used_at DESC")]
            old = [(key,) for key in newest_first[_FRAMINGS_KEPT:] if key not in in_use]
            for table in ("images", "framings"):
                db.executemany(f"DELETE FROM {table} WHERE framing = ?", old)
        self.forget_all_but(stamps)

    def forget_all_but(self, stamps: Collection[bytes]) -> None:
        """Under every framing. Their pixels are overwritten."""
        with self._transaction() as db:
            held = db.execute("SELECT framing, stamp FROM images").fetchall()
            db.executemany(
                "DELETE FROM images WHERE framing = ? AND stamp = ?", (row for row in held if row[1] not in stamps)
            )

    def put(self, framing: Framing, images: dict[bytes, NDArray[Any]]) -> None:
        rows = ((_key(framing), stamp, pixels.dtype.str, pixels.tobytes()) for stamp, pixels in images.items())
        with self._transaction() as db:
            db.executemany("INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?)", rows)

    def put_damaged(self, framing: Framing, stamps: Iterable[bytes]) -> None:
        self.put(framing, dict.fromkeys(stamps, np.zeros(stored_shape(framing), _DAMAGED)))

    def held(self, framing: Framing) -> dict[bytes, bool]:
        """For each stamp that is here, whether its file is damaged."""
        with self._transaction() as db:
            rows = db.execute("SELECT stamp, dtype FROM images WHERE framing = ?", (_key(framing),))
            return {stamp: dtype == _DAMAGED for stamp, dtype in rows}

    def get(self, framing: Framing, stamp: bytes) -> NDArray[Any] | None:
        with self._transaction() as db:
            query = "SELECT pixels, dtype FROM images WHERE framing = ? AND stamp = ?"
            row = db.execute(query, (_key(framing), stamp)).fetchone()
        if row is None:
            return None
        pixels, dtype = row
        return np.frombuffer(pixels, np.uint8 if dtype == _DAMAGED else dtype).reshape(stored_shape(framing))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._db:
                yield self._db
        except sqlite3.Error as error:
            raise StorageError(
                f"The cache of resized images cannot be used: {error}. Free some disk, or delete the folder `cache`."
            ) from None


def stored_shape(framing: Framing) -> tuple[int, ...]:
    """A mask is kept as one more channel."""
    channels, *sides = framing.shape
    return (channels + (framing.labels == "mask"), *sides)


def _key(framing: Framing) -> str:
    # The first figure is the decoder's version: raising it empties every cache.
    window = framing.window or ()
    masks = (framing.classes, framing.ignored, framing.mask_map) if framing.labels == "mask" else ()
    return repr((1, framing.shape, framing.resize, *window, *masks))
