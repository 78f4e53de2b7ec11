"""Checking a job, and submitting it."""

import asyncio
from typing import Annotated

import webencodings
from fastapi import APIRouter, Depends, Query, Request

from dashboard.context import Caller, FromAPage, TheServer
from dashboard.schemas import Check, Finding, Objection, Submission
from dashboard.views.bases import caveats_of
from fl_core.base import documents
from fl_core.base.errors import Reason
from fl_core.job.files import job_from, job_from_json
from fl_core.job.schema import Job
from fl_core.review.findings import findings

router = APIRouter(tags=["jobs"])

_JOB = {"schema": {"$ref": "#/components/schemas/Job"}}
_JOB_BODY = {"requestBody": {"required": True, "content": {"application/json": _JOB, "application/yaml": _JOB}}}


def _is_yaml(request: Request) -> bool:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower() == "application/yaml"


async def _job(request: Request, server: TheServer) -> Job:
    body = await request.body()
    describe = server.first_models.describe
    if not _is_yaml(request):
        return await asyncio.to_thread(job_from_json, body, describe)
    return await asyncio.to_thread(lambda: job_from(documents.parse_yaml(body, "The job"), "The job", describe))


GivenJob = Annotated[Job, Depends(_job)]


@router.post("/jobs", status_code=201, openapi_extra=_JOB_BODY)
async def submit_job(job: GivenJob, request: Request, server: TheServer, caller: Caller) -> Submission:
    """Queues a job, and says which connected clients would refuse it."""
    file = webencodings.decode(await request.body(), "utf-8")[0] if _is_yaml(request) else None
    job_id, answers, of_the_job = await server.intake.submit(job, caller.name, file)
    await asyncio.to_thread(server.audit.add, caller, "submit job", job_id, job.name)
    refusals, notes = [], []
    for name, answer in answers.items():
        if answer is None:
            notes.append(f"{name} has not said yet whether it would take part.")
        elif answer.reason is Reason.AWAITING_APPROVAL:
            notes.append(f"{name} has yet to approve it.")
        elif answer.reason:
            refusals.append(Objection(client=name, reason=answer.reason, detail=answer.detail))
        elif answer.detail:
            notes.append(f"{name} {answer.detail}.")
    notes += [*of_the_job, *await asyncio.to_thread(caveats_of, server, job)]
    return Submission(id=job_id, refusals=refusals, notes=notes)


@router.post("/checks", openapi_extra=_JOB_BODY)
def check_job(
    job: GivenJob,
    server: TheServer,
    from_a_page: FromAPage,
    clients: Annotated[int, Query(ge=0, le=10_000, description="0 stands for the fleet as it is.")] = 0,
    dropout: Annotated[float, Query(ge=0, lt=1)] = 0,
) -> Check:
    """What `job check` says, and how the job fits the sites' cards. Nothing is queued, and no site hears of it."""
    checked = server.intake.check(job, clients=clients or None, dropout=dropout)
    found = list(findings(checked.assessment, dropout, job, with_flags=not from_a_page))
    found += [
        ("Warning", words) for words in (*checked.warnings, *caveats_of(server, job), *checked.vetting.misfit_words())
    ]
    found += [("The sites' data", words) for words in checked.vetting.doubt_words()]
    if checked.vetting.fits_no_site:
        found.append(("Warning", "The job fits no site that has joined, so it will be refused."))
    refusal = None
    if checked.refusal:
        refusal = checked.refusal.on_a_page if from_a_page else str(checked.refusal)
    return Check(
        name=job.name,
        clients=checked.clients,
        findings=[Finding(topic=topic, words=words) for topic, words in found],
        assessment=checked.assessment,
        refusal=refusal,
    )
