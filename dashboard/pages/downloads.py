"""The pages' tables as CSV files."""

from collections.abc import Iterable
from typing import Annotated

from fastapi import APIRouter, Query, Response

from dashboard import tables
from dashboard.context import TheServer
from dashboard.results import result_rows
from dashboard.spreadsheets import csv_file
from dashboard.views.comparison import compare
from dashboard.views.jobs import whole_job_view

router = APIRouter(prefix="/csv")


@router.get("/jobs/{id}")
def job_file(id: str, server: TheServer) -> Response:
    """Its rounds, or the result of a job that does not train."""
    stored = server.jobs.get(id)
    if not stored.job.trains:
        return _attachment(f"{stored.job.kind}-{stored.id}", result_rows(whole_job_view(server, stored)))
    return _attachment(f"rounds-{stored.id}", tables.rounds_table(server, stored))


@router.get("/jobs/{id}/models")
def models_file(id: str, server: TheServer) -> Response:
    stored = server.jobs.get(id)
    return _attachment(f"models-{stored.id}", tables.models_table(server, stored))


@router.get("/jobs/{id}/sites")
def sites_file(id: str, server: TheServer) -> Response:
    stored = server.jobs.get(id)
    return _attachment(f"sites-{stored.id}", tables.sites_table(server, stored))


@router.get("/compare")
def comparison_file(server: TheServer, job: Annotated[tuple[str, ...], Query()] = ()) -> Response:
    return _attachment("comparison", tables.comparison_table(compare(server, job)))


@router.get("/fleet")
def fleet_file(server: TheServer) -> Response:
    return _attachment("fleet", tables.fleet_table(server))


@router.get("/privacy")
def privacy_file(server: TheServer) -> Response:
    return _attachment("privacy", tables.privacy_table(server))


@router.get("/audit")
def audit_file(server: TheServer) -> Response:
    return _attachment("audit", tables.audit_table(server))


def _attachment(name: str, rows: Iterable[Iterable[object]]) -> Response:
    attachment = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(csv_file(rows), media_type="text/csv", headers=attachment)
