"""One transaction on one of the site's SQLite files."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import ValidationError

from fl_core.base.errors import InputError, StorageError

# SQLite's default, which no release has changed.
_PAGE_BYTES = 4096


@contextmanager
def transaction(path: Path, what: str, *, if_lost: str, may_be_empty: bool = False) -> Iterator[sqlite3.Connection]:
    try:
        _require_whole_file(path, may_be_empty=may_be_empty)
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=60)) as db, db:
            # A rollback journal keeps it all in one file, to be copied. EXTRA outlasts a power cut.
            db.execute("PRAGMA synchronous = EXTRA")
            yield db
    except (sqlite3.Error, ValidationError) as error:
        if isinstance(error, sqlite3.OperationalError) and "disk" in str(error):
            raise StorageError(f"Cannot write {what} {path}: {error}. Make room on its disk.") from None
        cause = error if isinstance(error, sqlite3.Error) else "an entry is damaged, or from a later release"
        raise InputError(f"Cannot use {what} {path}: {cause}. If it is lost, {if_lost}.") from None


def _require_whole_file(path: Path, *, may_be_empty: bool) -> None:
    """SQLite takes an empty file for a new database, and reads the end of a cut page as zeros."""
    try:
        size = path.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        raise sqlite3.DatabaseError("it is missing") from None
    if size == 0 and not may_be_empty:
        raise sqlite3.DatabaseError("it is emptied")
    # A write that was cut short is undone from the journal.
    if size % _PAGE_BYTES and not path.with_name(f"{path.name}-journal").exists():
        raise sqlite3.DatabaseError("it is cut short, or is not a database")


def has_table(db: sqlite3.Connection, name: str) -> bool:
    return db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone() is not None
