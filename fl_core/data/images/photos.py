"""A list of labelled image files, and the data set that it becomes once a job says what size it takes."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fl_core.base.errors import InputError, printable
from fl_core.data.dataset import Dataset, Streamed
from fl_core.data.images.cache import ImageCache
from fl_core.data.images.decoding import UnreadableImageError, open_picture
from fl_core.data.listing import Skipped
from fl_core.data.resizing import frame
from fl_core.job.framing import Framing
from fl_core.job.sections.model import MAX_SIDE

log = logging.getLogger(__name__)

T = TypeVar("T")

_FILES_AT_ONCE = 128
_DECODERS = min(4, os.cpu_count() or 1)
_MOST_LOGGED = 50


@dataclass(frozen=True, slots=True)
class Photo:
    name: str
    """Its path from the data's folder."""
    label: str
    site: str
    stamp: bytes
    """Changes whenever the file does."""
    sensitive: str | None = None

    @classmethod
    def at(cls, root: Path, name: str, label: str, site: str = "", sensitive: str | None = None) -> "Photo":
        status = os.stat(os.path.join(root, name))
        state = (name, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return cls(name, label, site, hashlib.sha256(ascii(state).encode()).digest()[:16], sensitive)

    @property
    def key(self) -> int:
        """From its name alone, so that no other file's coming or going changes whether it is held out."""
        return int.from_bytes(hashlib.sha256(os.fsencode(self.name)).digest()[:7], "big")


@dataclass
class Photos:
    root: Path
    files: list[Photo] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    cache_path: Path | None = None

    def __len__(self) -> int:
        return len(self.files)

    def add(self, name: str, label: str, site: str = "", sensitive: str | None = None) -> None:
        try:
            self.files.append(Photo.at(self.root, name, label, site, sensitive))
        except OSError as error:
            self.skipped.append(Skipped(name, error.strerror or "it cannot be read"))

    def decoded(
        self, use: Callable[[Image.Image], T], files: Sequence[Photo]
    ) -> Iterator[list[tuple[Photo, T | Skipped]]]:
        """A few files at a time, so that memory does not grow with their number."""

        def attempt(photo: Photo) -> tuple[Photo, T | Skipped]:
            try:
                return photo, use(open_picture(self.root / photo.name))
            except UnreadableImageError as error:
                return photo, Skipped(photo.name, str(error))

        with ThreadPoolExecutor(_DECODERS, "decoder") as pool:
            for start in range(0, len(files), _FILES_AT_ONCE):
                yield list(pool.map(attempt, files[start : start + _FILES_AT_ONCE]))

    def own_framing(self) -> Framing | None:
        """The images as they are, if all are of one size."""
        shapes: set[tuple[int, int, int]] = set()
        for batch in self.decoded(lambda picture: (len(picture.getbands()), picture.height, picture.width), self.files):
            shapes |= {shape for _, shape in batch if not isinstance(shape, Skipped)}
            if len({shape[1:] for shape in shapes}) > 1:
                return None
        return Framing(max(shapes, default=(1, 1, 1)))

    def framed(self, framing: Framing) -> Dataset:
        """Errors raised here may be told to the coordinator, so they name no file. The log does."""
        if not framing.takes_images:
            raise InputError(
                f"The data is image files, so model.input must be [1 or 3, height, width], up to {MAX_SIDE} a side."
            )
        cache = ImageCache(self.cache_path)
        held, damaged = cache.keep_only({photo.stamp for photo in self.files}, framing), []
        if new := [photo for photo in self.files if photo.stamp not in held]:
            log.info("Resizing %d images.", len(new))
        for batch in self.decoded(lambda picture: frame(picture, framing), new):
            cache.put(framing, {photo.stamp: found for photo, found in batch if not isinstance(found, Skipped)})
            damaged += [found for _, found in batch if isinstance(found, Skipped)]
        _log_skipped(self.root, [*self.skipped, *damaged])
        left_out = {skipped.file for skipped in damaged}
        # In order of key, which is as good as shuffled: the first N are not all of one class.
        if not (
            kept := sorted((photo for photo in self.files if photo.name not in left_out), key=lambda photo: photo.key)
        ):
            raise InputError("None of the images can be read. `shieldwall data check` says why.")

        def load(row: int) -> NDArray[Any]:
            if (pixels := cache.get(framing, kept[row].stamp)) is not None:
                return pixels
            try:
                return frame(open_picture(self.root / kept[row].name), framing)
            except UnreadableImageError as error:
                # Failing the round would tell the coordinator that this one record was sampled.
                log.warning("%s is blank until the next job: %s.", printable(kept[row].name), error)
                return np.zeros(framing.shape, np.uint8)

        return Dataset(
            Streamed(load, np.arange(len(kept)), framing.shape),
            np.array([photo.label for photo in kept]),
            keys=np.array([photo.key for photo in kept]),
            sites=np.array([photo.site for photo in kept]) if all(photo.site for photo in kept) else None,
            sensitive=None if kept[0].sensitive is None else np.array([photo.sensitive for photo in kept]),
        )


def _log_skipped(root: Path, skipped: Sequence[Skipped]) -> None:
    for file, reason in skipped[:_MOST_LOGGED]:
        log.warning("Skipping %s: %s.", printable(str(root / file)), printable(reason))
    if skipped:
        log.warning("%d skipped in all. `shieldwall data check` lists them.", len(skipped))
