"""Stands in front of the API: no token, no entry; and no body past the limit is ever read."""

import hmac
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from fl_core.documents import MAX_DOCUMENT_BYTES
from fl_server.store import uploads

# Every other path needs the token, so a route added later is closed unless it is listed here.
_OPEN_PATHS = ("/healthz", "/readyz", "/openapi.json")

Next = Callable[[Request], Awaitable[Response]]


def guard(token: str) -> Callable[[Request, Next], Awaitable[Response]]:
    async def check(request: Request, proceed: Next) -> Response:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        known = scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode())
        if not known and request.scope["path"] not in _OPEN_PATHS:
            detail = "The token is missing or wrong. Use --server-dir, or set SHIELDWALL_TOKEN."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if "transfer-encoding" in request.headers:
            return JSONResponse({"detail": "Send the body with a Content-Length."}, 411)
        limit = uploads.MAX_BYTES if request.scope["path"].startswith("/api/v1/models/") else MAX_DOCUMENT_BYTES
        if int(request.headers.get("content-length", 0)) > limit:
            return JSONResponse({"detail": f"The body is over the limit of {limit >> 20} MiB."}, 413)
        return await proceed(request)

    return check
