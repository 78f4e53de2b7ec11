"""Makes a state folder from a backup, without trusting the backup to know what has happened since."""

import dataclasses
import math
import re
import shutil
import tempfile
import time
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from sqlalchemy import delete, insert, update

from fl_core.base.errors import InputError, Reason
from fl_core.base.files import locked, make_private_folder, remove_partial_files, replacing, storing, sync_folder
from fl_server.records.rounds import ENDED, EvaluationRecord, RoundRecord
from fl_server.store import database as db_file
from fl_server.store import schema
from fl_server.store.audit import STOPPED_FOLDER, AuditLog
from fl_server.store.backup import FIXED_FILES, MANIFEST, Manifest
from fl_server.store.database import Database, open_database, writing
from fl_server.store.folder import ServerFolder
from fl_server.store.jobs import JobStore, StoredJob
from fl_server.store.loss import DATABASE_FILES, MARK, LostDatabaseError, has_been_used
from fl_server.store.registry import Registry
from fl_server.store.rollback import require_no_rollback
from fl_server.store.round_rows import round_columns
from fl_server.store.tokens import Tokens

# A round syncs the disk several times and crosses the network twice, so no job is this fast.
_MOST_ROUNDS_A_SECOND = 1000
_CHECKPOINT = re.compile(r"checkpoints/[A-Za-z0-9_-]{1,64}/(model|history)-[0-9]{6,9}\.safetensors")
_REQUIRED = (*FIXED_FILES, db_file.FILE_NAME)
_ALWAYS_THERE = {"lock", "lost+found"}


@dataclass(frozen=True)
class Restored:
    made_at: str
    clients: list[str]
    """Those that it admits."""
    jobs: list[str]
    """Those that will carry on."""
    set_aside: Path | None = None
    """Where the folder's own database and checkpoints now are."""


def restore(backup: Path, folder: Path) -> Restored:
    """Into a new or empty folder, or one of the same federation that has lost its database."""
    make_private_folder(folder)
    with locked(folder):
        is_empty = all(path.name in _ALWAYS_THERE or path.match(".*.partial") for path in folder.iterdir())
        if not is_empty:
            _require_lost(folder)
        remove_partial_files(folder)
        with storing(folder), tempfile.TemporaryDirectory(".partial", ".", folder) as name:
            staging = Path(name)
            manifest = _unpack(backup, staging)
            _require_same_federation(backup, staging, folder)
            try:
                restored = _bring_up_to_date(staging, manifest)
            except LostDatabaseError:
                raise InputError(f"The database in {backup} is damaged. Try an earlier backup.") from None
            if not is_empty:
                restored = dataclasses.replace(restored, set_aside=_set_aside(folder, staging))
            # The mark first and the database last. If this is cut short, the folder is lost, and can be restored.
            for path in sorted(staging.iterdir(), key=lambda path: (path.name != MARK, path.name == db_file.FILE_NAME)):
                path.rename(folder / path.name)
                sync_folder(folder)
    return restored


def _require_lost(folder: Path) -> None:
    """A backup never takes the place of a database that works."""
    if not (has_been_used(folder) or (folder / "authority.crt").exists()):
        raise InputError(f"{folder} is not empty. Move it aside, or restore into a new folder.")
    if not (folder / db_file.FILE_NAME).exists():
        return
    try:
        database = open_database(folder, upgrade=False)
        try:
            require_no_rollback(database, folder)
        finally:
            database.dispose()
    except LostDatabaseError:
        return
    raise InputError(f"{folder} is not empty, and its database is whole. Move it aside, or restore into a new folder.")


def _require_same_federation(backup: Path, staging: Path, folder: Path) -> None:
    try:
        own = x509.load_pem_x509_certificate((folder / "authority.crt").read_bytes())
    except (FileNotFoundError, ValueError):
        return
    if own != x509.load_pem_x509_certificate(ServerFolder.open(staging).authority().certificate):
        raise InputError(f"{backup} is of another federation than {folder}. Restore it into a new folder.")


def _set_aside(folder: Path, staging: Path) -> Path | None:
    """Deletes nothing: the checkpoints may be the only copies of the models that were made since the backup."""
    with suppress(InputError):
        ServerFolder.open(folder)
        # The settings may have been changed since the backup.
        (staging / "server.json").unlink()
    (folder / MARK).touch(mode=0o600)
    unlike = [name for name in FIXED_FILES if _differs(folder / name, staging / name)]
    names = [name for name in (*DATABASE_FILES, "checkpoints", *unlike) if (folder / name).exists()]
    if not names:
        return None
    aside = Path(tempfile.mkdtemp(prefix=time.strftime("before-restore-%Y-%m-%d-", time.gmtime()), dir=folder))
    for name in names:
        (folder / name).rename(aside / name)
    sync_folder(aside)
    sync_folder(folder)
    return aside


def _differs(old: Path, new: Path) -> bool:
    return old.exists() and new.exists() and old.read_bytes() != new.read_bytes()


def _unpack(backup: Path, staging: Path) -> Manifest:
    try:
        with zipfile.ZipFile(backup) as archive:
            with archive.open(MANIFEST) as file:
                manifest = Manifest.model_validate_json(file.read(1 << 16))
            names = [*_REQUIRED, *filter(_CHECKPOINT.fullmatch, archive.namelist())]
            if (size := sum(archive.getinfo(name).file_size for name in names)) > shutil.disk_usage(staging).free:
                raise InputError(f"{backup} unpacks to {size / 1e6:,.0f} MB, and the disk has less than that free.")
            for name in names:
                make_private_folder((staging / name).parent)
                with archive.open(name) as source, replacing(staging / name) as target:
                    shutil.copyfileobj(source, target)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {backup}: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError):
        raise InputError(f"{backup} is damaged, from a later release, or not made by `server backup`.") from None
    return manifest


def _bring_up_to_date(staging: Path, manifest: Manifest) -> Restored:
    made_at, now = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(manifest.made_at)), time.time()
    if now < manifest.made_at:
        raise InputError(
            f"The backup was made at {made_at}, which this machine's clock has not reached. Set the clock."
        )
    folder, database = ServerFolder.open(staging), open_database(staging)
    try:
        unfinished = [stored for stored in JobStore(database, staging).all() if stored.status not in ENDED]
        for stored in unfinished:
            _skip_lost_rounds(database, stored, now, f"the state was restored from a backup of {made_at}")
        _distrust(database, now)
        Tokens(database).keep_local(folder.token_file)
        AuditLog(database).add(STOPPED_FOLDER, "restore", detail=f"from a backup of {made_at}")
        members = Registry(database, folder.authority(), folder.settings.advertise).members()
    finally:
        database.dispose()
    return Restored(made_at, [member.name for member in members], [stored.id for stored in unfinished])


def _skip_lost_rounds(database: Database, stored: StoredJob, now: float, detail: str) -> None:
    """Numbers go on from the job's age in milliseconds. No earlier round has passed that, restored or not."""
    number = math.ceil((now - stored.submitted_at) * _MOST_ROUNDS_A_SECOND)
    gap = RoundRecord(
        round=number, status="abandoned", reason=Reason.INTERRUPTED, detail=detail, selected=[], coordinates=0, bits=0
    )
    with writing(database) as db:
        db.execute(insert(schema.rounds).values(job_id=stored.id, round=number, **round_columns(gap)))
        if stored.job.evaluates_at_clients:
            record = EvaluationRecord(number=number, version=0, status="abandoned", detail=detail, selected=[])
            row = {"number": number, "status": record.status, "record": record.model_dump_json()}
            db.execute(insert(schema.evaluations).values(job_id=stored.id, **row))


def _distrust(database: Database, now: float) -> None:
    """Since the backup, any site may have changed its cap or spent more, even a revoked one on a new device.

    Any invitation may have been used, and any token revoked.
    """
    clients, tokens = schema.clients, schema.tokens
    with writing(database) as db:
        db.execute(update(clients).values(declared_entries=None, budget_known=False))
        db.execute(delete(schema.accounts))
        db.execute(delete(schema.invitations).where(schema.invitations.c.enrolled_key.is_(None)))
        db.execute(update(tokens).where(tokens.c.revoked_at.is_(None)).values(revoked_at=now))
