"""What the clients have spent."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from dashboard.context import Page, TheServer
from dashboard.reports.privacy_report import as_html, as_markdown
from dashboard.views.spending import account_views, statements
from fl_core.base.errors import NotFoundError
from fl_core.privacy.statement import Statement
from fl_server.server import Server
from fl_server.store.account import Account

router = APIRouter(tags=["fleet"])

OneClient = Annotated[str | None, Query(max_length=63, description="Report on this client alone.")]


def _text_of(kind: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {kind: {"schema": {"type": "string"}}}}}


@router.get("/privacy")
def list_privacy(server: TheServer, page: Page) -> list[Statement]:
    """What each client has spent, added up now from the coordinator's copy of its ledger. It may be slow."""
    return statements(server, page.of(_names(server)))


@router.get("/accounts")
def list_accounts(server: TheServer, page: Page) -> list[Account]:
    """The same as last added up, with curves and rounds left, and the largest ε first. It is quick."""
    return account_views(server, offset=page.offset, limit=page.limit)


@router.get("/privacy-report.html", response_class=Response, responses=_text_of("text/html"))
def download_privacy_report(server: TheServer, client: OneClient = None) -> Response:
    """What `privacy report` writes. It may be slow."""
    return _attachment(as_html(_report(server, client)), "text/html", "html")


@router.get("/privacy-report.md", response_class=Response, responses=_text_of("text/markdown"))
def download_privacy_report_as_markdown(server: TheServer, client: OneClient = None) -> Response:
    return _attachment(_report(server, client), "text/markdown", "md")


def _names(server: Server) -> list[str]:
    return [client.name for client in server.registry.enrolments()]


def _report(server: Server, client: str | None) -> str:
    names = _names(server)
    if client and client not in names:
        raise NotFoundError(f"There is no client '{client}'.")
    return as_markdown(statements(server, [client] if client else names), from_site=False, now=time.time())


def _attachment(document: str, kind: str, suffix: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="privacy-report.{suffix}"'}
    return Response(f"{document}\n", media_type=kind, headers=headers)
