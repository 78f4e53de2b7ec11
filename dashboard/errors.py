"""Words an error for whoever asked: a program, or a person at a page."""

from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from dashboard.guard import for_a_stranger, is_for_programs, is_opened_in_a_browser
from dashboard.pages.rendering import render
from fl_core.base.documents import expectation
from fl_core.base.errors import ConflictError, InputError, NotFoundError, ShieldwallError, StorageError, printable
from fl_server.runtime.storage_watch import MAKE_ROOM
from fl_server.store.database import CannotWriteError

KINDS = (ShieldwallError, RequestValidationError, HTTPException)
_STATUS = {NotFoundError: 404, ConflictError: 409, InputError: 422, ShieldwallError: 500}
_MOST_PROBLEMS = 10
_FIELD_WORDS = {
    "deadline_seconds": "The deadline, in seconds,",
    "minimum": "The minimum of clients",
    "clients": "The number of clients",
    "dropout": "The share of dropouts",
    "name": "The name",
    "page": "The page's number",
    "number": "The round's number",
    "round": "The version",
    "q": "The search",
}
_OUR_WORDS = {
    "int_parsing": "should be a whole number",
    "int_type": "should be a whole number",
    "int_from_float": "should be a whole number",
    "float_parsing": "should be a number",
    "float_type": "should be a number",
    "string_pattern_mismatch": "is not one that the dashboard knows",
    "missing": "is missing",
}


def explain(request: Request, error: Exception) -> Response:
    is_for_a_person = request.state.login is not None or not is_for_programs(request)
    headers: Mapping[str, str] | None = None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, f"{error.detail}.", error.headers
        if is_for_a_person and status == 404:
            detail = "There is no such page."
    elif isinstance(error, RequestValidationError):
        words = _for_a_person if is_for_a_person else _for_a_program
        status, detail = 422, "; ".join(map(words, error.errors()[:_MOST_PROBLEMS])) + "."
    elif isinstance(error, StorageError):
        status, detail = _of_the_storage(request, error)
    else:
        status = next(code for kind, code in _STATUS.items() if isinstance(error, kind))
        detail = error.on_a_page if is_for_a_person and isinstance(error, InputError) else str(error)
    detail = "\n".join(printable(line, 2000) for line in detail.split("\n"))
    if request.state.token is None or (is_for_programs(request) and not is_opened_in_a_browser(request)):
        return JSONResponse({"detail": detail}, status, headers)
    return render(request, "error", status, detail=detail)


def _of_the_storage(request: Request, error: StorageError) -> tuple[int, str]:
    """Once the cause is mended, the same request can succeed."""
    words = str(error) if request.state.token else for_a_stranger(error)
    if request.method != "GET" and (isinstance(error, CannotWriteError) or request.app.state.server.storage.shortage()):
        return 507, f"{words} {MAKE_ROOM}"
    return 503, words


def _for_a_program(problem: Mapping[str, Any]) -> str:
    return f"{'.'.join(map(str, problem['loc'][1:])) or 'body'}: {problem['msg']}"


def _for_a_person(problem: Mapping[str, Any]) -> str:
    field = _FIELD_WORDS.get(str(problem["loc"][-1]), "A value")
    should = _OUR_WORDS.get(problem["type"]) or expectation(problem["msg"])
    return (
        f"{field} {should.replace('less than or equal to', 'at most').replace('greater than or equal to', 'at least')}"
    )
