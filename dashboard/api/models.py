"""The models that jobs have made, and those that they start from."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request
from fastapi.responses import FileResponse

from dashboard.context import Caller, Page, TheServer
from dashboard.schemas import KeptModel
from dashboard.views.models import kept_models
from fl_core.base.errors import ConflictError
from fl_server.store.history import Checkpoint
from fl_server.store.pruning import Pruned
from fl_server.store.uploads import SHA256_PATTERN

router = APIRouter(tags=["jobs"])

_BYTES: dict[str, Any] = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
_WHICH = Query(pattern=r"^(latest|best|[0-9]{1,9})$", description="A number is a version: it counts committed rounds.")


@router.get("/jobs/{id}/models")
def list_models(id: str, server: TheServer, page: Page) -> list[KeptModel]:
    """The versions that can be downloaded, each with its own figures, and the latest first."""
    return kept_models(server, server.jobs.get(id), offset=page.offset, limit=page.limit)


@router.get("/jobs/{id}/checkpoints")
def list_checkpoints(id: str, server: TheServer, page: Page) -> list[Checkpoint]:
    return server.history.checkpoints(server.jobs.get(id).id, offset=page.offset, limit=page.limit)


@router.get("/jobs/{id}/model", response_class=FileResponse, responses={200: _BYTES})
def download_model(
    id: str, server: TheServer, caller: Caller, round: Annotated[str, _WHICH] = "latest"
) -> FileResponse:
    stored = server.jobs.get(id)
    if not stored.job.trains:
        raise ConflictError(f"The job is of the kind {stored.job.kind}, and makes no model.")
    if round == "latest" and stored.rounds_completed == 0:
        raise ConflictError("The job has not committed a round. Version 0 is its untrained model.")
    version = server.first_models.version_of(stored, round)
    path = server.jobs.models.path(id, version)
    server.audit.add(caller, "download model", id, f"version {version}")
    return FileResponse(path, media_type="application/octet-stream", filename=f"{id}-{version}.safetensors")


@router.post("/jobs/{id}/models/{version}/scan", status_code=202)
def scan_model(id: str, version: Annotated[int, Path(ge=0, le=2**31)], server: TheServer, caller: Caller) -> None:
    """Starts a search for backdoors, on the coordinator's test data. The list of models then has the result."""
    stored = server.jobs.get(id)
    server.engine.examiner.scan(stored.id, stored.job, version)
    server.audit.add(caller, "scan model", id, f"version {version}")


@router.post("/prune")
def prune_models(
    server: TheServer,
    caller: Caller,
    job: Annotated[str | None, Query(description="Prune this job alone, whether or not it has ended.")] = None,
    dry_run: Annotated[bool, Query(description="Count the files, and delete none.")] = False,
) -> Pruned:
    """Makes room. Jobs that have ended keep their first, best, latest and last scored model. Uploaded models go."""
    return server.pruner.prune(job, caller, dry_run=dry_run)


@router.put("/models/{sha256}", status_code=204, openapi_extra={"requestBody": _BYTES})
async def upload_model(
    sha256: Annotated[str, Path(pattern=SHA256_PATTERN)], request: Request, server: TheServer, caller: Caller
) -> None:
    """For a job that starts from `model.init: sha256:…`."""
    with server.uploads.receiving(sha256) as add:
        async for chunk in request.stream():
            await asyncio.to_thread(add, chunk)
    await asyncio.to_thread(server.audit.add, caller, "upload model", sha256)
