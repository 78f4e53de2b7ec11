"""Scripts and styles."""

import functools
import hashlib

from fastapi import APIRouter, Request, Response

from dashboard.templating import asset_text
from fl_core.base.errors import NotFoundError

router = APIRouter()

_TYPES = {
    "plotly.js": "text/javascript",
    "charts.js": "text/javascript",
    "live.js": "text/javascript",
    "actions.js": "text/javascript",
    "requests.js": "text/javascript",
    "submit.js": "text/javascript",
    "style.css": "text/css",
    "icon.svg": "image/svg+xml",
}


@functools.cache
def _tag(name: str) -> str:
    return f'"{hashlib.sha256(asset_text(name).encode()).hexdigest()}"'


@router.get("/static/{name}")
def asset(name: str, request: Request) -> Response:
    if name not in _TYPES:
        raise NotFoundError("There is no such file.")
    headers = {"ETag": _tag(name), "Cache-Control": "no-cache"}
    if request.headers.get("if-none-match") == _tag(name):
        return Response(status_code=304, headers=headers)
    return Response(asset_text(name), media_type=_TYPES[name], headers=headers)
