"""Makes a state folder from a backup, without trusting the backup to know what has happened since."""

import math
import re
import shutil
import tempfile
import time
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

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
from fl_server.store.registry import Registry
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


def restore(backup: Path, folder: Path) -> Restored:
    make_private_folder(folder)
    with locked(folder):
        remove_partial_files(folder)
        if {path.name for path in folder.iterdir()} - _ALWAYS_THERE:
            raise InputError(f"{folder} is not empty. Move it aside, or restore into a new folder.")
        with storing(folder), tempfile.TemporaryDirectory(".partial", ".", folder) as name:
            staging = Path(name)
            restored = _bring_up_to_date(staging, _unpack(backup, staging))
            # The settings last, so that a folder which has them is whole.
            for path in sorted(staging.iterdir(), key=lambda path: path.name == "server.json"):
                path.rename(folder / path.name)
                sync_folder(folder)
    return restored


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
