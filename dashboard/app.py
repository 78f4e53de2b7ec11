"""Puts the API, the pages and the metrics behind the guard."""

from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from dashboard import api, errors, pages
from dashboard.guard import guard, new_rate_limits
from dashboard.logins import Logins
from dashboard.metrics import Metrics
from dashboard.schemas import Problem
from fl_core.base.addresses import split_address
from fl_core.job.schema import Job
from fl_server.server import Server


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Jobs are parsed by hand, for the sake of their messages, so their schema is added here."""
        document, job = super().openapi(), Job.model_json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"] = {**job.pop("$defs"), "Job": job, **document["components"]["schemas"]}
        return document


def create_app(server: Server) -> FastAPI:
    app = _App(
        title="Shieldwall",
        version="1",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    settings = server.folder.settings
    # Cookies are not kept apart by port, and one machine may run two coordinators.
    cookie = f"{'__Host-' if settings.serves_tls else ''}shieldwall-{split_address(settings.http, '--http')[1]}"
    app.state.server, app.state.logins, app.state.rate_limits = server, Logins(cookie), new_rate_limits()
    app.include_router(api.router)
    app.include_router(pages.router, include_in_schema=False)
    app.middleware("http")(guard)
    for kind in errors.KINDS:
        app.exception_handler(kind)(errors.explain)
    for path in ("/healthz", "/readyz"):
        # The API is served only while the store, the engine and the clients' port are all up.
        app.get(path, name=path[1:])(lambda: {"status": "ok"})
    registry = CollectorRegistry()
    registry.register(Metrics(server))
    ProcessCollector(registry=registry)

    @app.get("/metrics", dependencies=[api.BEARER], response_class=PlainTextResponse, responses={401: _UNAUTHORISED})
    def metrics() -> Response:
        return PlainTextResponse(generate_latest(registry), media_type="text/plain; version=0.0.4")

    return app


_UNAUTHORISED = {"content": {"application/json": {"schema": Problem.model_json_schema()}}}
