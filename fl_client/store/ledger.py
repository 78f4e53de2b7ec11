"""The site's durable record: its charges, its groups, its tallies, its policy, its declines and a secret.

Charges are only ever added.
"""

import json
import secrets
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Literal

import numpy as np

from fl_client.protocol.kept_tally import TALLIES_IN_HAND, KeptTally
from fl_client.protocol.policy import Policy
from fl_client.store import database
from fl_core.base.errors import InputError
from fl_core.privacy.charges import Charge

FILE_NAME = "ledger.sqlite"
_FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS charges (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, entry TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS fixed_groups (job_id TEXT PRIMARY KEY, fingerprints TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS policies (position INTEGER PRIMARY KEY, policy TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS marks (mark TEXT PRIMARY KEY);
PRAGMA user_version = {_FORMAT};
COMMIT;
"""
# These are made when they are first wanted, so that merely reading a ledger of 0.1.0 changes nothing in it.
_NOTES = "CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT NOT NULL)"
_TALLIES = """CREATE TABLE IF NOT EXISTS tallies
(job_id TEXT PRIMARY KEY, model_hash BLOB NOT NULL, multiplier REAL NOT NULL, exact BLOB, sent BLOB)"""
_EDITIONS = "CREATE TABLE IF NOT EXISTS tally_editions (job_id TEXT PRIMARY KEY, edition BLOB NOT NULL)"
_FIGURES_KEPT = 200
_DECLINED = "declined/"
# The ring's own width.
_COUNT = "<i4"


class Ledger:
    """A ledger that is missing or unreadable is an error. It is never taken for an empty one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._transaction() as db:
            if db.execute("PRAGMA user_version").fetchone()[0] != _FORMAT:
                raise InputError(f"{path} is emptied, from a later release, or not a ledger.")

    @classmethod
    def create(cls, path: Path) -> "Ledger":
        """Keeps whatever a ledger at that path already holds."""
        path.touch(mode=0o600)
        if path.stat().st_size == 0:
            with closing(sqlite3.connect(path)) as db:
                db.executescript(_SCHEMA)
        return cls(path)

    def charges(self) -> list[Charge]:
        with self._transaction() as db:
            return [
                Charge.model_validate_json(entry)
                for (entry,) in db.execute("SELECT entry FROM charges ORDER BY position")
            ]

    def add(self, charge: Charge) -> None:
        with self._transaction() as db:
            db.execute("INSERT INTO charges (id, entry) VALUES (?, ?)", (charge.id, charge.to_json()))

    def inherit(self, charges: Iterable[Charge]) -> None:
        """Adds those that are not here yet."""
        rows = [(charge.id, charge.to_json()) for charge in charges]
        with self._transaction() as db:
            db.executemany("INSERT OR IGNORE INTO charges (id, entry) VALUES (?, ?)", rows)

    def history_unverified(self) -> bool:
        with self._transaction() as db:
            return db.execute("SELECT 1 FROM marks WHERE mark = 'history_unverified'").fetchone() is not None

    def history(self) -> Literal["verified", "unverified"]:
        """For the coordinator's report. A ledger that was handed on may be an old copy, which lacked some rounds."""
        is_whole = not self.history_unverified() and all(charge.verified for charge in self.charges())
        return "verified" if is_whole else "unverified"

    def mark_history_unverified(self) -> None:
        with self._transaction() as db:
            db.execute("INSERT OR IGNORE INTO marks VALUES ('history_unverified')")

    def fixed_groups(self) -> dict[str, tuple[str, ...]]:
        with self._transaction() as db:
            return {job_id: tuple(json.loads(stored)) for job_id, stored in db.execute("SELECT * FROM fixed_groups")}

    def add_fixed_group(self, job_id: str, fingerprints: tuple[str, ...]) -> None:
        with self._transaction() as db:
            db.execute("INSERT INTO fixed_groups VALUES (?, ?)", (job_id, json.dumps(fingerprints)))

    def keep_tally(self, job_id: str, tally: KeptTally) -> None:
        counts = (None if own is None else own.astype(_COUNT).tobytes() for own in (tally.exact, tally.sent))
        row = (job_id, tally.model_hash, tally.multiplier, *counts)
        with self._transaction() as db:
            db.execute(_TALLIES)
            db.execute("INSERT OR REPLACE INTO tallies VALUES (?, ?, ?, ?, ?)", row)
            older = "job_id NOT IN (SELECT job_id FROM tallies ORDER BY rowid DESC LIMIT ?)"
            # Emptied and not null, since null would say that nothing had left.
            db.execute(f"UPDATE tallies SET sent = x'' WHERE sent IS NOT x'' AND {older}", (TALLIES_IN_HAND,))
            db.execute(f"DELETE FROM tallies WHERE {older}", (_FIGURES_KEPT,))
            db.execute(_EDITIONS)
            db.execute("INSERT OR REPLACE INTO tally_editions VALUES (?, ?)", (job_id, tally.edition))
            db.execute(f"DELETE FROM tally_editions WHERE {older}", (_FIGURES_KEPT,))

    def latest_tallies(self) -> dict[str, KeptTally]:
        """Those that a round may ask for again, with the oldest first."""
        return self._tallies("WHERE sent IS NOT ? ORDER BY rowid", b"")

    def tally(self, job_id: str) -> KeptTally | None:
        return self._tallies("WHERE job_id = ?", job_id).get(job_id)

    def _tallies(self, clause: str, value: object) -> dict[str, KeptTally]:
        with self._transaction() as db:
            if not database.has_table(db, "tallies"):
                return {}
            editions: dict[str, bytes] = {}
            if database.has_table(db, "tally_editions"):
                editions.update(db.execute("SELECT job_id, edition FROM tally_editions"))
            rows = db.execute(f"SELECT * FROM tallies {clause}", (value,))
            return {job_id: _tally(editions.get(job_id, b""), *row) for job_id, *row in rows}

    def policy(self) -> Policy:
        """The one last given, so that a restart without --policy does not lift the cap."""
        with self._transaction() as db:
            latest = db.execute("SELECT policy FROM policies ORDER BY position DESC LIMIT 1").fetchone()
            return Policy.model_validate_json(latest[0]) if latest else Policy()

    def cohort(self) -> tuple[str, ...]:
        return tuple(self.notes().get("cohort", "").split())

    def set_cohort(self, fingerprints: tuple[str, ...]) -> None:
        self.set_notes({"cohort": " ".join(fingerprints)})

    def declines(self) -> dict[str, str]:
        """The digest of each job that stands declined. They are notes, so a replacement device inherits them."""
        return {
            name.removeprefix(_DECLINED): digest
            for name, digest in self.notes().items()
            if name.startswith(_DECLINED) and digest
        }

    def add_decline(self, job_id: str, spec_digest: str) -> None:
        self.set_notes({_DECLINED + job_id: spec_digest})

    def lift_decline(self, job_id: str) -> None:
        if job_id in self.declines():
            self.set_notes({_DECLINED + job_id: ""})

    def secret(self) -> bytes:
        """The site's own, which chooses the photos that it holds out. It is made on first use."""
        if "secret" not in self.notes():
            self.set_notes({"secret": secrets.token_hex(32)})
        return bytes.fromhex(self.notes()["secret"])

    def notes(self) -> dict[str, str]:
        with self._transaction() as db:
            if not database.has_table(db, "notes"):
                return {}
            return dict(db.execute("SELECT name, value FROM notes"))

    def set_notes(self, notes: Mapping[str, str]) -> None:
        with self._transaction() as db:
            db.execute(_NOTES)
            db.executemany("INSERT OR REPLACE INTO notes VALUES (?, ?)", notes.items())

    def set_policy(self, policy: Policy) -> None:
        """A policy without `fixed_cohort` ends the cohort, which is how a site starts a new one."""
        if self.cohort() and not policy.fixed_cohort:
            self.set_cohort(())
        if policy != self.policy():
            with self._transaction() as db:
                db.execute("INSERT INTO policies (policy) VALUES (?)", (policy.model_dump_json(),))

    def _transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        return database.transaction(self._path, "the ledger", if_lost="join again with `fleet invite --replace`")


def _tally(edition: bytes, model_hash: bytes, multiplier: float, *counts: bytes | None) -> KeptTally:
    exact, sent = (None if own is None else np.frombuffer(own, _COUNT).astype(np.int64) for own in counts)
    return KeptTally(model_hash, multiplier, exact, sent, edition)
