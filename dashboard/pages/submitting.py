"""The page on which a job is written, checked and submitted."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from dashboard.context import TheServer
from dashboard.pages.rendering import render
from dashboard.views.jobs import job_file

router = APIRouter()


@router.get("/submit")
def submit_page(request: Request, server: TheServer, like: Annotated[str, Query(max_length=64)] = "") -> Response:
    """`like` is the id of a job whose file it starts with."""
    earlier = server.jobs.get(like) if like else None
    text = job_file(server, earlier) if earlier else ""
    return render(request, "submit", clients=server.registry.member_count(), earlier=earlier, text=text)
