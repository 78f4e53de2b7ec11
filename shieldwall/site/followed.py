"""One of a daemon's data sets, as its files on disk."""

import functools
import itertools
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fl_client.protocol.policy import Policy
from fl_client.runtime.reloading import Reading
from fl_core.base.errors import ShieldwallError
from fl_core.data.card import roughly
from fl_core.data.holdings import Holdings
from fl_core.data.images.photos import Photo, Photos
from fl_core.data.listing import skipped_words
from fl_core.data.sources import Sources
from fl_core.data.tables.sheets import Sheet
from shieldwall.site.caches import Caches, Inventory
from shieldwall.site.data import SiteData
from shieldwall.site.file_states import FileStates, State, state_of

log = logging.getLogger(__name__)

# No file has this state, so an image that goes between being listed and being looked at counts as changed.
_GONE = State(-1, -1, -1)


@dataclass(frozen=True)
class _Seen:
    """How the files stood when they were last read."""

    files: FileStates | None
    """None if a description could not be read."""
    images: Sequence[Sequence[Photo]] = ()
    has_only_images: bool = False


class Followed:
    def __init__(self, data: SiteData, cache: Path, policy: Callable[[], Policy], secret: bytes) -> None:
        """`policy` gives the one in force."""
        self._data = data
        self._cache = cache
        self._policy = policy
        self._secret = secret
        self._inventory = Inventory(Caches(cache, data.name))
        self._seen = _Seen(None)

    def read(self) -> Reading:
        self._seen = _Seen(None)
        try:
            files = self._data.file_states()
            self._seen = _Seen(files)
            holdings, sources = self._data.read(self._cache, self._policy(), self._secret)
        except Exception:
            self._inventory.note_none()
            raise
        has_only_images = len(holdings.photos) == len(holdings.parts)
        if has_only_images:
            files = files.of_images_only()
        self._seen = _Seen(files, _images_in(holdings), has_only_images)
        self._inventory.note(holdings, files)
        _log_findings(holdings, sources)
        states = [*files.all.items(), *_states_of_images(holdings)]
        is_intact = functools.partial(self._is_intact, states, dict(holdings.label_map))
        return Reading(holdings, self._inventory.edition, is_intact)

    def has_changed(self) -> bool:
        """Images lie at any depth, so they are listed again, though not read again."""
        seen = self._seen
        try:
            files = self._data.file_states()
        except ShieldwallError:
            return seen.files is not None
        if seen.has_only_images:
            files = files.of_images_only()
        if files != seen.files:
            return True
        if not seen.images:
            return False
        try:
            return _images_in(self._data.read(self._cache, self._policy())[0]) != seen.images
        except (OSError, ShieldwallError):
            return True

    def sweep(self, holdings: Holdings | None) -> None:
        self._inventory.sweep(holdings)

    def _is_intact(self, states: Sequence[tuple[str, State | None]], label_map: dict[str, str]) -> bool:
        """It looks at a rounded number of files, since a card that counts people tells no more of their records."""
        padded = itertools.islice(itertools.cycle(states), roughly(len(states)))
        return label_map == self._policy().label_map and all(state_of(path) == state for path, state in padded)


def _images_in(holdings: Holdings) -> list[list[Photo]]:
    return [photos.files for photos in holdings.photos]


def _states_of_images(holdings: Holdings) -> list[tuple[str, State]]:
    paths = (
        os.path.join(photos.root, name)
        for photos in holdings.photos
        for photo in photos.files
        for name in (photo.name, photo.other_labels.mask)
        if name
    )
    return [(path, state_of(path) or _GONE) for path in paths]


def _log_findings(holdings: Holdings, sources: Sources) -> None:
    listed = (part.skipped for part in holdings.parts if isinstance(part, Photos | Sheet))
    for words in (*sources.warnings, *skipped_words(itertools.chain(sources.skipped, *listed))):
        log.warning("%s", words)
    log.info("Found %s. That is on the card that the coordinator sees.", holdings.card.describe())
