"""A list of labelled image files, and the data set that it becomes once a job says what size it takes."""

import dataclasses
import functools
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
from fl_core.base.names import folded
from fl_core.data.card import Part
from fl_core.data.dataset import Dataset, Streamed
from fl_core.data.fitting import misfit
from fl_core.data.images.cache import ImageCache
from fl_core.data.images.decoding import UnreadableImageError, digest_and_pixels, open_picture
from fl_core.data.listing import Skipped, log_skipped
from fl_core.data.resizing import frame
from fl_core.job.framing import Framing

log = logging.getLogger(__name__)

T = TypeVar("T")

_FILES_AT_ONCE = 128
_DECODERS = min(4, os.cpu_count() or 1)


@dataclass(frozen=True, slots=True)
class Photo:
    name: str
    """Its path from the data's folder."""
    label: str
    site: str
    stamp: bytes
    """Changes whenever the file does."""
    sensitive: str | None = None
    digest: bytes = b""
    """Of the file's bytes. It and `pixels` are filled in by `merge_copies`."""
    pixels: int = 0

    @classmethod
    def at(cls, root: Path, name: str, label: str, site: str = "", sensitive: str | None = None) -> "Photo":
        status = os.stat(os.path.join(root, name))
        state = (name, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return cls(name, label, site, hashlib.sha256(ascii(state).encode()).digest()[:16], sensitive)

    @property
    def key(self) -> int:
        """From its bytes alone, so that it stays when the file is renamed or relabelled, or others come and go."""
        return int.from_bytes(self.digest[:7], "big")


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

    def merge_copies(self, besides: "Photos | None" = None) -> None:
        """Keeps one of each set of links and identical files, and none that is in `besides` or is no image.

        A photo that counted twice would give away twice what differential privacy allows it.
        """
        elsewhere = {photo.digest: photo for photo in besides.files} if besides else {}
        copies: dict[bytes, list[Photo]] = {}
        for photo in self.files:
            try:
                digest, pixels = _inspected(os.path.join(self.root, photo.name), photo.stamp)
                copies.setdefault(digest, []).append(dataclasses.replace(photo, digest=digest, pixels=pixels))
            except UnreadableImageError as error:
                self.skipped.append(Skipped(photo.name, str(error)))
        self.files = []
        for digest, (first, *others) in copies.items():
            self.skipped += [Skipped(other.name, f"it is the same photo as {first.name}") for other in others]
            if digest in elsewhere:
                self.skipped.append(Skipped(first.name, f"it is also trained on, as {elsewhere[digest].name}"))
            elif any(folded(other.label) != folded(first.label) for other in others):
                self.skipped.append(Skipped(first.name, "a copy of it has another label"))
            else:
                self.files.append(first)

    def unresized(self, framing: Framing) -> int:
        """How many have yet to be decoded for that framing."""
        held = ImageCache(self.cache_path).held(framing)
        return sum(photo.stamp not in held for photo in self.files)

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
        """For data that the job's own author holds. Damaged files are left out."""
        data, damaged = self.framed_at_site(framing)
        log_skipped(self.root, [*self.skipped, *damaged.values()])
        if len(damaged) == len(data):
            raise InputError("None of the images can be read. `shieldwall data check` says why.")
        return data.take(np.setdiff1d(np.arange(len(data)), list(damaged)))

    def framed_at_site(self, framing: Framing) -> tuple[Dataset, dict[int, Skipped]]:
        """Every photo, and the rows of those that are damaged. Such a one stays, blank and without a label."""
        if problem := misfit(Part(kind="photos", records=len(self)), framing):
            raise InputError(problem)
        cache = ImageCache(self.cache_path)
        reasons = self._resize(framing, cache)
        # In order of key, which is as good as shuffled: the first N are not all of one class.
        photos = sorted(self.files, key=lambda photo: photo.key)

        def load(row: int) -> NDArray[Any]:
            if (pixels := cache.get(framing, photos[row].stamp)) is not None:
                return pixels
            try:
                return frame(open_picture(self.root / photos[row].name), framing)
            except UnreadableImageError as error:
                # Failing the round would tell the coordinator that this one record was sampled.
                log.warning("%s is blank until the files are read again: %s.", printable(photos[row].name), error)
                return np.zeros(framing.shape, np.uint8)

        data = Dataset(
            Streamed(load, np.arange(len(photos)), framing.shape),
            np.array(["" if photo.stamp in reasons else photo.label for photo in photos]),
            keys=np.array([photo.key for photo in photos]),
            sites=np.array([photo.site for photo in photos]) if all(photo.site for photo in photos) else None,
            sensitive=None if photos[0].sensitive is None else np.array([photo.sensitive for photo in photos]),
        )
        rows = (row for row, photo in enumerate(photos) if photo.stamp in reasons)
        return data, {row: Skipped(photos[row].name, reasons[photos[row].stamp]) for row in rows}

    def _resize(self, framing: Framing, cache: ImageCache) -> dict[bytes, str]:
        """Fills the cache. Returns why each damaged photo could not be decoded, by its stamp."""
        cache.keep_only({photo.stamp for photo in self.files}, framing)
        held = cache.held(framing)
        reasons = {stamp: "it is damaged" for stamp, is_damaged in held.items() if is_damaged}
        new = [photo for photo in self.files if photo.stamp not in held]
        for batch in self.decoded(lambda picture: frame(picture, framing), new):
            failed = {photo: found.reason for photo, found in batch if isinstance(found, Skipped)}
            reasons |= {photo.stamp: reason for photo, reason in failed.items()}
            cache.put(framing, {photo.stamp: found for photo, found in batch if not isinstance(found, Skipped)})
            # A file on a disk that is away is not damaged, and is tried again.
            cache.put_damaged(framing, (photo.stamp for photo in failed if os.access(self.root / photo.name, os.R_OK)))
        return reasons


@functools.lru_cache(maxsize=1 << 20)
def _inspected(path: str, stamp: bytes) -> tuple[bytes, int]:
    """The stamp is in the cache's key, so a daemon that lists its photos again reads only those that have changed."""
    return digest_and_pixels(Path(path))
