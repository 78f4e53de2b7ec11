"""Moves each model's three fixed figures into a table with a row for each metric."""

import json

from alembic import op
from sqlalchemy import Column, Float, ForeignKey, Integer, Text, text

revision = "2"
down_revision = "1"

# Each column, with its metric's place, name and direction. A regression has only the last.
_COLUMNS = {
    "clean_accuracy": (0, "accuracy", "higher"),
    "robust_accuracy": (1, "robust_accuracy", "higher"),
    "mse": (0, "mse", "lower"),
}


def upgrade() -> None:
    op.create_table(
        "metrics",
        Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
        Column("version", Integer, primary_key=True),
        Column("place", Integer, primary_key=True),
        Column("name", Text, nullable=False),
        Column("value", Float, nullable=False),
        Column("better", Text, nullable=False),
        Column("low", Float),
        Column("high", Float),
    )
    db = op.get_bind()
    for column, (place, name, better) in _COLUMNS.items():
        copy = (
            f"INSERT INTO metrics SELECT job_id, version, :place, :name, {column}, :better, NULL, NULL "
            f"FROM checkpoints WHERE {column} IS NOT NULL"
        )
        db.execute(text(copy), {"place": place, "name": name, "better": better})
    # An evaluation at the sites stored the noise of its clean accuracy. That of its robust accuracy is not known.
    mark = text(
        "UPDATE metrics SET low = CASE name WHEN 'accuracy' THEN max(0, value - :reach) ELSE 0 END, "
        "high = CASE name WHEN 'accuracy' THEN min(1, value + :reach) ELSE 1 END "
        "WHERE job_id = :job_id AND version = :version"
    )
    for job_id, stored in db.execute(text("SELECT job_id, record FROM evaluations WHERE status = 'committed'")).all():
        record = json.loads(stored)
        if record["noise_error"]:
            db.execute(mark, {"reach": 1.96 * record["noise_error"], "job_id": job_id, "version": record["version"]})
    with op.batch_alter_table("checkpoints") as checkpoints:
        for column in _COLUMNS:
            checkpoints.drop_column(column)
