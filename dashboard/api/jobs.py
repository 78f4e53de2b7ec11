"""Jobs, their rounds and their sites."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response

from dashboard.context import ENGINE_SECONDS, MAX_PAGE, Caller, Limit, Page, Position, TheServer
from dashboard.schemas import Comparison, JobChange, JobView, SiteInJob
from dashboard.views.comparison import compare
from dashboard.views.jobs import job_file, job_view, whole_job_view
from dashboard.views.sites import SitesOfJob
from fl_core.base.durations import plain_number
from fl_core.base.errors import ConflictError, InputError, NotFoundError
from fl_server.records.rounds import ENDED, EvaluationRecord, RoundRecord
from fl_server.server import Server
from fl_server.store.history import Totals
from fl_server.store.tokens import Token
from fl_server.strategy.quarantine import Suspicion

router = APIRouter(tags=["jobs"])

_YAML: dict[str, Any] = {"content": {"application/yaml": {"schema": {"type": "object"}}}}
_UNSTORED = (
    "The job's latest change is in force, but the coordinator's disk has yet to take it. "
    "Make room before you stop the coordinator."
)


@router.get("/jobs")
def list_jobs(server: TheServer, page: Page) -> list[JobView]:
    """In the order in which they were submitted."""
    return [job_view(server, stored) for stored in server.jobs.all(offset=page.offset, limit=page.limit)]


@router.get("/jobs/{id}")
def show_job(id: str, server: TheServer) -> JobView:
    stored = server.jobs.get(id)
    view = whole_job_view(server, stored)
    if stored.has_unstored_change:
        view.caveats = [_UNSTORED, *view.caveats]
    return view


@router.patch("/jobs/{id}")
def update_job(id: str, change: JobChange, server: TheServer, caller: Caller) -> JobView:
    """It applies at once, to the round in progress too."""
    if not (given := change.model_dump(exclude_none=True)):
        raise InputError("Give a new deadline, a new minimum, or both.")
    return _steer(server, caller, "update job", id, **given)


@router.post("/jobs/{id}/pause")
def pause_job(id: str, server: TheServer, caller: Caller) -> JobView:
    """The round in progress finishes. The job keeps its place, so later jobs on its sites wait too."""
    return _steer(server, caller, "pause job", id, status="paused")


@router.post("/jobs/{id}/resume")
def resume_job(id: str, server: TheServer, caller: Caller) -> JobView:
    return _steer(server, caller, "resume job", id, status="waiting")


def _steer(server: Server, caller: Token, action: str, job_id: str, **columns: Any) -> JobView:
    if server.jobs.change(job_id, **columns):
        detail = ", ".join(f"{name} = {plain_number(value)}" for name, value in columns.items() if name != "status")
        server.audit.add(caller, action, job_id, detail)
    server.engine.repace(job_id).result(ENGINE_SECONDS)
    return show_job(job_id, server)


@router.post("/jobs/{id}/cancel")
def cancel_job(id: str, server: TheServer, caller: Caller) -> JobView:
    if (status := server.jobs.get(id).status) in ENDED:
        raise ConflictError(f"The job is {status} already.")
    server.audit.add(caller, "cancel job", id)
    server.engine.cancel(id).result(ENGINE_SECONDS)
    return show_job(id, server)


@router.get("/jobs/{id}/file", response_class=Response, responses={200: _YAML})
def show_job_file(id: str, server: TheServer) -> Response:
    """It can be edited and submitted again. It has its comments if it was submitted as YAML."""
    stored = server.jobs.get(id)
    attachment = {"Content-Disposition": f'attachment; filename="job-{stored.id}.yaml"'}
    return Response(job_file(server, stored), media_type="application/yaml", headers=attachment)


@router.get("/jobs/{id}/sites")
def list_job_sites(id: str, server: TheServer, page: Page) -> list[SiteInJob]:
    """Every site that the job was open to, and what became of it there. Those that need attention come first."""
    return SitesOfJob(server, server.jobs.get(id)).page(page.offset, page.limit)


@router.get("/comparison")
def compare_jobs(
    server: TheServer, job: Annotated[list[str], Query(description="Give it for each job.")]
) -> Comparison:
    return compare(server, job)


@router.get("/jobs/{id}/totals")
def show_totals(id: str, server: TheServer) -> Totals:
    return server.history.totals(server.jobs.get(id).id)


@router.get("/jobs/{id}/rounds")
def list_rounds(id: str, server: TheServer, after: Position = 0, limit: Limit = MAX_PAGE) -> list[RoundRecord]:
    """The rounds numbered above `after`, abandoned ones included."""
    return server.jobs.rounds(server.jobs.get(id).id, after=after, limit=limit)


@router.get("/jobs/{id}/rounds/{round}")
def show_round(id: str, round: Annotated[int, Path(ge=1, le=2**53)], server: TheServer) -> RoundRecord:
    found = list_rounds(id, server, after=round - 1, limit=1)
    if not found or found[0].round != round:
        raise NotFoundError(f"The job has no round {round}.")
    return found[0]


@router.get("/jobs/{id}/evaluations")
def list_evaluations(
    id: str, server: TheServer, after: Position = 0, limit: Annotated[int, Query(ge=1, le=20)] = 20
) -> list[EvaluationRecord]:
    return server.jobs.evaluations(server.jobs.get(id).id, after=after, limit=limit)


@router.get("/jobs/{id}/suspicions")
def list_suspicions(id: str, server: TheServer) -> list[Suspicion]:
    """The clients in quarantine and the fixed groups that are flagged, with the evidence."""
    return server.jobs.get(id).suspicions
