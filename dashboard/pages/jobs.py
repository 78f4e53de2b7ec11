"""The pages of jobs."""

import functools

from fastapi import APIRouter, Request, Response

from dashboard import charts
from dashboard.context import TheServer
from dashboard.pages.rendering import ROWS, PageNumber, Pager, render
from dashboard.pages.rounds import latest_rounds
from dashboard.schemas import JobView
from dashboard.views.jobs import current_jobs, job_file, job_view, metric_names, whole_job_view
from dashboard.views.models import curve, kept_models, stride_of
from dashboard.views.sites import SitesOfJob
from fl_core.base.errors import refuse_unknown
from fl_core.base.metrics import wording_of
from fl_core.review.protections import attack_words, protections
from fl_server.records.rounds import ENDED, phases_of
from fl_server.server import Server
from fl_server.store.jobs import StoredJob

router = APIRouter()

_RECENT_ROUNDS = 10
_OTHER_JOBS = 5


@router.get("/")
def overview(request: Request, server: TheServer) -> Response:
    if current := current_jobs(server):
        return job_page(current[0].id, request, server)
    return render(request, "start", clients=server.registry.member_count(), connected=len(server.sessions.connected))


@router.get("/jobs")
def jobs_page(request: Request, server: TheServer, page: PageNumber = 1) -> Response:
    pager = Pager(page, server.jobs.count())
    stored = server.jobs.all(offset=pager.offset, limit=ROWS, newest_first=True)
    return render(request, "jobs", jobs=[job_view(server, one) for one in stored], pager=pager)


@router.get("/jobs/{id}")
def job_page(id: str, request: Request, server: TheServer, page: PageNumber = 1) -> Response:
    stored = server.jobs.get(id)
    view = whole_job_view(server, stored)
    sites = SitesOfJob(server, stored)
    shown = functools.partial(
        render,
        request,
        job=view,
        ended=view.status in ENDED,
        wordings={name: wording_of(name) for name in metric_names(stored.job, view)},
        protections=protections(stored.job, lacks_repair=stored.ended_at is not None and not stored.is_repaired),
        phases=phases_of(stored.job),
        noised=stored.job.evaluates_at_clients and stored.job.privacy,
        privacy=stored.job.privacy,
        attack=view.attack and attack_words(view.attack.model_dump()),
        suspicions=stored.suspicions,
        refusers=sites.refusers(),
        sites=sites,
        first_sites=sites.page(0, ROWS),
        others=_other_open_jobs(server, id),
        names=stored.job.clients.names,
        connected=sum(map(stored.job.clients.includes, server.sessions.connected)),
        resume_seconds=server.folder.settings.resume_seconds,
        spending=server.accounts.most_spent_on(id),
    )
    match stored.job.kind:
        case "train":
            notable = {view.rounds_completed, view.latest_version, view.best_version, view.measured_version}
            return shown(
                "job",
                totals=server.history.totals(id),
                measured=bool(server.worker.evaluation_data or stored.job.evaluates_at_clients),
                rounds=latest_rounds(server, id, 0, _RECENT_ROUNDS),
                models=kept_models(server, stored, [version for version in notable if version]),
                why_no_scan=server.engine.examiner.why_no_scan(stored.job),
                **_charts(server, stored),
            )
        case "evaluate":
            return shown("evaluation", chart=charts.by_site(view, view.sites))
        case "statistics":
            described = list(view.statistics.descriptions()) if view.statistics else []
            pager = Pager(page, len(described))
            some = described[pager.offset : pager.offset + ROWS]
            return shown("statistics", described=[(*own, charts.distribution(own[2])) for own in some], pager=pager)
        case _:
            refuse_unknown("kind", stored.job.kind)


def _other_open_jobs(server: Server, job_id: str) -> list[JobView]:
    others = [own for own in server.engine.activities if own != job_id][:_OTHER_JOBS]
    return [job_view(server, server.jobs.get(own)) for own in others]


def _charts(server: Server, stored: StoredJob) -> dict[str, charts.Figure | None]:
    by_version = curve(server, stored)
    traffic = server.history.traffic(stored.id, stride=stride_of(stored))
    return {
        "accuracy": charts.quality(by_version),
        "loss": charts.training_loss(by_version),
        "traffic": charts.traffic(
            {
                "Uploaded": [(point.version, point.upload_bytes) for point in traffic],
                "As dense float32": [(point.version, point.dense_upload_bytes) for point in traffic],
            }
        ),
    }


@router.get("/jobs/{id}/models")
def models_page(id: str, request: Request, server: TheServer, page: PageNumber = 1) -> Response:
    stored = server.jobs.get(id)
    pager = Pager(page, server.jobs.models.kept_count(id))
    models = kept_models(server, stored, offset=pager.offset, limit=ROWS)
    best = server.jobs.models.best(id, stored.job)
    if best is not None and not any(model.best for model in models):
        models = [*kept_models(server, stored, [best]), *models]
    why_no_scan = server.engine.examiner.why_no_scan(stored.job)
    return render(request, "models", job=job_view(server, stored), models=models, pager=pager, why_no_scan=why_no_scan)


@router.get("/jobs/{id}/sites")
def sites_page(id: str, request: Request, server: TheServer, page: PageNumber = 1) -> Response:
    stored = server.jobs.get(id)
    sites = SitesOfJob(server, stored)
    pager = Pager(page, len(sites))
    return render(
        request, "sites", job=job_view(server, stored), sites=sites, some=sites.page(pager.offset, ROWS), pager=pager
    )


@router.get("/jobs/{id}/file")
def file_page(id: str, request: Request, server: TheServer) -> Response:
    stored = server.jobs.get(id)
    view = job_view(server, stored)
    return render(request, "job_file", job=view, text=job_file(server, stored), as_submitted=stored.job.clients)
