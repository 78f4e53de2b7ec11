"""One transaction on one of the site's SQLite files."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import ValidationError

from fl_core.base.errors import InputError, StorageError


@contextmanager
def transaction(path: Path, what: str, *, if_lost: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=60)) as db, db:
            # A rollback journal keeps it all in one file, to be copied. EXTRA outlasts a power cut.
            db.execute("PRAGMA synchronous = EXTRA")
            yield db
    except (sqlite3.Error, ValidationError) as error:
        if isinstance(error, sqlite3.OperationalError) and "disk" in str(error):
            raise StorageError(f"Cannot write {what} {path}: {error}. Make room on its disk.") from None
        cause = error if isinstance(error, sqlite3.Error) else "an entry is damaged, or from a later release"
        raise InputError(f"Cannot use {what} {path}: {cause}. If it is lost, {if_lost}.") from None


def has_table(db: sqlite3.Connection, name: str) -> bool:
    return db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone() is not None
