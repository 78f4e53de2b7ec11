"""A coordinator's whole state in one zip file, taken while it runs."""

import os
import sqlite3
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import select

from fl_core.base.errors import InputError, StorageError
from fl_core.base.files import replacing, storing
from fl_server.store import database as db_file
from fl_server.store import reserve
from fl_server.store.checkpoints import Checkpoints, is_intact
from fl_server.store.database import Database, open_database, writing
from fl_server.store.folder import ServerFolder
from fl_server.store.schema import checkpoints

MANIFEST = "backup.json"
FIXED_FILES = ("server.json", "authority.key", "authority.crt")


class Manifest(BaseModel):
    version: Literal[1] = 1
    made_at: float = Field(ge=0, le=1e11)


def back_up(folder: ServerFolder, out: Path) -> list[Path]:
    """Returns the checkpoints that were left out, because they are missing or damaged."""
    if out.exists():
        raise InputError(f"{out} exists. Give a new name, so that a failed backup never replaces a good one.")
    # A backup without the authority could never be restored.
    folder.authority()
    # Links take next to no room. The database's copy goes beside the backup, since the state's disk may be full.
    reserve.draw(folder.path, reserve.ALL)
    with _staging(folder.path) as links, _staging(out.parent) as beside:
        made_at = time.time()
        copy = beside / db_file.FILE_NAME
        hashes = _freeze(folder.path, copy, links)
        damaged = [file for file, sha256 in hashes.items() if not is_intact(_link(links, file), sha256)]
        with replacing(out) as stream, zipfile.ZipFile(stream, "w", strict_timestamps=False) as archive:
            archive.writestr(MANIFEST, Manifest(made_at=made_at).model_dump_json())
            for fixed in FIXED_FILES:
                archive.write(folder.path / fixed, fixed)
            archive.write(copy, db_file.FILE_NAME, zipfile.ZIP_DEFLATED)
            for file in sorted(hashes.keys() - damaged):
                archive.write(_link(links, file), file)
    return [folder.path / file for file in damaged]


@contextmanager
def _staging(parent: Path) -> Iterator[Path]:
    with storing(parent), tempfile.TemporaryDirectory(".partial", ".", parent) as name:
        yield Path(name)


def _link(links: Path, file: Path) -> Path:
    """All in one folder, since each folder takes room."""
    return links / "-".join(file.parts)


def _freeze(folder: Path, copy: Path, links: Path) -> dict[Path, str]:
    """Copies the database, and links the files that it names, as of one instant. Returns their hashes.

    A file is deleted only after a commit that no longer names it, and no commit comes while we hold the lock.
    """
    database = open_database(folder, upgrade=False)
    try:
        with closing(sqlite3.connect(folder / db_file.FILE_NAME)) as source, closing(sqlite3.connect(copy)) as target:
            with writing(database), storing(folder):
                source.execute("BEGIN")
                source.execute("SELECT count(*) FROM jobs").fetchone()
                hashes = _named_files(database)
                for file in hashes:
                    if (folder / file).exists():
                        os.link(folder / file, _link(links, file))
            source.backup(target)
            if (verdict := target.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict)
    except sqlite3.Error as error:
        raise StorageError(f"Cannot copy {folder / db_file.FILE_NAME}: {error}.") from None
    finally:
        database.dispose()
    return hashes


def _named_files(database: Database) -> dict[Path, str]:
    """Each checkpoint file that is kept, from the state folder, with its hash."""
    # Only columns that every release has had, since the database may not have been upgraded.
    column = checkpoints.c
    query = select(column.job_id, column.version, column.model_sha256, column.history_sha256)
    with database.connect() as db:
        rows = db.execute(query.where(~column.pruned).order_by(column.version)).all()
    latest = {row.job_id: row for row in rows}.values()
    models = {Checkpoints(Path(), row.job_id).path("model", row.version): row.model_sha256 for row in rows}
    return models | {Checkpoints(Path(), row.job_id).path("history", row.version): row.history_sha256 for row in latest}
