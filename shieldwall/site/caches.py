"""What a daemon keeps on disk of one data set, and how withdrawn records leave it.

Beside the resized images and the features is an inventory: a hash for each image or file that they may have been made
from. So a daemon can tell records that were withdrawn from records that were only added, across a restart too.
"""

import hashlib
import logging
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from fl_client.store.feature_files import FeatureFiles
from fl_core.base.errors import ShieldwallError
from fl_core.base.files import make_private_folder, storing, write_atomically
from fl_core.base.names import DEFAULT_DATASET
from fl_core.data.holdings import Holdings
from fl_core.data.images.cache import ImageCache
from fl_core.data.images.decoding import every_stamp
from fl_core.data.images.photos import Photos
from shieldwall.site.file_states import FileStates

log = logging.getLogger(__name__)

_HASH_BYTES = 16
_NAMED_DATASETS = "datasets"


class Caches:
    def __init__(self, cache: Path, dataset: str) -> None:
        folder = cache if dataset == DEFAULT_DATASET else cache / _NAMED_DATASETS / dataset
        self.images = folder / "data"
        self.held_out_images = folder / "eval-data"
        self.unlabelled_images = folder / "aux-data"
        self.features = folder / "features"
        self.inventory = folder / "inventory"

    def sweep_images(self, holdings: Holdings | None) -> None:
        """Leaves only the images that the site still holds."""
        in_use = {photos.cache_path: photos for photos in holdings.photos} if holdings else {}
        for folder in (self.images, self.held_out_images, self.unlabelled_images):
            for path in list(folder.glob("*.sqlite")):
                if path not in in_use or not _has_been_pruned(path, in_use[path]):
                    with storing(path):
                        path.with_name(f"{path.name}-journal").unlink(missing_ok=True)
                        path.unlink(missing_ok=True)

    def sweep_features(self, holdings: Holdings | None) -> None:
        """Leaves only those that were made from just these files."""
        if holdings:
            FeatureFiles(self.features, holdings.edition).drop_other_editions()
        elif self.features.exists():
            with storing(self.features):
                shutil.rmtree(self.features)


def _has_been_pruned(path: Path, photos: Photos) -> bool:
    """That takes room for a journal, which deleting the whole file does not."""
    try:
        ImageCache(path).forget_all_but({stamp for record in photos.records() for stamp in every_stamp(record)})
    except ShieldwallError as error:
        log.warning("The images will all be resized again. %s", error)
        return False
    return True


class Inventory:
    """Of one data set. Its file is absent from a withdrawal until the sweep, so that a crash cannot skip that."""

    def __init__(self, caches: Caches) -> None:
        self._caches = caches
        self.edition = b""
        """It is drawn again whenever a record may have been withdrawn."""
        self._entries: frozenset[bytes] | None = None
        self._awaits_sweep = False
        with suppress(OSError):
            self._parse(caches.inventory.read_bytes())

    def note(self, holdings: Holdings, files: FileStates) -> None:
        """Before any of those records is used."""
        entries = frozenset(map(_hash, _entries(holdings, files)))
        if self._entries is None or not self._entries <= entries:
            self.edition = secrets.token_bytes(_HASH_BYTES)
            self._awaits_sweep = True
        if entries != self._entries:
            self._entries = entries
            self._store()

    def note_none(self) -> None:
        self._entries = None
        self._awaits_sweep = True
        self._store()

    def sweep(self, holdings: Holdings | None) -> None:
        """No earlier copy is in use. Raises ShieldwallError if something stays."""
        self._caches.sweep_images(holdings)
        # Where records were only added, the next job takes over the features of the others.
        if self._awaits_sweep:
            self._caches.sweep_features(holdings)
            self._awaits_sweep = False
            self._store()

    def _parse(self, content: bytes) -> None:
        hashes = [content[start : start + _HASH_BYTES] for start in range(0, len(content), _HASH_BYTES)]
        if len(hashes) > 1 and hashes[-1] == _hash(content[:-_HASH_BYTES]):
            self.edition = hashes[0]
            self._entries = frozenset(hashes[1:-1])

    def _store(self) -> None:
        """Without the file, the next start takes every record to have been withdrawn. So it may fail."""
        path = self._caches.inventory
        with suppress(OSError, ShieldwallError):
            path.unlink(missing_ok=True)
            if self._entries is not None and not self._awaits_sweep:
                content = b"".join([self.edition, *sorted(self._entries)])
                make_private_folder(path.parent)
                write_atomically(path, content + _hash(content))


def _entries(holdings: Holdings, files: FileStates) -> Iterator[bytes]:
    """An image counts by itself, with all that is said of it. Any other file is one entry, for all of its records."""
    for place, part in enumerate((holdings.train, holdings.held_out, holdings.unlabelled)):
        if isinstance(part, Photos):
            for photo in part.files:
                yield ascii((place, photo.stamp, photo.labelling, photo.sensitive)).encode()
    if len(holdings.photos) < len(holdings.parts):
        for path, state in files.all.items():
            yield ascii((path, state)).encode()
        yield ascii([part is None for part in (holdings.held_out, holdings.unlabelled)]).encode()


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_HASH_BYTES]


def sweep_unserved(cache: Path, served: Collection[str]) -> None:
    """A data set that the daemon is no longer given has been withdrawn whole."""
    named = {folder.name for folder in (cache / _NAMED_DATASETS).glob("*")}
    for dataset in (named | {DEFAULT_DATASET}).difference(served):
        inventory = Inventory(Caches(cache, dataset))
        inventory.note_none()
        inventory.sweep(None)
