"""The REST API, version 1."""

import asyncio
import json
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Path, Query, Request
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer

from dashboard.guard import guard
from dashboard.schemas import ClientView, InvitationRequest, JobView, Objection, Submission
from fl_core.errors import InputError, NotFoundError, ShieldwallError
from fl_core.identity import fingerprint
from fl_core.invitation import Invitation
from fl_core.job import job_from_json
from fl_core.privacy.statement import Statement
from fl_server.records import ENDED, EvaluationRecord, RoundRecord
from fl_server.reliability import Suspicion
from fl_server.server import Server
from fl_server.store.jobs import StoredJob
from fl_server.store.uploads import SHA256_PATTERN

ROUNDS_PER_PAGE = 1000


def _server(request: Request) -> Server:
    return request.app.state.server


TheServer = Annotated[Server, Depends(_server)]
# The bearer scheme is for the OpenAPI document. The guard enforces it.
router = APIRouter(prefix="/api/v1", dependencies=[Depends(HTTPBearer(auto_error=False))])


def create_app(server: Server, token: str) -> FastAPI:
    app = FastAPI(title="Shieldwall", version="1", docs_url=None, redoc_url=None)
    app.state.server = server
    app.include_router(router)
    app.middleware("http")(guard(token))
    app.exception_handler(ShieldwallError)(_explain)
    for path in ("/healthz", "/readyz"):
        # The API is served only while the store, the engine and the clients' port are all up.
        app.get(path, operation_id=path[1:])(lambda: {"status": "ok"})
    return app


def _explain(_: Request, error: ShieldwallError) -> JSONResponse:
    status = 404 if isinstance(error, NotFoundError) else 422 if isinstance(error, InputError) else 500
    return JSONResponse({"detail": str(error)}, status)


@router.post(
    "/jobs",
    status_code=201,
    openapi_extra={"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}},
)
async def submit_job(request: Request, server: TheServer) -> Submission:
    """Queues a job, given as the job file's contents in JSON, and says which connected clients would refuse it."""
    job = job_from_json(await request.body())
    job_id, answers = await server.submit(job)
    refusals, notes = [], []
    for name, answer in answers.items():
        if answer is None:
            notes.append(f"{name} has not said yet whether it would take part.")
        elif answer.reason:
            refusals.append(Objection(client=name, reason=answer.reason, detail=answer.detail))
        elif answer.detail:
            notes.append(f"{name} {answer.detail}.")
    if not (server.worker.evaluation_data or job.evaluates_at_clients):
        notes.append("The coordinator has no --eval-data, so no accuracy will be reported.")
    return Submission(id=job_id, refusals=refusals, notes=notes)


@router.get("/jobs")
def list_jobs(server: TheServer) -> list[JobView]:
    return [_view(server, stored) for stored in server.jobs.all()]


@router.get("/jobs/{id}")
def show_job(id: str, server: TheServer) -> JobView:
    return _view(server, server.jobs.get(id))


@router.post("/jobs/{id}/cancel")
async def cancel_job(id: str, server: TheServer) -> JobView:
    if (status := (await asyncio.to_thread(server.jobs.get, id)).status) in ENDED:
        raise InputError(f"The job is {status} already.")
    await asyncio.wrap_future(server.engine.cancel(id))
    return await asyncio.to_thread(show_job, id, server)


@router.get("/jobs/{id}/rounds")
def list_rounds(
    id: str,
    server: TheServer,
    after: Annotated[int, Query(ge=0, le=2**53)] = 0,
    limit: Annotated[int, Query(ge=1, le=ROUNDS_PER_PAGE)] = ROUNDS_PER_PAGE,
) -> list[RoundRecord]:
    """The rounds numbered above `after`, abandoned ones included."""
    return server.jobs.rounds(server.jobs.get(id).id, after=after, limit=limit)


@router.get("/jobs/{id}/model", response_class=FileResponse)
def download_model(
    id: str, server: TheServer, round: Annotated[str, Query(pattern=r"^(latest|best|[0-9]{1,9})$")] = "latest"
) -> FileResponse:
    """The model after that many committed rounds."""
    latest = server.jobs.get(id).rounds_completed
    if round == "latest" and latest == 0:
        raise InputError("The job has not committed a round. Round 0 is its untrained model.")
    version = latest if round == "latest" else server.jobs.best_version(id) if round == "best" else int(round)
    return FileResponse(server.jobs.model_path(id, version), media_type="application/octet-stream")


@router.get("/jobs/{id}/evaluations")
def list_evaluations(
    id: str, server: TheServer, after: Annotated[int, Query(ge=0, le=2**53)] = 0
) -> list[EvaluationRecord]:
    return server.jobs.evaluations(server.jobs.get(id).id, after=after, limit=20)


@router.put("/models/{sha256}", status_code=204)
async def upload_model(
    sha256: Annotated[str, Path(pattern=SHA256_PATTERN)], request: Request, server: TheServer
) -> None:
    with server.uploads.receiving(sha256) as add:
        async for chunk in request.stream():
            await asyncio.to_thread(add, chunk)


@router.get("/clients")
def list_clients(server: TheServer) -> list[ClientView]:
    return [
        ClientView(
            name=member.name,
            fingerprint=fingerprint(member.public_key),
            connected=member.name in server.service.connections,
        )
        for member in server.registry.members()
    ]


@router.post("/clients/{name}/release")
async def release_client(name: str, server: TheServer) -> JobView:
    """Lets a client out of the running job's quarantine, with a clean record."""
    current = await asyncio.to_thread(server.jobs.first_in_queue)
    if current is None or name not in (await asyncio.to_thread(server.jobs.reliability, current.id)).quarantined:
        raise NotFoundError(f"The running job has no client '{name}' in quarantine. See `shieldwall job show`.")
    await asyncio.wrap_future(server.engine.release(name))
    return await asyncio.to_thread(show_job, current.id, server)


@router.get("/jobs/{id}/suspicions")
def list_suspicions(id: str, server: TheServer) -> list[Suspicion]:
    """The clients in quarantine and the fixed groups that are flagged, with the evidence."""
    return server.jobs.reliability(id).suspicions


@router.post("/invitations", status_code=201)
def invite_client(body: InvitationRequest, server: TheServer) -> Invitation:
    return server.registry.invite(body.name, seconds=body.expires_seconds, replace=body.replace)


@router.get("/privacy")
def list_privacy(server: TheServer) -> list[Statement]:
    """What each client has spent, from the coordinator's copy of its ledger."""
    return server.registry.statements()


def _view(server: Server, stored: StoredJob) -> JobView:
    status, waiting_for, activity = stored.status, None, server.engine.activity
    if status not in ENDED:
        if activity and activity.job_id == stored.id:
            status, waiting_for = "running" if activity.running else "waiting", activity.waiting_for
        else:
            waiting_for = f"job {activity.job_id}, which is ahead in the queue" if activity else "its start"
    score = next(reversed(server.jobs.scores(stored.id)), None)
    return JobView(
        id=stored.id,
        name=stored.job.name,
        status=status,
        detail=stored.detail,
        waiting_for=waiting_for,
        rounds=stored.job.rounds,
        rounds_completed=stored.rounds_completed,
        parameters=stored.parameters,
        clean_accuracy=score.clean_accuracy if score else None,
        robust_accuracy=score.robust_accuracy if score else None,
        attack=stored.job.evaluation.attack,
        evaluating=server.engine.evaluating(stored.id),
        submitted_at=stored.submitted_at,
        ended_at=stored.ended_at,
        job=json.loads(stored.job.to_json()),
    )
