"""The jobs that the site has been offered, what it decided of each, and how each ended.

The daemon and `client approve` use it at once. The first text that is offered under an id is the one that stays, so a
coordinator cannot change a job between its being read and its being approved.

A list that is lost starts blank, as it does in a folder of 0.1.0. A site that approves automatically would then take up
the jobs that it had declined. So each decline is in the ledger too, and there it has the last word.
"""

import re
import sqlite3
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from fl_client.protocol.approval import Decision
from fl_client.store import database
from fl_client.store.ledger import Ledger
from fl_core.base.errors import InputError, NotFoundError, Reason, printable
from fl_core.base.files import storing
from fl_core.job.files import spec_digest
from fl_core.privacy.charges import JOB_ID_PATTERN
from fl_core.wire.messages import Offer

FILE_NAME = "inbox.sqlite"
MAX_BYTES_A_DAY = 64 << 20
MAX_OFFERS_A_DAY = 5000
_FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS offers (
    job_id TEXT PRIMARY KEY, spec TEXT NOT NULL, submitter TEXT NOT NULL, offered_at REAL NOT NULL, fit TEXT
);
CREATE INDEX IF NOT EXISTS offers_by_time ON offers (offered_at);
CREATE TABLE IF NOT EXISTS decisions (
    job_id TEXT PRIMARY KEY, spec_digest TEXT NOT NULL, is_approved INTEGER NOT NULL, decided_at REAL NOT NULL
);
CREATE TABLE IF NOT EXISTS endings (job_id TEXT PRIMARY KEY, status TEXT NOT NULL, model_sha256 TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS models (job_id TEXT PRIMARY KEY, sha256 TEXT NOT NULL);
PRAGMA user_version = {_FORMAT};
COMMIT;
"""


class Fit(BaseModel):
    """What the daemon last made of an offer. With these sizes, the job can be priced without reading the data."""

    reason: Reason | None
    detail: str
    records: int = 0
    parameters: int = 0
    max_records_per_person: int | None = None


@dataclass(frozen=True)
class Entry:
    offer: Offer
    offered_at: float
    fit: Fit | None
    decision: Decision | None
    status: str | None
    """How it ended."""


class Inbox:
    def __init__(self, path: Path, ledger: Ledger) -> None:
        self._path = path
        self._ledger = ledger
        with storing(path):
            path.touch(mode=0o600)
        with self._transaction() as db:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version == 0:
                db.executescript(_SCHEMA)
            elif version != _FORMAT:
                raise InputError(f"{path} is from a later release, or not a list of offers.")

    def add(self, offer: Offer) -> str | None:
        """The digest of the text that is listed under its id, or None if none is.

        A job that is offered again has not ended, whatever was said before a restore.
        """
        if not re.fullmatch(JOB_ID_PATTERN, offer.job_id):
            return None
        now = time.time()
        with self._transaction() as db:
            first = db.execute("SELECT spec FROM offers WHERE job_id = ?", (offer.job_id,)).fetchone()
            if first is None:
                recent = "SELECT count(*), total(length(spec)) FROM offers WHERE offered_at > ?"
                count, size = db.execute(recent, (now - 86400,)).fetchone()
                if count >= MAX_OFFERS_A_DAY or size > MAX_BYTES_A_DAY:
                    return None
                row = (offer.job_id, offer.spec, printable(offer.submitter, 100), now)
                db.execute("INSERT INTO offers VALUES (?, ?, ?, ?, NULL)", row)
            db.execute("DELETE FROM endings WHERE job_id = ?", (offer.job_id,))
        return spec_digest(first[0] if first else offer.spec)

    def open_offers(self) -> dict[str, str]:
        """The digest of each that has not ended."""
        query = "SELECT job_id, spec FROM offers WHERE job_id NOT IN (SELECT job_id FROM endings)"
        with self._transaction() as db:
            return {job_id: spec_digest(spec) for job_id, spec in db.execute(query)}

    def note_fit(self, offer: Offer, fit: Fit) -> None:
        change = "UPDATE offers SET fit = ?1 WHERE job_id = ?2 AND spec = ?3 AND fit IS NOT ?1"
        with self._transaction() as db:
            db.execute(change, (fit.model_dump_json(), offer.job_id, offer.spec))

    def entries(self) -> list[Entry]:
        """The oldest first."""
        return self._entries("ORDER BY offers.rowid")

    def entries_of(self, job_ids: Iterable[str]) -> list[Entry]:
        """Of those that are listed."""
        return [entry for job_id in job_ids for entry in self._entries("WHERE job_id = ?", job_id)]

    def entry(self, job_id: str) -> Entry:
        if not (found := self._entries("WHERE job_id = ?", job_id)):
            raise NotFoundError(f"This site has been offered no job '{job_id}'. See `shieldwall client jobs`.")
        return found[0]

    def decide(self, job_id: str, *, is_approved: bool) -> Decision:
        decision = Decision(spec_digest(self.entry(job_id).offer.spec), is_approved)
        row = (job_id, decision.spec_digest, is_approved, time.time())
        # In this order, a failure part of the way leaves the job declined.
        if not is_approved:
            self._ledger.add_decline(job_id, decision.spec_digest)
        with self._transaction() as db:
            db.execute("INSERT OR REPLACE INTO decisions VALUES (?, ?, ?, ?)", row)
        if is_approved:
            self._ledger.lift_decline(job_id)
        return decision

    def decisions(self) -> dict[str, Decision]:
        with self._transaction() as db:
            rows = db.execute("SELECT job_id, spec_digest, is_approved FROM decisions")
            listed = {job_id: Decision(digest, bool(is_approved)) for job_id, digest, is_approved in rows}
        return listed | {job_id: Decision(digest, False) for job_id, digest in self._ledger.declines().items()}

    def note_ending(self, job_id: str, status: str, model_sha256: str) -> None:
        with self._transaction() as db:
            db.execute("INSERT OR REPLACE INTO endings VALUES (?, ?, ?)", (job_id, status, model_sha256))

    def note_model(self, job_id: str, sha256: str) -> None:
        with self._transaction() as db:
            db.execute("INSERT OR REPLACE INTO models VALUES (?, ?)", (job_id, sha256))

    def forget_model(self, job_id: str) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM models WHERE job_id = ?", (job_id,))

    def models(self) -> dict[str, str]:
        """The hash of each job's, with the oldest first."""
        with self._transaction() as db:
            return dict(db.execute("SELECT job_id, sha256 FROM models ORDER BY rowid"))

    def awaits_model(self, job_id: str) -> bool:
        with self._transaction() as db:
            query = "SELECT 1 FROM endings WHERE job_id = ? AND model_sha256 != ''"
            return db.execute(query, (job_id,)).fetchone() is not None and job_id not in self.models()

    def open_jobs(self, paid_for: Iterable[str]) -> list[str]:
        """Of those in the ledger and those offered, the ones whose end or whose model has yet to come."""
        settled = "SELECT job_id FROM endings LEFT JOIN models USING (job_id) WHERE model_sha256 IN ('', sha256)"
        with self._transaction() as db:
            offered = [job_id for (job_id,) in db.execute("SELECT job_id FROM offers ORDER BY rowid")]
            over = {job_id for (job_id,) in db.execute(settled)}
        return [job_id for job_id in dict.fromkeys([*paid_for, *offered]) if job_id not in over]

    def _entries(self, clause: str, *values: str) -> list[Entry]:
        query = (
            "SELECT job_id, spec, submitter, offered_at, fit, status FROM offers "
            f"LEFT JOIN endings USING (job_id) {clause}"
        )
        decisions = self.decisions()
        with self._transaction() as db:
            return [
                Entry(
                    Offer(job_id, spec, submitter),
                    offered_at,
                    Fit.model_validate_json(fit) if fit else None,
                    decisions.get(job_id),
                    status,
                )
                for job_id, spec, submitter, offered_at, fit, status in db.execute(query, values)
            ]

    def _transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        if_lost = "delete it, and approve each job again. Declined jobs stay declined"
        return database.transaction(self._path, "the list of offers", if_lost=if_lost, may_be_empty=True)
