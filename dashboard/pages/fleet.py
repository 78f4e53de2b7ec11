"""The pages of clients, their privacy, and what has been done."""

from fastapi import APIRouter, Request, Response

from dashboard.context import TheServer
from dashboard.pages.rendering import ROWS, PageNumber, Pager, Search, render
from dashboard.views.clients import Conditions, client_views, with_cards
from dashboard.views.spending import account_views
from fl_server.store.registry import Enrolment

router = APIRouter()


@router.get("/fleet")
def fleet_page(request: Request, server: TheServer, page: PageNumber = 1, q: Search = "") -> Response:
    q = q.strip()
    everyone = server.registry.enrolments()
    conditions = Conditions(server)
    members = {client.name for client in everyone if not client.revoked_at}
    found = [client for client in everyone if q.lower() in client.name.lower()]
    found.sort(key=lambda client: _urgency(client, conditions))
    pager = Pager(page, len(found))
    invitations = server.registry.invitations.unused()
    return render(
        request,
        "fleet",
        enrolled=len(everyone),
        members=len(members),
        connected=len(members.intersection(conditions.connected)),
        refusing=len(members.intersection(conditions.refusals)),
        quarantined=len(members & conditions.quarantined),
        out_of_budget=sum(map(conditions.is_out_of_budget, members)),
        clients=with_cards(server, client_views(server, found[pager.offset : pager.offset + ROWS], conditions)),
        invitations=[own for own in invitations if q.lower() in own.name.lower()],
        replacements={own.name for own in invitations if own.replaces and not own.expired},
        most_invitations=ROWS,
        pager=pager,
        q=q,
    )


def _urgency(client: Enrolment, conditions: Conditions) -> tuple[bool, ...]:
    name = client.name
    is_troubled = name in conditions.refusals or name in conditions.last_refusals or conditions.is_out_of_budget(name)
    is_troubled |= client.has_lifted_a_cap or conditions.turned_away(client) is not None
    return (
        client.revoked_at is not None,
        name not in conditions.quarantined,
        not is_troubled,
        name in conditions.connected,
    )


@router.get("/privacy")
def privacy_page(request: Request, server: TheServer, page: PageNumber = 1, q: Search = "") -> Response:
    q = q.strip()
    pager = Pager(page, server.registry.count(containing=q))
    accounts = account_views(server, offset=pager.offset, limit=ROWS, containing=q)
    open_jobs = {stored.id: stored for stored in server.jobs.queue()}
    return render(
        request, "privacy", accounts=accounts, clients=pager.total or q, open_jobs=open_jobs, pager=pager, q=q
    )


@router.get("/audit")
def audit_page(request: Request, server: TheServer, page: PageNumber = 1) -> Response:
    pager = Pager(page, server.audit.count())
    return render(request, "audit", entries=server.audit.newest(offset=pager.offset, limit=ROWS), pager=pager)
