"""The REST API, version 1. Its routes and bodies are public, so they may grow and never shrink.

It reads and changes things only through the coordinator's `Server`, and imports no page. Start with `jobs`.
"""

from fastapi import APIRouter, Depends
from fastapi.security import HTTPBearer

from dashboard.api import access, fleet, jobs, model_cards, models, privacy, submissions
from dashboard.schemas import Problem

_ERRORS = {
    400: "The body cannot be read.",
    401: "The token is missing, wrong or revoked.",
    403: "A viewer can change nothing.",
    404: "There is no such thing.",
    409: "It is in no state for this.",
    411: "The body has no Content-Length.",
    413: "The body is too large.",
    422: "The request is refused.",
    429: "There have been too many requests.",
    503: "A stored file is missing or damaged.",
    507: "The coordinator's disk is full.",
}
# The bearer scheme is for the OpenAPI document. The guard enforces it.
BEARER = Depends(HTTPBearer(auto_error=False))
router = APIRouter(
    prefix="/api/v1",
    dependencies=[BEARER],
    responses={status: {"model": Problem, "description": words} for status, words in _ERRORS.items()},
)
for part in (submissions, jobs, models, model_cards, fleet, privacy, access):
    router.include_router(part.router)
