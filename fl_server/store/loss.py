"""Tells a state folder that is new from one that has lost its database.

A blank database in an old folder would know no client, no revocation and no spending. So one is made only where
nothing shows that there has been another.
"""

from pathlib import Path

from fl_core.base.errors import InputError

DATABASE = "state.sqlite"
WRITE_AHEAD_LOG = f"{DATABASE}-wal"
DATABASE_FILES = (DATABASE, WRITE_AHEAD_LOG, f"{DATABASE}-shm")
MARK = "state.created"
"""An empty file, which says that the folder has had a database."""
# A folder of 0.1.0 has no mark.
_SIGNS_OF_USE = (MARK, *DATABASE_FILES, "checkpoints", "uploads", "dashboard.pem")
# SQLite's default, which no release has changed.
_PAGE_BYTES = 4096


class LostDatabaseError(InputError):
    """Only a backup can mend it."""

    def __init__(self, folder: Path, what: str) -> None:
        super().__init__(loss_words(folder, what))


def loss_words(folder: Path, what: str) -> str:
    return (
        f"{folder / DATABASE} {what}. Bring it back from a backup, with the coordinator stopped:\n"
        f"  shieldwall server restore FILE --server-dir {folder}\n"
        "Without a backup, run `shieldwall server init` on a new folder, and have each site join it with --ledger. "
        f"Any models are still in {folder / 'checkpoints'}."
    )


def has_been_used(folder: Path) -> bool:
    return any((folder / name).exists() for name in _SIGNS_OF_USE)


def require_whole_file(folder: Path) -> None:
    """Before SQLite sees it. That takes an empty file for a new database, and reads a cut page as zeros."""
    try:
        size = (folder / DATABASE).stat().st_size
    except FileNotFoundError:
        raise LostDatabaseError(folder, "is missing") from None
    if size == 0:
        raise LostDatabaseError(folder, "is empty")
    # A write that was cut short is made good from the write-ahead log.
    log = folder / WRITE_AHEAD_LOG
    if size % _PAGE_BYTES and not (log.exists() and log.stat().st_size):
        raise LostDatabaseError(folder, "is cut short, or is not a database")
