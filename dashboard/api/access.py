"""Tokens, and the log of what was done with them."""

from fastapi import APIRouter

from dashboard.context import Caller, Page, TheServer
from dashboard.schemas import TokenRequest
from fl_server.store.audit import AuditEntry
from fl_server.store.tokens import LOCAL, NewToken, Token

router = APIRouter(tags=["access"])


@router.get("/tokens")
def list_tokens(server: TheServer, page: Page) -> list[Token]:
    return page.of(server.tokens.all())


@router.post("/tokens", status_code=201)
def create_token(body: TokenRequest, server: TheServer, caller: Caller) -> NewToken:
    token = server.tokens.create(body.name, body.role)
    server.audit.add(caller, "create token", token.id, f"{token.name}, {token.role}")
    return token


@router.post("/tokens/{id}/revoke")
def revoke_token(id: str, server: TheServer, caller: Caller) -> Token:
    """Its logins end too. The state folder's own token is replaced with a new one."""
    token, was_in_force = server.tokens.revoke(id)
    if was_in_force:
        server.audit.add(caller, "revoke token", token.id, token.name)
    if token.name == LOCAL:
        server.tokens.keep_local(server.folder.token_file)
    return token


@router.get("/audit")
def list_audit(server: TheServer, page: Page) -> list[AuditEntry]:
    """The newest first."""
    return server.audit.newest(offset=page.offset, limit=page.limit)
