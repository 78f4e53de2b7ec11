"""Keeps who submitted each job, whether it waits for another's model, and which sites are owed its finished one."""

import json

from alembic import op
from sqlalchemy import Boolean, Column, Float, ForeignKey, Text, text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("jobs", Column("submitter", Text, nullable=False, server_default=""))
    op.add_column("jobs", Column("awaits_model", Boolean, nullable=False, server_default="0"))
    op.add_column("jobs", Column("release", Text))
    op.create_table(
        "participants",
        Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
        Column("client", Text, primary_key=True),
        Column("received_at", Float),
    )
    db = op.get_bind()
    summed = {
        (job_id, name)
        for job_id, record in db.execute(text("SELECT job_id, record FROM rounds WHERE status = 'committed'"))
        for group in json.loads(record)["groups"]
        for name in group["survivors"]
    }
    for job_id, name in sorted(summed):
        db.execute(text("INSERT INTO participants VALUES (:job_id, :client, NULL)"), {"job_id": job_id, "client": name})
