"""Keeps what each site publishes of its data, and whether it has a policy."""

from alembic import op
from sqlalchemy import Boolean, Column, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("clients", Column("card", Text))
    op.add_column("clients", Column("default_policy", Boolean))
