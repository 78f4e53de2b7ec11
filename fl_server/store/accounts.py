"""Keeps each client's account added up in the background, so that no page or scrape waits for the accountant."""

import logging
import math
import threading
import time
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.dialects.sqlite import insert

from fl_core.base.errors import StorageError
from fl_core.privacy.totals import Totals
from fl_server.store.account import Account, account
from fl_server.store.database import Database, writing
from fl_server.store.jobs import JobStore
from fl_server.store.registry import Registry
from fl_server.store.schema import accounts, clients

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.5
# So it takes about a fifth of a core from the rounds.
_REST_PER_SECOND_OF_WORK = 4
# A large fleet's accounts are stale again after every round. Past so many at a stretch, it takes a twentieth.
_AT_A_STRETCH, _LONGER_REST = 100, 19
# Work past this is made up for by that one account, which waits so many times as long.
_ORDINARY_SECONDS, _OWN_REST = 2, 20
_RETRY_SECONDS = 60
_DISK_RETRY_SECONDS = 10
# A client chooses what its ledger holds, and must not fill the memory. A more varied one is read again each time.
_MOST_SERIES_KEPT = 1000
_STALE = func.coalesce(accounts.c.revision, -1) != clients.c.revision


class Accounts:
    def __init__(self, database: Database, registry: Registry, jobs: JobStore) -> None:
        self._database, self._registry, self._jobs = database, registry, jobs
        self._read: dict[str, Totals] = {}
        """Each client's ledger, as far as it has been read. Entries are only ever added to one."""

    def page(self, *, offset: int = 0, limit: int | None = None, containing: str = "") -> list[Account]:
        """Those who have spent the most come first."""
        row = clients.c
        budgets = (row.name, row.unit, row.delta, row.lifetime_epsilon, row.budget_known, row.revoked_at)
        query = (
            select(*budgets, accounts.c.account, _STALE.label("stale"))
            .join_from(clients, accounts, isouter=True)
            .where(clients.c.name.icontains(containing, autoescape=True))
            .order_by(accounts.c.epsilon.desc(), func.natural_key(clients.c.name))
        )
        with self._database.connect() as db:
            rows = db.execute(query.offset(offset).limit(limit)).all()
        return list(map(_account_of, rows))

    def shares_of_caps(self) -> dict[str, float]:
        """For each client that has a cap, how much of it is used, from 0 to 1, as the site itself reckons that."""
        query = select(clients.c.name, accounts.c.cap_used).join_from(clients, accounts)
        with self._database.connect() as db:
            found = db.execute(query.where(accounts.c.cap_used.is_not(None), clients.c.budget_known))
            return {row.name: row.cap_used for row in found}

    def most_spent_on(self, job_id: str) -> tuple[float | None, bool]:
        """The largest ε that a client has spent on the job, and whether some account is not added up."""
        most = func.max(func.json_extract(accounts.c.account, f'$.job_epsilons."{job_id}"'))
        unknown = func.count().filter(_STALE | (func.json_extract(accounts.c.account, "$.computed") == 0))
        with self._database.connect() as db:
            row = db.execute(select(most, unknown).select_from(clients.outerjoin(accounts))).one()
        return row[0], row[1] > 0

    def stale(self) -> list[tuple[str, int]]:
        query = select(clients.c.name, clients.c.revision).join_from(clients, accounts, isouter=True).where(_STALE)
        with self._database.connect() as db:
            return [(row.name, row.revision) for row in db.execute(query)]

    def add_up(self, name: str, revision: int) -> None:
        """`revision` was read before the ledger is, so an entry that comes meanwhile leaves the account stale."""
        before = self._read.pop(name, None) or Totals()
        newer = self._registry.charges(name, after=before.entries)
        totals = before.then(newer)
        if len(totals.series) <= _MOST_SERIES_KEPT:
            self._read[name] = totals
        jobs = self._jobs.specs({charge.job_id for charge, _ in totals.counted()})
        with self._database.connect() as db:
            stored = db.scalar(select(accounts.c.account).where(accounts.c.client == name))
        earlier = Account.model_validate_json(stored) if stored else None
        statement = self._registry.statement(name, totals)
        fresh = account(statement, before, newer, jobs, earlier)
        epsilon = math.inf if fresh.epsilon_spent is None else fresh.epsilon_spent
        row = {
            "revision": revision,
            "epsilon": epsilon,
            "cap_used": statement.cap_used,
            "account": fresh.model_dump_json(),
        }
        with writing(self._database) as db:
            db.execute(
                insert(accounts).values(client=name, **row).on_conflict_do_update(index_elements=["client"], set_=row)
            )

    def keep_up(self, stop: threading.Event) -> None:
        not_before: dict[str, float] = {}
        while not stop.wait(_IDLE_SECONDS):
            try:
                stale = sorted(self.stale())
            except StorageError:
                # Whatever else reads the database reports it.
                continue
            for count, (name, revision) in enumerate(stale):
                if time.monotonic() < not_before.get(name, 0):
                    continue
                began, pause = time.thread_time(), 0
                try:
                    self.add_up(name, revision)
                except Exception as error:
                    if stop.is_set():
                        return
                    # A client chooses what its ledger holds, and must not stop the others' accounts.
                    log.error("The account of %s stays pending for now: %s", name, error)
                    pause = _DISK_RETRY_SECONDS if isinstance(error, StorageError) else _RETRY_SECONDS
                work = time.thread_time() - began
                not_before[name] = time.monotonic() + pause + _OWN_REST * max(0, work - _ORDINARY_SECONDS)
                rest = _REST_PER_SECOND_OF_WORK if count < _AT_A_STRETCH else _LONGER_REST
                if stop.wait(rest * min(work, _ORDINARY_SECONDS)):
                    return


def _account_of(row: Any) -> Account:
    if row.account:
        found = Account.model_validate_json(row.account)
    else:
        budget = {"unit": row.unit, "delta": row.delta, "lifetime_epsilon": row.lifetime_epsilon}
        found = Account(client=row.name, epsilon_spent=None, **budget)
    found.pending = row.stale
    found.budget_known = row.budget_known
    if row.revoked_at:
        found.standing = "revoked"
    elif not row.budget_known:
        found.standing = "not_yet_connected"
    return found
