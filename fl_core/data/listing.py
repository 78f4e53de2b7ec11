"""What the readers share: the names of a data set's parts, and what is passed over."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fl_core.base.errors import printable

log = logging.getLogger(__name__)

_MOST_LOGGED = 50
TRAINING_NAMES = ("train", "training")
# In order of preference.
TEST_NAMES = ("test", "testing", "val", "valid", "validation")
_STRAYS = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r", "lost+found"}


class Skipped(NamedTuple):
    file: str
    reason: str


def is_stray(name: str) -> bool:
    """What operating systems and file servers leave behind."""
    return name.startswith((".", "~$")) or name.lower() in _STRAYS


def log_skipped(root: Path, skipped: Sequence[Skipped]) -> None:
    for file, reason in skipped[:_MOST_LOGGED]:
        log.warning("Skipping %s: %s.", printable(str(root / file)), printable(reason))
    if skipped:
        log.warning("%d skipped in all. `shieldwall data check` lists them.", len(skipped))
