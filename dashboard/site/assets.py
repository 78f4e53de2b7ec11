"""Scripts and styles."""

import functools
import hashlib
from importlib.resources import files

from fastapi import APIRouter, Request, Response

from dashboard import charts
from fl_core.errors import NotFoundError

router = APIRouter()

_TYPES = {
    "plotly.js": "text/javascript",
    "charts.js": "text/javascript",
    "live.js": "text/javascript",
    "actions.js": "text/javascript",
    "style.css": "text/css",
    "icon.svg": "image/svg+xml",
}


@functools.cache
def text_of(name: str) -> str:
    return charts.script() if name == "plotly.js" else (files("dashboard") / "static" / name).read_text("utf-8")


@functools.cache
def _tag(name: str) -> str:
    return f'"{hashlib.sha256(text_of(name).encode()).hexdigest()}"'


@router.get("/static/{name}")
def asset(name: str, request: Request) -> Response:
    if name not in _TYPES:
        raise NotFoundError("There is no such file.")
    headers = {"ETag": _tag(name), "Cache-Control": "no-cache"}
    if request.headers.get("if-none-match") == _tag(name):
        return Response(status_code=304, headers=headers)
    return Response(text_of(name), media_type=_TYPES[name], headers=headers)
