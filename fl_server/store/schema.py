"""The tables as they are today. A change here needs a migration in `migrations/versions`."""

from sqlalchemy import (
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()

clients = Table(
    "clients",
    metadata,
    Column("name", Text, primary_key=True),
    Column("public_key", LargeBinary, nullable=False, unique=True),
    Column("enrolled_at", Float, nullable=False),
    # The site's budget, as it last reported it.
    Column("unit", Text, nullable=False),
    Column("delta", Float, nullable=False),
    Column("lifetime_epsilon", Float),
    Column("revoked_at", Float),
    Column("last_contact", Float),
    Column("version", Text, nullable=False, server_default=""),
    Column("device", Text, nullable=False, server_default=""),
    Column("certificate_expires_at", Float, nullable=False, server_default="0"),
    Column("mirrored_entries", Integer, nullable=False, server_default="0"),
    # How many entries the site last said that its ledger has. Null from a restore until it says so again.
    Column("declared_entries", Integer, server_default="0"),
    # Counts the changes to its ledger and budget, so that a stale account can be told.
    Column("revision", Integer, nullable=False, server_default="0"),
    # As it last sent them. Both are null for a daemon of 0.1.0.
    Column("card", Text),
    Column("default_policy", Boolean),
    # False until the present device has connected, and again after a restore. The budget above may not be its own.
    Column("budget_known", Boolean, nullable=False, server_default="1"),
    # For each unit, the tightest cap that it has since raised or dropped, as a JSON list.
    Column("former_caps", Text, nullable=False, server_default="[]"),
    # When the present device took another's place, and whether its ledger may lack that one's rounds.
    Column("replaced_at", Float),
    Column("history_unverified", Boolean, nullable=False, server_default="0"),
    # The position of the latest job that it has answered and, as JSON, its refusal if it refused that one.
    Column("answered_job", Integer, nullable=False, server_default="0"),
    Column("last_refusal", Text),
)

invitations = Table(
    "invitations",
    metadata,
    Column("public_key", LargeBinary, primary_key=True),
    Column("name", Text, nullable=False),
    Column("expires_at", Float, nullable=False),
    Column("replaces", Boolean, nullable=False),
    Column("enrolled_key", LargeBinary),
    # The name of the token that made it. Empty for one of 0.1.0.
    Column("invited_by", Text, nullable=False, server_default=""),
)

ledger_entries = Table(
    "ledger_entries",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("client", Text, ForeignKey("clients.name"), nullable=False),
    Column("id", Text, nullable=False),
    Column("entry", Text, nullable=False),
    UniqueConstraint("client", "id"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("spec", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("parameters", Integer, nullable=False),
    Column("fixed_groups", Text, nullable=False),
    Column("submitted_at", Float, nullable=False),
    Column("ended_at", Float),
    # What an operator has changed since. The spec itself never changes: sites have agreed to it.
    Column("deadline_seconds", Float, nullable=False),
    Column("minimum", Integer, nullable=False),
    Column("suspicions", Text, nullable=False, server_default="[]"),
    # The name of the token that submitted it. Empty for a job of 0.1.0.
    Column("submitter", Text, nullable=False, server_default=""),
    # It starts from a job that had not ended, so its first checkpoint only stands in.
    Column("awaits_model", Boolean, nullable=False, server_default="0"),
    # The release under which it ended. Null until it has, and for a job of 0.1.0.
    Column("release", Text),
    # What its submitter was told, as a JSON list.
    Column("notes", Text, nullable=False, server_default="[]"),
)

# As it was submitted, with its comments. A job that came as JSON has none.
job_files = Table(
    "job_files",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("text", Text, nullable=False),
)

# Each client that a job was open to, and what became of it there.
job_sites = Table(
    "job_sites",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("client", Text, primary_key=True),
    Column("offered", Boolean, nullable=False, server_default="0"),
    # Its latest answer. The reason is null if it agreed.
    Column("answered_at", Float),
    Column("reason", Text),
    Column("detail", Text, nullable=False, server_default=""),
    Column("called", Integer, nullable=False, server_default="0"),
    Column("summed", Integer, nullable=False, server_default="0"),
    Column("last_fault", Text),
    # Whether it has been in no sum since that fault.
    Column("dropped", Boolean, nullable=False, server_default="0"),
    # While the job was open, and with no new device before it ended.
    Column("revoked", Boolean, nullable=False, server_default="0"),
)

# The clients that were summed in a committed round of the job.
participants = Table(
    "participants",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("client", Text, primary_key=True),
    # When it first said that it had the finished model.
    Column("received_at", Float),
)

rounds = Table(
    "rounds",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("round", Integer, primary_key=True),
    Column("status", Text, nullable=False),
    # Copied from the record, so that totals and charts need not parse it.
    Column("version", Integer),
    Column("senders", Integer, nullable=False),
    Column("upload_bytes", Integer, nullable=False),
    Column("download_bytes", Integer, nullable=False),
    Column("seconds", Float, nullable=False),
    Column("record", Text, nullable=False),
    # It holds all that totals and charts read, so that they pass over no record.
    Index(
        "round_figures", "job_id", "version", "round", "status", "senders", "upload_bytes", "download_bytes", "seconds"
    ),
)

evaluations = Table(
    "evaluations",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("status", Text, nullable=False),
    Column("record", Text, nullable=False),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("model_sha256", Text, nullable=False),
    Column("history_sha256", Text, nullable=False),
    # The row outlives the file, so that a pruned model can be told from one that never was.
    Column("pruned", Boolean, nullable=False, server_default="0"),
    # Whether `backdoor_defence` made it. Only a job's last can be.
    Column("repaired", Boolean, nullable=False, server_default="0"),
)
scans = Table(
    "scans",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("version", Integer, primary_key=True),
    # A `Scan`, as JSON.
    Column("result", Text, nullable=False),
)

metrics = Table(
    "metrics",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("version", Integer, primary_key=True),
    # Its place among that model's metrics. The main one has 0.
    Column("place", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("value", Float, nullable=False),
    Column("better", Text, nullable=False),
    # The ends of its interval, if it has noise in it.
    Column("low", Float),
    Column("high", Float),
    # As in `Score`.
    Column("source", Text, nullable=False, server_default=""),
)

# Releases from quarantine. The rest of a client's reliability is derived from the rounds.
releases = Table(
    "releases",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("client", Text, primary_key=True),
    Column("after_round", Integer, primary_key=True),
)

# How each client has fared in all rounds so far.
attendance = Table(
    "attendance",
    metadata,
    Column("client", Text, primary_key=True),
    Column("called", Integer, nullable=False),
    Column("summed", Integer, nullable=False),
    Column("screened", Integer, nullable=False),
    Column("last_fault", Text),
)

# Derived from the ledger entries, in the background.
accounts = Table(
    "accounts",
    metadata,
    Column("client", Text, ForeignKey("clients.name"), primary_key=True),
    Column("revision", Integer, nullable=False),
    Column("epsilon", Float, nullable=False),
    Column("account", Text, nullable=False),
    # As in `Statement`.
    Column("cap_used", Float),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("sha256", LargeBinary, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("created_at", Float, nullable=False),
    Column("revoked_at", Float),
)

audit = Table(
    "audit",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("time", Float, nullable=False),
    Column("token_id", Text, nullable=False),
    Column("token_name", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Index("audit_subjects", "subject", "time"),
)
