"""Opens the coordinator's database, and brings it up to date."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import sqlalchemy
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.util import CommandError
from sqlalchemy import Connection, event

from fl_core.base.errors import InputError, StorageError
from fl_core.base.names import natural_key

Database = sqlalchemy.Engine
FILE_NAME = "state.sqlite"
# SQLite waits for its lock by sleeping and trying again. Our own threads queue up here, which is much quicker.
_TURNS: WeakKeyDictionary[Database, threading.Lock] = WeakKeyDictionary()


def open_database(folder: Path, *, upgrade: bool = True) -> Database:
    """Without `upgrade` its tables stay as they are, since a coordinator of an earlier release may be using them."""
    path = folder / FILE_NAME
    path.touch(mode=0o600)
    database = sqlalchemy.create_engine(
        sqlalchemy.URL.create("sqlite", database=str(path)), connect_args={"timeout": 60}
    )
    _TURNS[database] = threading.Lock()
    event.listen(database, "connect", _configure)
    event.listen(database, "begin", _begin)
    config = Config()
    config.set_main_option("script_location", "fl_server.store:migrations")
    try:
        with writing(database) as connection:
            config.attributes["connection"] = connection
            current = MigrationContext.configure(connection).get_current_revision()
            command.upgrade(config, "head" if upgrade or current is None else current)
    except CommandError:
        raise InputError(f"{path} is from a later release of Shieldwall. Upgrade this one.") from None
    except sqlalchemy.exc.DatabaseError as error:
        raise InputError(f"Cannot open {path}: {error.orig}.") from None
    return database


def close_database(database: Database) -> None:
    """For good. After `dispose` alone, a thread that runs late would open the file again, in a folder not ours."""

    def refuse(*_: object) -> NoReturn:
        raise StorageError(f"{database.url.database} is closed, since the coordinator has stopped.")

    with _TURNS[database]:
        event.listen(database, "do_connect", refuse)
        database.dispose()


@contextmanager
def writing(database: Database) -> Iterator[Connection]:
    """A transaction that holds the write lock from its start, so that what it reads stays true."""
    try:
        with _TURNS[database], database.execution_options(writes=True).begin() as connection:
            yield connection
    except sqlalchemy.exc.OperationalError as error:
        raise StorageError(f"Cannot write {database.url.database}: {error.orig}.") from None


def _configure(connection: Any, _: object) -> None:
    # sqlite3 would otherwise begin transactions late, and not at all for schema changes.
    connection.isolation_level = None
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
    connection.create_function("natural_key", 1, natural_key, deterministic=True)


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
