"""Keeps what the pages once had only while it was live: each site's part in a job, and its changes of device and cap.

What the old tables can still tell is filled in: who was called and summed, and which devices replaced others.
"""

import json
from typing import Any

from alembic import op
from sqlalchemy import Boolean, Column, Float, ForeignKey, Integer, Text, text

revision = "5"
down_revision = "4"


def upgrade() -> None:
    _add_to_clients()
    op.add_column("invitations", Column("invited_by", Text, nullable=False, server_default=""))
    op.add_column("jobs", Column("notes", Text, nullable=False, server_default="[]"))
    op.add_column("metrics", Column("source", Text, nullable=False, server_default=""))
    op.add_column("accounts", Column("cap_used", Float))
    # So that those accounts are added up again.
    op.execute("UPDATE clients SET revision = revision + 1 WHERE lifetime_epsilon IS NOT NULL")
    op.create_index("audit_subjects", "audit", ["subject", "time"])
    figures = ["job_id", "version", "round", "status", "senders", "upload_bytes", "download_bytes", "seconds"]
    op.create_index("round_figures", "rounds", figures)
    op.create_table(
        "job_files",
        Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
        Column("text", Text, nullable=False),
    )
    _add_job_sites()


def _add_to_clients() -> None:
    op.add_column("clients", Column("budget_known", Boolean, nullable=False, server_default="1"))
    op.add_column("clients", Column("former_caps", Text, nullable=False, server_default="[]"))
    op.add_column("clients", Column("replaced_at", Float))
    op.add_column("clients", Column("history_unverified", Boolean, nullable=False, server_default="0"))
    op.add_column("clients", Column("answered_job", Integer, nullable=False, server_default="0"))
    op.add_column("clients", Column("last_refusal", Text))
    op.execute("UPDATE clients SET budget_known = 0 WHERE last_contact IS NULL OR last_contact < enrolled_at")
    op.execute("UPDATE clients SET last_contact = NULL, version = '', device = '' WHERE last_contact < enrolled_at")
    op.execute(
        "UPDATE clients SET replaced_at = enrolled_at, history_unverified = 1, revision = revision + 1 "
        "WHERE public_key IN (SELECT enrolled_key FROM invitations WHERE replaces)"
    )


def _add_job_sites() -> None:
    table = op.create_table(
        "job_sites",
        Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
        Column("client", Text, primary_key=True),
        Column("offered", Boolean, nullable=False, server_default="0"),
        Column("answered_at", Float),
        Column("reason", Text),
        Column("detail", Text, nullable=False, server_default=""),
        Column("called", Integer, nullable=False, server_default="0"),
        Column("summed", Integer, nullable=False, server_default="0"),
        Column("last_fault", Text),
        Column("dropped", Boolean, nullable=False, server_default="0"),
        Column("revoked", Boolean, nullable=False, server_default="0"),
    )
    db = op.get_bind()
    sites: dict[tuple[str, str], dict[str, Any]] = {}
    for job_id, stored in db.execute(
        text("SELECT job_id, record FROM rounds WHERE status != 'running' ORDER BY round")
    ):
        record = json.loads(stored)
        summed = {name for group in record["groups"] for name in group["survivors"]}
        _count(sites, job_id, record, summed, f"round {record['round']}")
    of_other_kinds = text(
        "SELECT job_id, record FROM evaluations JOIN jobs ON jobs.id = job_id "
        "WHERE evaluations.status != 'running' AND json_extract(spec, '$.kind') != 'train' ORDER BY number"
    )
    for job_id, stored in db.execute(of_other_kinds):
        record = json.loads(stored)
        _count(sites, job_id, record, set(record["summed"]), f"round {record['number']}")
    op.bulk_insert(table, [{"job_id": job_id, "client": name, **row} for (job_id, name), row in sites.items()])
    op.execute(
        "UPDATE job_sites SET revoked = 1 WHERE EXISTS (SELECT 1 FROM clients, jobs "
        "WHERE name = client AND id = job_id AND revoked_at <= coalesce(ended_at, revoked_at))"
    )


def _count(
    sites: dict[tuple[str, str], dict[str, Any]], job_id: str, record: dict[str, Any], summed: set[str], when: str
) -> None:
    faults = {fault["client"]: fault["detail"] or fault["reason"] for fault in record["faults"]}
    for name in record["selected"]:
        row = sites.setdefault((job_id, name), {"offered": True, "called": 0, "summed": 0, "last_fault": None})
        row["called"] += 1
        row["summed"] += name in summed
        row["dropped"] = name not in summed and (name in faults or row.get("dropped", False))
        if name in faults:
            row["last_fault"] = f"{when}: {faults[name]}"
