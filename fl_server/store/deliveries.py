"""Which sites are owed a job's finished model, and which have it."""

import logging
import time
from collections.abc import Collection

from sqlalchemy import Connection, select, update
from sqlalchemy.dialects.sqlite import insert

from fl_core.base.attachments import Attachment, FileBytes
from fl_core.base.errors import ShieldwallError
from fl_core.job.files import job_from_json
from fl_core.wire.messages import JobEnded
from fl_server.records.rounds import ENDED, RoundRecord
from fl_server.store.database import Database, writing
from fl_server.store.models import ModelStore
from fl_server.store.schema import checkpoints, jobs, participants

log = logging.getLogger(__name__)


class Deliveries:
    def __init__(self, database: Database, models: ModelStore) -> None:
        self._database = database
        self._models = models

    def endings(self, client: str, job_ids: Collection[str]) -> list[JobEnded]:
        query = select(jobs.c.id, jobs.c.spec, jobs.c.status).where(jobs.c.id.in_(job_ids), jobs.c.status.in_(ENDED))
        with self._database.connect() as db:
            return [
                JobEnded(row.id, row.status, owed[1] if (owed := _owed(db, client, row.id)) else "")
                for row in db.execute(query.order_by(jobs.c.position)).all()
                if job_from_json(row.spec).clients.includes(client)
            ]

    def model(self, client: str, job_id: str) -> Attachment:
        with self._database.connect() as db:
            owed = _owed(db, client, job_id)
        try:
            return FileBytes(self._models.path(job_id, owed[0])) if owed else b""
        except ShieldwallError as error:
            log.error("%s cannot be given the model of job %s. %s", client, job_id, error)
            return b""

    def note_receipts(self, client: str, job_ids: Collection[str]) -> None:
        row = participants.c
        completed = select(jobs.c.id).where(jobs.c.id.in_(job_ids), jobs.c.status == "completed")
        is_new = (row.client == client) & row.job_id.in_(completed) & row.received_at.is_(None)
        with writing(self._database) as db:
            db.execute(update(participants).where(is_new).values(received_at=time.time()))

    def of_job(self, job_id: str) -> dict[str, float | None]:
        """Each site that took part, and when it said that it had the model."""
        row = participants.c
        with self._database.connect() as db:
            found = db.execute(select(row.client, row.received_at).where(row.job_id == job_id).order_by(row.client))
            return {own.client: own.received_at for own in found}


def count_participants(db: Connection, job_id: str, record: RoundRecord) -> None:
    if record.status == "committed" and record.summed:
        rows = [{"job_id": job_id, "client": name} for name in record.summed]
        db.execute(insert(participants).on_conflict_do_nothing(), rows)


def _owed(db: Connection, client: str, job_id: str) -> tuple[int, str] | None:
    """The version of the model that the client may collect, and its file's hash."""
    query = (
        select(checkpoints.c.version, checkpoints.c.model_sha256)
        .join_from(checkpoints, jobs)
        .join(participants, participants.c.job_id == jobs.c.id)
        .where(jobs.c.id == job_id, jobs.c.status == "completed", participants.c.client == client)
    )
    row = db.execute(query.order_by(checkpoints.c.version.desc()).limit(1)).first()
    return (row.version, row.model_sha256) if row else None
