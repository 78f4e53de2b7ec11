"""The first tables."""

from alembic import op
from sqlalchemy import Boolean, Column, Float, ForeignKey, Integer, LargeBinary, Text, UniqueConstraint

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "clients",
        Column("name", Text, primary_key=True),
        Column("public_key", LargeBinary, nullable=False, unique=True),
        Column("enrolled_at", Float, nullable=False),
        Column("unit", Text, nullable=False),
        Column("delta", Float, nullable=False),
        Column("lifetime_epsilon", Float),
    )
    op.create_table(
        "invitations",
        Column("public_key", LargeBinary, primary_key=True),
        Column("name", Text, nullable=False),
        Column("expires_at", Float, nullable=False),
        Column("replaces", Boolean, nullable=False),
        Column("enrolled_key", LargeBinary),
    )
    op.create_table(
        "ledger_entries",
        Column("position", Integer, primary_key=True),
        Column("client", Text, ForeignKey("clients.name"), nullable=False),
        Column("id", Text, nullable=False),
        Column("entry", Text, nullable=False),
        UniqueConstraint("client", "id"),
    )
    op.create_table(
        "jobs",
        Column("position", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("spec", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("detail", Text, nullable=False),
        Column("parameters", Integer, nullable=False),
        Column("fixed_groups", Text, nullable=False),
        Column("submitted_at", Float, nullable=False),
        Column("ended_at", Float),
    )
    op.create_table(
        "rounds",
        Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
        Column("round", Integer, primary_key=True),
        Column("status", Text, nullable=False),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "evaluations",
        Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("status", Text, nullable=False),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "checkpoints",
        Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
        Column("version", Integer, primary_key=True),
        Column("model_sha256", Text, nullable=False),
        Column("history_sha256", Text, nullable=False),
        Column("clean_accuracy", Float),
        Column("robust_accuracy", Float),
    )
    op.create_table(
        "releases",
        Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
        Column("client", Text, primary_key=True),
        Column("after_round", Integer, primary_key=True),
    )
