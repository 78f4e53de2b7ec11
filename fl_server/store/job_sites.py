"""Each site's part in a job: whether it was offered it, what it answered, and how it fared in the rounds."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import Connection, bindparam, case, func, select, update
from sqlalchemy.dialects.sqlite import insert

from fl_core.base.errors import Reason, printable
from fl_core.wire.messages import Answer
from fl_server.records.rounds import Fault
from fl_server.store.database import Database, writing
from fl_server.store.schema import clients, job_sites, jobs

Answers = Mapping[str, Answer | None]
"""Of those that were offered a job. None for one that has not answered."""
_KEY = ["job_id", "client"]


class LastRefusal(BaseModel):
    """Of the latest job that the client has answered."""

    job_id: str
    reason: Reason
    detail: str


class JobSite(NamedTuple):
    client: str
    offered: bool
    answered_at: float | None
    reason: str | None
    detail: str
    called: int
    summed: int
    last_fault: str | None
    dropped: bool
    revoked: bool


class JobSites:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, job_id: str, answers: Answers) -> None:
        with writing(self._database) as db:
            store_answers(db, job_id, answers)

    def add(self, job_id: str, name: str) -> None:
        with writing(self._database) as db:
            add_sites(db, job_id, [name])

    def of_job(self, job_id: str) -> list[JobSite]:
        query = select(*(job_sites.c[name] for name in JobSite._fields))
        with self._database.connect() as db:
            return list(map(JobSite._make, db.execute(query.where(job_sites.c.job_id == job_id))))

    def last_refusals(self) -> dict[str, LastRefusal]:
        query = select(clients.c.name, clients.c.last_refusal).where(clients.c.last_refusal.is_not(None))
        with self._database.connect() as db:
            return {name: LastRefusal.model_validate_json(stored) for name, stored in db.execute(query)}


def add_sites(db: Connection, job_id: str, names: Collection[str]) -> None:
    """Those that the job is open to, so that one which never connects is accounted for too."""
    if names:
        db.execute(insert(job_sites).on_conflict_do_nothing(), [{"job_id": job_id, "client": name} for name in names])


def mark_revoked(db: Connection, name: str, *, is_revoked: bool) -> None:
    """In the jobs that are open. One that has ended keeps what was so at its end."""
    still_open = select(jobs.c.id).where(jobs.c.ended_at.is_(None))
    own = update(job_sites).where(job_sites.c.client == name, job_sites.c.job_id.in_(still_open))
    db.execute(own.values(revoked=is_revoked))


def store_answers(db: Connection, job_id: str, answers: Answers) -> None:
    """A site that is offered a job again keeps its earlier answer until it gives another."""
    if answers:
        offering = insert(job_sites).on_conflict_do_update(index_elements=_KEY, set_={"offered": True})
        db.execute(offering, [{"job_id": job_id, "client": name, "offered": True} for name in answers])
    verdicts = [_verdict(job_id, name, answer) for name, answer in answers.items() if answer and answer.is_a_verdict]
    if not verdicts:
        return
    own = update(job_sites).where(job_sites.c.job_id == job_id, job_sites.c.client == bindparam("site"))
    db.execute(own.values(answered_at=time.time(), reason=bindparam("why"), detail=bindparam("words")), verdicts)
    position = db.execute(select(jobs.c.position).where(jobs.c.id == job_id)).scalar_one()
    latest = update(clients).where(clients.c.name == bindparam("site"), clients.c.answered_job <= position)
    db.execute(latest.values(answered_job=position, last_refusal=bindparam("refusal")), verdicts)


def _verdict(job_id: str, name: str, answer: Answer) -> dict[str, str | None]:
    reason, words = answer.reason, printable(answer.detail)
    refusal = None
    if reason and reason is not Reason.AWAITING_APPROVAL:
        refusal = LastRefusal(job_id=job_id, reason=reason, detail=words).model_dump_json()
    return {"site": name, "why": reason.value if reason else None, "words": words, "refusal": refusal}


def count_round(
    db: Connection, job_id: str, number: int, *, called: Sequence[str], summed: Sequence[str], faults: Sequence[Fault]
) -> None:
    in_a_sum = set(summed)
    at_fault = {fault.client: f"round {number}: {printable(fault.words)}" for fault in faults}
    rows = [
        {"job_id": job_id, "client": name, "offered": True, "called": 1, "summed": int(name in in_a_sum)}
        | {"last_fault": at_fault.get(name), "dropped": name in at_fault and name not in in_a_sum}
        for name in called
    ]
    entry = insert(job_sites)
    old, new = job_sites.c, entry.excluded
    merged = {
        "offered": True,
        "called": old.called + new.called,
        "summed": old.summed + new.summed,
        "last_fault": func.coalesce(new.last_fault, old.last_fault),
        # A round that came to nothing for other reasons does not show that the site is back.
        "dropped": case((new.summed > 0, False), else_=old.dropped | new.dropped),
    }
    if rows:
        db.execute(entry.on_conflict_do_update(index_elements=_KEY, set_=merged), rows)
