"""Opens the coordinator's database, and brings it up to date."""

import functools
import os
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import sqlalchemy
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, event
from sqlalchemy.engine import ExceptionContext

from fl_core.base.errors import InputError, StorageError
from fl_core.base.files import storing, sync_folder
from fl_core.base.names import natural_key
from fl_server.store import loss, reserve
from fl_server.store.loss import LostDatabaseError
from fl_server.store.schema import metadata

Database = sqlalchemy.Engine
FILE_NAME = loss.DATABASE


class CannotWriteError(StorageError):
    """The disk would not take a transaction. Nothing of it is stored, and the database is whole."""


class _DamageError(StorageError):
    def __init__(self, folder: Path, cause: object) -> None:
        self.what = f"is damaged ({cause})"
        super().__init__(loss.loss_words(folder, self.what))


@dataclass(frozen=True)
class _File:
    path: Path
    inode: int
    turn: threading.Lock = field(default_factory=threading.Lock)
    """SQLite waits for its lock by sleeping and trying again. Our own threads queue up here, which is much quicker."""


_FILES: WeakKeyDictionary[Database, _File] = WeakKeyDictionary()


def open_database(folder: Path, *, upgrade: bool = True) -> Database:
    """Makes it in a folder that has never had one. Raises LostDatabaseError if it is gone or damaged.

    Without `upgrade` its tables stay as they are, since a coordinator of an earlier release may be using them.
    """
    if not loss.has_been_used(folder):
        _create(folder)
    loss.require_whole_file(folder)
    # Even reading needs room, for the index of the write-ahead log.
    reserve.draw(folder, reserve.ALL)
    database = _engine(folder / FILE_NAME)
    try:
        _check_and_migrate(database, folder, upgrade=upgrade)
    except BaseException:
        database.dispose()
        raise
    with suppress(OSError):
        (folder / loss.MARK).touch(mode=0o600)
    return database


def close_database(database: Database) -> None:
    """For good. After `dispose` alone, a thread that runs late would open the file again, in a folder not ours."""
    file = _FILES[database]

    def refuse(*_: object) -> NoReturn:
        raise StorageError(f"{file.path} is closed, since the coordinator has stopped.")

    with file.turn:
        event.listen(database, "do_connect", refuse)
        database.dispose()


def require_in_place(database: Database) -> None:
    """SQLite would go on writing to a file that has been deleted, and all of that would be lost."""
    file = _FILES[database]
    try:
        found = file.path.stat()
    except FileNotFoundError:
        what = "deleted"
    else:
        if found.st_ino == file.inode and found.st_size:
            return
        what = "replaced" if found.st_size else "emptied"
    raise StorageError(loss.loss_words(file.path.parent, f"was {what} while it was in use"))


@contextmanager
def writing(database: Database, *, from_reserve: float = 0) -> Iterator[Connection]:
    """A transaction that holds the write lock from its start, so that what it reads stays true.

    On a full disk it may take the share `from_reserve` of the reserve.
    """
    file = _FILES[database]
    with file.turn, database.execution_options(writes=True).connect() as connection:
        require_in_place(database)
        if from_reserve and reserve.is_full(file.path.parent):
            _rewind_log(connection)
            reserve.draw(file.path.parent, from_reserve)
        with connection.begin():
            yield connection


def _rewind_log(connection: Connection) -> None:
    """The next write then goes over the write-ahead log, and need not make it longer."""
    with suppress(sqlite3.OperationalError), closing(connection.connection.cursor()) as cursor:
        cursor.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _create(folder: Path) -> None:
    """The file appears whole, so an empty one is never ours. Of two processes that race, the first one's stays."""
    # Not `.partial`, which a coordinator that is starting would sweep away.
    with storing(folder), tempfile.TemporaryDirectory(".new", ".", folder) as staging:
        staged = Path(staging) / FILE_NAME
        staged.touch(mode=0o600)
        database = _engine(staged)
        try:
            with writing(database) as connection:
                command.upgrade(_migrations(connection), "head")
        finally:
            database.dispose()
        with suppress(FileExistsError):
            os.link(staged, folder / FILE_NAME)
        sync_folder(folder)


def _check_and_migrate(database: Database, folder: Path, *, upgrade: bool) -> None:
    try:
        with database.connect() as connection:
            verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
        if verdict != "ok":
            raise _DamageError(folder, verdict.splitlines()[-1])
        with writing(database) as connection:
            migrations = _migrations(connection)
            if (current := MigrationContext.configure(connection).get_current_revision()) is None:
                raise LostDatabaseError(folder, "holds none of a coordinator's tables")
            command.upgrade(migrations, "head" if upgrade else current)
            is_up_to_date = upgrade or current == ScriptDirectory.from_config(migrations).get_current_head()
            lacking = metadata.tables.keys() - sqlalchemy.inspect(connection).get_table_names()
            if is_up_to_date and lacking:
                raise LostDatabaseError(folder, f"lacks its table '{min(lacking)}'")
    except CommandError:
        raise InputError(f"{folder / FILE_NAME} is from a later release of Shieldwall. Upgrade this one.") from None
    except _DamageError as error:
        raise LostDatabaseError(folder, error.what) from None


def _migrations(connection: Connection) -> Config:
    config = Config()
    config.set_main_option("script_location", "fl_server.store:migrations")
    config.attributes["connection"] = connection
    return config


def _engine(path: Path) -> Database:
    # With mode=rw, no connection makes a file that is missing.
    url = sqlalchemy.URL.create("sqlite", database=path.absolute().as_uri(), query={"mode": "rw", "uri": "true"})
    database = sqlalchemy.create_engine(url, connect_args={"timeout": 60})
    _FILES[database] = _File(path, path.stat().st_ino)
    event.listen(database, "connect", _configure)
    event.listen(database, "begin", _begin)
    event.listen(database, "handle_error", functools.partial(_blame_the_storage, path))
    return database


def _configure(connection: Any, _: object) -> None:
    # sqlite3 would otherwise begin transactions late, and not at all for schema changes.
    connection.isolation_level = None
    # With temp_store, no query needs room on a disk to sort its rows.
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "temp_store = MEMORY"):
        connection.execute(f"PRAGMA {pragma}")
    connection.create_function("natural_key", 1, natural_key, deterministic=True)


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if _writes(connection) else "BEGIN")


def _writes(connection: Connection) -> bool:
    return bool(connection.get_execution_options().get("writes"))


def _blame_the_storage(path: Path, context: ExceptionContext) -> None:
    """Any other error of SQLite's, such as a broken constraint, is a fault in our code and stays as it is."""
    error = context.original_exception
    if type(error) is sqlite3.DatabaseError:
        raise _DamageError(path.parent, error)
    if isinstance(error, sqlite3.OperationalError):
        if context.connection is not None and _writes(context.connection):
            raise CannotWriteError(f"Cannot write {path}: {error}.")
        raise StorageError(f"Cannot read {path}: {error}.")
