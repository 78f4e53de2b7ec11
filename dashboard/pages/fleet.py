"""The pages of clients, their privacy, and what operators have done."""

from fastapi import APIRouter, Request, Response

from dashboard.context import TheServer
from dashboard.pages.rendering import ROWS, PageNumber, Pager, Search, render
from dashboard.schemas import ClientView
from dashboard.views import client_views, with_cards

router = APIRouter()


@router.get("/fleet")
def fleet_page(request: Request, server: TheServer, page: PageNumber = 1, q: Search = "") -> Response:
    everyone, q = client_views(server), q.strip()
    found = sorted((client for client in everyone if q.lower() in client.name.lower()), key=_urgency)
    pager = Pager(page, len(found))
    return render(
        request,
        "fleet",
        everyone=everyone,
        clients=with_cards(server, found[pager.offset : pager.offset + ROWS]),
        invitations=server.registry.open_invitations(),
        pager=pager,
        q=q,
    )


def _urgency(client: ClientView) -> tuple[bool, ...]:
    return client.revoked_at is not None, not client.quarantined, client.refusal is None, client.connected


@router.get("/privacy")
def privacy_page(request: Request, server: TheServer, page: PageNumber = 1, q: Search = "") -> Response:
    names, q = [client.name.lower() for client in server.registry.enrolments()], q.strip()
    pager = Pager(page, sum(q.lower() in name for name in names))
    accounts = server.accounts.page(offset=pager.offset, limit=ROWS, containing=q)
    open_job = server.jobs.first_in_queue()
    return render(request, "privacy", accounts=accounts, clients=len(names), open_job=open_job, pager=pager, q=q)


@router.get("/audit")
def audit_page(request: Request, server: TheServer, page: PageNumber = 1) -> Response:
    pager = Pager(page, server.audit.count())
    return render(request, "audit", entries=server.audit.newest(offset=pager.offset, limit=ROWS), pager=pager)
