"""Keeps one daemon for each client, where its folder has been copied.

Two copies share a key and not a ledger, so each would spend the site's whole budget. Two rules prevent that, and
neither needs anything of a daemon that one of 0.1.0 does not do:

- A daemon that is connected keeps its place. It shows that it lives by sending anything, as it does each heartbeat.
  One that has gone silent gives way, since the newcomer is then most likely the same site after a restart.
- No daemon is let in with a ledger that lacks entries which were sent under its name.

They guard against a mistake. A site that lies about its ledger only breaks its own cap.
"""

import asyncio
import logging
import time

import grpc

from fl_core.wire import settings
from fl_core.wire.messages import OLD_LEDGER, Member
from fl_server.records.turned_away import Cause, TurnedAway
from fl_server.store.audit import COORDINATOR, AuditLog
from fl_server.transport.connection import HungUpError
from fl_server.transport.session import Session

log = logging.getLogger(__name__)

# A daemon that is turned away tries again well within this.
SHOWN_SECONDS = 60
_REPORT_SECONDS = 3600
_LOOK_SECONDS = 0.05
_SILENT_HEARTBEATS = 1.5
# What comes this soon after the newcomer may have been on its way when its sender died.
_IN_FLIGHT_HEARTBEATS = 0.2

_FOR_THE_OPERATOR: dict[Cause, str] = {
    "second_daemon": "A second daemon runs from a copy of its folder, and is turned away. Have the site stop it.",
    "old_ledger": (
        "A daemon is turned away, since its ledger lacks rounds that the site has paid for. "
        "If the site has no later copy of its folder, invite it again as a replacement."
    ),
}
_FOR_THE_SITE: dict[Cause, tuple[grpc.StatusCode, str]] = {
    "second_daemon": (
        grpc.StatusCode.ABORTED,
        "Another daemon is connected with this client's key, so this one is turned away. The folder has been copied: "
        "stop one of the two. Each machine needs an invitation of its own.",
    ),
    "old_ledger": (grpc.StatusCode.FAILED_PRECONDITION, OLD_LEDGER),
}


class Copies:
    """By member, so that a replacement device starts afresh."""

    def __init__(self, audit: AuditLog) -> None:
        self._audit = audit
        self._latest: dict[Member, TurnedAway] = {}
        self._reported_at: dict[tuple[Member, Cause], float] = {}

    def has_seen_one(self, member: Member) -> bool:
        """Since the coordinator started."""
        return member in self._latest

    def still_trying(self, member: Member) -> TurnedAway | None:
        """From any thread."""
        latest = self._latest.get(member)
        return latest if latest and time.time() - latest.time < SHOWN_SECONDS else None

    async def is_alive(self, session: Session) -> bool:
        """Waits until its daemon is heard from, or has been silent for too long."""
        heartbeat = settings.HEARTBEAT_SECONDS
        is_contested = self.still_trying(session.member) is not None
        proof_from = time.monotonic() + _IN_FLIGHT_HEARTBEATS * heartbeat
        while not session.is_closed:
            if session.connection and session.heard_at >= proof_from:
                return True
            if session.connection is None and not is_contested:
                return False
            # Where there is known to be a copy, a slow link is not taken for a dead one.
            may_be_slow = is_contested and session.connection is not None
            if session.silent_seconds > _SILENT_HEARTBEATS * heartbeat and not may_be_slow:
                return False
            await asyncio.sleep(_LOOK_SECONDS)
        return False

    async def turn_away(self, member: Member, cause: Cause, particulars: str) -> HungUpError:
        """Tells the operator, and returns what tells the daemon."""
        now = time.time()
        self._latest[member] = TurnedAway(cause=cause, detail=_FOR_THE_OPERATOR[cause], time=now)
        # A client chooses how often it connects, and must not bury the log.
        if now - self._reported_at.get((member, cause), 0) >= _REPORT_SECONDS:
            self._reported_at[member, cause] = now
            detail = f"{_FOR_THE_OPERATOR[cause]} {particulars}"
            log.warning("%s: %s", member.name, detail)
            await asyncio.to_thread(self._audit.add, COORDINATOR, "turn away daemon", member.name, detail)
        return HungUpError(*_FOR_THE_SITE[cause])
