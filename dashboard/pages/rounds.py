"""The pages of a job's rounds."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from dashboard.api.jobs import show_round
from dashboard.context import TheServer
from dashboard.pages.rendering import ROWS, PageNumber, Pager, render
from dashboard.views.jobs import job_view
from fl_core.base.names import natural_key
from fl_server.records.rounds import RoundRecord
from fl_server.server import Server

router = APIRouter()


@router.get("/jobs/{id}/rounds")
def rounds_page(id: str, request: Request, server: TheServer, page: PageNumber = 1) -> Response:
    view = job_view(server, server.jobs.get(id))
    pager = Pager(page, server.history.round_count(id))
    return render(request, "rounds", job=view, rounds=latest_rounds(server, id, pager.offset, ROWS), pager=pager)


def latest_rounds(server: Server, job_id: str, offset: int, limit: int) -> list[RoundRecord]:
    numbers = server.history.latest_rounds(job_id, offset=offset, limit=limit)
    return server.jobs.rounds(job_id, after=min(numbers, default=1) - 1, limit=len(numbers))[::-1]


@router.get("/jobs/{id}/rounds/{number}")
def round_page(id: str, number: Annotated[int, Path(ge=1, le=2**53)], request: Request, server: TheServer) -> Response:
    record = show_round(id, number, server)
    # A large fleet has hundreds of groups, and the troubled ones matter.
    groups = sorted(record.groups, key=lambda group: not (group.left_out or group.screened or group.outvoted))
    return render(
        request,
        "round",
        job=job_view(server, server.jobs.get(id)),
        round=record,
        groups=groups,
        faults=sorted(record.faults, key=lambda fault: natural_key(fault.client)),
        neighbours=server.history.neighbours(id, number),
    )
