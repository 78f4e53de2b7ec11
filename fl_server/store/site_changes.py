"""What a site changes by itself: it joins, swaps its device, or sets another cap.

A privacy officer must be able to see each of these later. So each goes into the log, and what bears on the site's
figures stays in its row. The caller holds the transaction.
"""

import time

from pydantic import TypeAdapter
from sqlalchemy import Connection, func, insert, select, update

from fl_core.base.identity import fingerprint
from fl_core.job.sections.privacy import Unit
from fl_core.privacy.statement import Cap, FormerCap
from fl_core.wire.messages import Member
from fl_server.store.audit import Actor, add_entry
from fl_server.store.job_sites import mark_revoked
from fl_server.store.schema import audit, clients

FORMER_CAPS = TypeAdapter(list[FormerCap])
MOST_CAPS_LOGGED_A_DAY = 20
_CHANGE_CAP = "change cap"


def add_client(db: Connection, member: Member) -> None:
    """The unit and δ stand in until it connects."""
    row = {"name": member.name, "public_key": member.public_key, "enrolled_at": time.time()}
    db.execute(insert(clients).values(**row, unit="record", delta=1e-5, budget_known=False))
    add_entry(db, Actor.site(member.name), "join", member.name, f"its key is {fingerprint(member.public_key)}")


def replace_device(db: Connection, member: Member) -> None:
    """Nothing that the old device said of itself is shown for the new one. Its cap stays, to be compared."""
    earlier = db.execute(select(clients.c.public_key).where(clients.c.name == member.name)).scalar_one()
    now = time.time()
    change = update(clients).where(clients.c.name == member.name)
    db.execute(
        change.values(
            public_key=member.public_key,
            enrolled_at=now,
            replaced_at=now,
            revoked_at=None,
            last_contact=None,
            version="",
            device="",
            card=None,
            default_policy=None,
            last_refusal=None,
            budget_known=False,
            # Until the new device says that it was given the old one's ledger. One of 0.1.0 never says.
            history_unverified=True,
            revision=clients.c.revision + 1,
        )
    )
    mark_revoked(db, member.name, is_revoked=False)
    keys = f"its key was {fingerprint(earlier)}, and is now {fingerprint(member.public_key)}"
    add_entry(db, Actor.site(member.name), "replace device", member.name, keys)


def declare_budget(db: Connection, name: str, *, unit: Unit, delta: float, epsilon: float | None) -> None:
    """A daemon declares it on every connection. Only a change is logged."""
    row = db.execute(select(clients).where(clients.c.name == name)).one()
    before = _cap(row.lifetime_epsilon, row.unit, row.delta)
    after = _cap(epsilon, unit, delta)
    change = update(clients).where(clients.c.name == name)
    db.execute(change.values(unit=unit, delta=delta, lifetime_epsilon=epsilon, budget_known=True))
    if before == after:
        return
    _log_cap(db, name, f"from {_words(before)} to {_words(after)}")
    # Whatever it refused, it refused under another cap.
    db.execute(change.values(last_refusal=None))
    if before is None or before.is_kept_by(after):
        return
    former = {cap.unit: cap for cap in FORMER_CAPS.validate_json(row.former_caps)}
    if before.unit not in former or former[before.unit].is_kept_by(before):
        former[before.unit] = FormerCap(**before.model_dump(), until=time.time())
        db.execute(change.values(former_caps=FORMER_CAPS.dump_json(list(former.values())).decode()))


def _log_cap(db: Connection, name: str, words: str) -> None:
    """A client chooses how often it connects, and must not bury the log."""
    today = (audit.c.subject == name, audit.c.time > time.time() - 86400, audit.c.action == _CHANGE_CAP)
    logged = db.execute(select(func.count()).where(*today)).scalar_one()
    if logged == MOST_CAPS_LOGGED_A_DAY - 1:
        words += f"; no more than {MOST_CAPS_LOGGED_A_DAY} of its changes are logged in a day"
    if logged < MOST_CAPS_LOGGED_A_DAY:
        add_entry(db, Actor.site(name), _CHANGE_CAP, name, words)


def _cap(epsilon: float | None, unit: Unit, delta: float) -> Cap | None:
    return None if epsilon is None else Cap(epsilon=epsilon, unit=unit, delta=delta)


def _words(cap: Cap | None) -> str:
    return cap.describe() if cap else "none"
