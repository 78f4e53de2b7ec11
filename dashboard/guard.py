"""Stands in front of every route: no token, no entry; a viewer changes nothing; nothing past a limit is read."""

import asyncio
import hmac
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.requests import ClientDisconnect

from dashboard.logins import Login, Logins
from fl_core.base.documents import MAX_DOCUMENT_BYTES
from fl_core.base.errors import StorageError
from fl_server.store import uploads
from fl_server.store.tokens import Token, Tokens
from fl_server.transport.token_bucket import TokenBucket

log = logging.getLogger(__name__)

REQUEST_BURST, REQUESTS_PER_SECOND = 2000, 100
# So that no flood can lock out a probe, or an operator who is signing in. A token is too long to guess.
_UNLIMITED = ("/healthz", "/readyz", "/login", "/static/style.css", "/static/icon.svg")
# Every other path needs a token, so a route added later is closed unless it is listed here.
_OPEN_PATHS = (*_UNLIMITED, "/openapi.json")
_LOGIN_BYTES = 1024
_BODY_SECONDS = 60
_UPLOADS = "/api/v1/models/"
_HEADERS = {
    # Plotly styles its charts inline. No script is ever inline.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_for_programs(request: Request) -> bool:
    return request.scope["path"].startswith(("/api/", "/metrics"))


def is_opened_in_a_browser(request: Request) -> bool:
    """A download is a link into the API, and the browser shows whatever comes back in its place."""
    return request.headers.get("sec-fetch-mode") == "navigate"


def for_a_stranger(error: StorageError) -> str:
    """The cause names the coordinator's files, so it goes to the log alone."""
    log.error("%s", error)
    return "The coordinator cannot use its database. Its log has the cause."


async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
    try:
        request.state.token, request.state.login = await _identify(request)
        refusal = _too_many(request) or _refusal(request) or await _refusal_once_read(request)
    except StorageError as error:
        refusal = _problem(503, for_a_stranger(error))
    response = refusal or await proceed(request)
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


async def _identify(request: Request) -> tuple[Token | None, Login | None]:
    """The token is looked up each time, so that revoking it ends its logins at once."""
    tokens: Tokens = request.app.state.server.tokens
    logins: Logins = request.app.state.logins
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return await run_in_threadpool(tokens.holder_of, secret), None
    if login := logins.find(request.cookies.get(logins.cookie, "")):
        return await run_in_threadpool(tokens.in_force, login.token_id), login
    return None, None


def _too_many(request: Request) -> Response | None:
    """Callers without a token share one token bucket. They cannot use up an operator's."""
    token, rate_limits = request.state.token, request.app.state.rate_limits
    if request.scope["path"] in _UNLIMITED or rate_limits[token.id if token else None].spend():
        return None
    detail = f"That is over the limit of {REQUESTS_PER_SECOND} requests a second."
    return JSONResponse({"detail": detail}, 429, {"Retry-After": "1"})


def new_rate_limits() -> defaultdict[str | None, TokenBucket]:
    return defaultdict(lambda: TokenBucket(burst=REQUEST_BURST, per_second=REQUESTS_PER_SECOND))


def _refusal(request: Request) -> Response | None:
    path, headers, token, login = request.scope["path"], request.headers, request.state.token, request.state.login
    if token is None and path not in _OPEN_PATHS:
        if request.method == "GET" and (not is_for_programs(request) or is_opened_in_a_browser(request)):
            return RedirectResponse(_login_page(request), 303)
        detail = "The token is missing or wrong. Use --server-dir, or set SHIELDWALL_TOKEN."
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
    if request.method not in ("GET", "HEAD"):
        if _is_from_another_site(request):
            return _problem(403, "The request came from another site.")
        if token and path != "/login":
            if login and not hmac.compare_digest(headers.get("x-csrf-token", "").encode(), login.csrf.encode()):
                return _problem(403, "The page is out of date. Reload it, and try again.")
            if token.role != "operator" and path != "/logout":
                return _problem(403, "This token is a viewer's, and can change nothing.")
    if "transfer-encoding" in headers:
        return _problem(411, "Send the body with a Content-Length.")
    limit = uploads.MAX_BYTES if path.startswith(_UPLOADS) else MAX_DOCUMENT_BYTES
    limit = _LOGIN_BYTES if path in _OPEN_PATHS else limit
    if int(headers.get("content-length", 0)) > limit:
        return _problem(413, f"The body is over the limit of {limit:,} bytes.")
    return None


def _login_page(request: Request) -> str:
    """It leads back to the page that was asked for. A download would leave the browser on the login page."""
    path, query = quote(request.scope["path"]), request.scope["query_string"].decode("latin-1")
    if path == "/" or path.startswith(("/api/", "/csv/", "/metrics")):
        return "/login"
    return "/login?" + urlencode({"next": f"{path}?{query}" if query else path})


async def _refusal_once_read(request: Request) -> Response | None:
    """A body can be held back until its token has been revoked. An uploaded model does nothing without a job."""
    if request.method in ("GET", "HEAD") or request.scope["path"].startswith(_UPLOADS):
        return None
    try:
        await asyncio.wait_for(request.body(), _BODY_SECONDS)
    except (asyncio.TimeoutError, ClientDisconnect):
        return _problem(400, f"The body did not arrive within {_BODY_SECONDS} s.")
    request.state.token, request.state.login = await _identify(request)
    return _refusal(request)


def _is_from_another_site(request: Request) -> bool:
    """Another port of the same host counts as another site. Programs send neither header."""
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _problem(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
