"""Marks the model that `backdoor_defence` made, and keeps each scan of a model for backdoors."""

from alembic import op
from sqlalchemy import Boolean, Column, ForeignKey, Integer, Text

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.add_column("checkpoints", Column("repaired", Boolean, nullable=False, server_default="0"))
    op.create_table(
        "scans",
        Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
        Column("version", Integer, primary_key=True),
        Column("result", Text, nullable=False),
    )
