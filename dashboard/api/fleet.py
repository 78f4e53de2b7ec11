"""Clients, and what they have spent."""

import asyncio

from fastapi import APIRouter

from dashboard.context import ENGINE_SECONDS, Caller, Page, TheServer
from dashboard.schemas import ClientView, InvitationRequest, JobView
from dashboard.views import client_views, job_view, with_cards
from fl_core.base.errors import NotFoundError
from fl_core.base.invitation import Invitation
from fl_core.privacy.statement import Statement
from fl_server.store.account import Account

router = APIRouter(tags=["fleet"])


@router.get("/clients")
def list_clients(server: TheServer, page: Page) -> list[ClientView]:
    return with_cards(server, page.of(client_views(server)))


@router.post("/invitations", status_code=201)
def invite_client(body: InvitationRequest, server: TheServer, caller: Caller) -> Invitation:
    invitation = server.registry.invite(body.name, seconds=body.expires_seconds, replace=body.replace)
    server.audit.add(caller, "invite client", body.name, "to replace its device" if body.replace else "")
    return invitation


@router.post("/clients/{name}/revoke", status_code=204)
async def revoke_client(name: str, server: TheServer, caller: Caller) -> None:
    """Cuts the client off for good, and withdraws its unused invitation. Its ledger stays."""
    await server.sessions.revoke(name)
    await asyncio.to_thread(server.audit.add, caller, "revoke client", name)


@router.post("/clients/{name}/release")
def release_client(name: str, server: TheServer, caller: Caller) -> JobView:
    """Lets a client out of the running job's quarantine, with a clean record."""
    current = server.jobs.first_in_queue()
    if current is None or not any(one.quarantined and name in one.clients for one in current.suspicions):
        raise NotFoundError(f"The running job has no client '{name}' in quarantine. See `shieldwall job show`.")
    server.audit.add(caller, "release client", name, f"in job {current.id}")
    server.engine.release(name).result(ENGINE_SECONDS)
    return job_view(server, server.jobs.get(current.id))


@router.get("/privacy")
def list_privacy(server: TheServer, page: Page) -> list[Statement]:
    """What each client has spent, added up now from the coordinator's copy of its ledger. It may be slow."""
    return server.registry.statements(offset=page.offset, limit=page.limit)


@router.get("/accounts")
def list_accounts(server: TheServer, page: Page) -> list[Account]:
    """The same as last added up, with curves and rounds left, and the largest ε first. It is quick."""
    return server.accounts.page(offset=page.offset, limit=page.limit)
