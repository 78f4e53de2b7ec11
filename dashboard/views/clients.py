"""The clients: who is connected, and who needs attention."""

from collections.abc import Sequence

from dashboard.schemas import ClientView
from fl_core.base.errors import Reason
from fl_core.base.identity import fingerprint
from fl_core.wire.messages import Heartbeat, Member
from fl_server.records.turned_away import TurnedAway
from fl_server.server import Server
from fl_server.store.history import Attendance
from fl_server.store.registry import Enrolment

# A site stops before the round that would pass its cap, so it never quite reaches it.
_AS_GOOD_AS_SPENT = 0.99
_NO_VITALS = Heartbeat()


class Conditions:
    """What is amiss with any client, read once for the whole fleet."""

    def __init__(self, server: Server) -> None:
        # The latest job first, so that the earliest has the last word.
        activities = list(server.engine.activities.values())[::-1]
        suspicions = [one for job in server.jobs.with_suspicions()[::-1] for one in job.suspicions]
        self.connected = server.sessions.connected
        self.refusals = {name: why for own in activities for name, why in own.refusals.items()}
        self.quarantined = {name for one in suspicions if one.quarantined for name in one.clients}
        self.suspicions = {name: one.why for one in suspicions for name in one.clients}
        self.last_refusals = server.jobs.sites.last_refusals()
        self.shares_of_caps = server.accounts.shares_of_caps()
        self._copies = server.sessions.copies

    def turned_away(self, client: Enrolment) -> TurnedAway | None:
        return None if client.revoked_at else self._copies.still_trying(Member(client.name, client.public_key))

    def is_out_of_budget(self, name: str) -> bool:
        if name not in self.shares_of_caps:
            return False
        refusal = self.last_refusals.get(name)
        has_said_so = refusal is not None and refusal.reason is Reason.BUDGET_SPENT
        return has_said_so or self.shares_of_caps[name] >= _AS_GOOD_AS_SPENT


def client_views(
    server: Server, clients: Sequence[Enrolment] | None = None, conditions: Conditions | None = None
) -> list[ClientView]:
    """Of those clients, or of all."""
    attendance = server.history.attendance(None if clients is None else [client.name for client in clients])
    conditions = conditions or Conditions(server)
    return [
        _view(client, conditions, attendance.get(client.name) or Attendance())
        for client in (server.registry.enrolments() if clients is None else clients)
    ]


def _view(client: Enrolment, conditions: Conditions, attendance: Attendance) -> ClientView:
    name = client.name
    connection = conditions.connected.get(name)
    seen = connection.presence if connection else client
    return ClientView(
        name=name,
        fingerprint=fingerprint(client.public_key),
        connected=connection is not None,
        revoked_at=client.revoked_at,
        last_contact=seen.last_contact,
        certificate_expires_at=seen.certificate_expires_at,
        version=seen.version,
        device=seen.device,
        **vars(connection.presence.vitals if connection else _NO_VITALS),
        attendance=attendance,
        refusal=conditions.refusals.get(name),
        quarantined=name in conditions.quarantined,
        suspicion=conditions.suspicions.get(name),
        default_policy=client.default_policy,
        replaced_at=client.replaced_at,
        last_refusal=conditions.last_refusals.get(name),
        cap_used=conditions.shares_of_caps.get(name),
        has_lifted_a_cap=client.has_lifted_a_cap,
        out_of_budget=conditions.is_out_of_budget(name),
        turned_away=conditions.turned_away(client),
    )


def with_cards(server: Server, clients: list[ClientView]) -> list[ClientView]:
    """For one page of clients, since a card may be large."""
    cards = server.registry.cards([client.name for client in clients])
    return [client.model_copy(update={"cards": cards.get(client.name, [])}) for client in clients]
