"""What the readers share: the names of a data set's parts, and what is passed over."""

from typing import NamedTuple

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
