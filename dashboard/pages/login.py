"""Signing in with a token, and out."""

import asyncio
import re
from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from dashboard.context import TheServer
from dashboard.logins import LIFETIME_SECONDS, Logins
from dashboard.pages.rendering import render

router = APIRouter()

# A browser reads `//host` and `/\host` as another site, and drops tabs and line breaks before it looks.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]{0,2000}")


def _wanted(request: Request) -> str:
    """The page that led here. Anyone can write the link, so it is followed only within this site."""
    path = request.query_params.get("next", "")
    return path if _OWN_PAGE.fullmatch(path) else "/"


@router.get("/login")
def login_page(request: Request) -> Response:
    return render(request, "login", refused=False, wanted=_wanted(request))


@router.post("/login")
async def log_in(request: Request, server: TheServer) -> Response:
    secret = parse_qs((await request.body()).decode("latin-1")).get("token", [""])[0].strip()
    if (token := await asyncio.to_thread(server.tokens.holder_of, secret)) is None:
        return render(request, "login", 401, refused=True, wanted=_wanted(request))
    await asyncio.to_thread(server.audit.add, token, "sign in")
    logins: Logins = request.app.state.logins
    logins.end(request.cookies.get(logins.cookie, ""))
    response, secure = RedirectResponse(_wanted(request), 303), server.folder.settings.serves_tls
    response.set_cookie(
        logins.cookie, logins.start(token.id), LIFETIME_SECONDS, secure=secure, httponly=True, samesite="strict"
    )
    return response


@router.post("/logout", status_code=204)
async def log_out(request: Request) -> None:
    logins: Logins = request.app.state.logins
    logins.end(request.cookies.get(logins.cookie, ""))
