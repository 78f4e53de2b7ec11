"""Clients, and their invitations."""

from typing import Annotated

from fastapi import APIRouter, Query

from dashboard.context import ENGINE_SECONDS, Caller, Page, TheServer
from dashboard.schemas import ClientView, InvitationRequest, JobView
from dashboard.views.clients import client_views, with_cards
from dashboard.views.jobs import job_view
from fl_core.base.errors import NotFoundError
from fl_core.base.invitation import Invitation
from fl_server.store.invitations import UnusedInvitation

router = APIRouter(tags=["fleet"])


@router.get("/clients")
def list_clients(server: TheServer, page: Page) -> list[ClientView]:
    return with_cards(server, client_views(server, page.of(server.registry.enrolments())))


@router.get("/invitations")
def list_invitations(server: TheServer, page: Page) -> list[UnusedInvitation]:
    return page.of(server.registry.invitations.unused())


@router.post("/invitations", status_code=201)
def invite_client(body: InvitationRequest, server: TheServer, caller: Caller) -> Invitation:
    return server.registry.invitations.make(body.name, seconds=body.expires_seconds, replace=body.replace, by=caller)


@router.post("/invitations/{name}/withdraw", status_code=204)
def withdraw_invitation(name: str, server: TheServer, caller: Caller) -> None:
    """A device that has joined under that name is left alone."""
    server.registry.invitations.withdraw(name, caller)


@router.post("/clients/{name}/revoke", status_code=204)
async def revoke_client(
    name: str,
    server: TheServer,
    caller: Caller,
    keep_invitation: Annotated[bool, Query(description="Leave the invitation for its replacement open.")] = False,
) -> None:
    """Cuts the client's device off for good, and withdraws its unused invitation. Its ledger stays."""
    await server.sessions.revoke(name, caller, keep_invitation=keep_invitation)


@router.post("/clients/{name}/release")
def release_client(name: str, server: TheServer, caller: Caller) -> JobView:
    """Lets a client out of the quarantine of each running job, with a clean record. Returns the first such job."""
    holding = [
        stored.id
        for stored in server.jobs.with_suspicions()
        if any(one.quarantined and name in one.clients for one in stored.suspicions)
    ]
    if not holding:
        free = f"The running job has no client '{name}' in quarantine."
        raise NotFoundError(f"{free} See `shieldwall job show`.", on_a_page=free)
    server.engine.release(name).result(ENGINE_SECONDS)
    server.audit.add(caller, "release client", name, f"in job {', '.join(holding)}")
    return job_view(server, server.jobs.get(holding[0]))
