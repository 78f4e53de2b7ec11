"""A job's kept models, each with its own figures and what those were measured on."""

import math
from collections.abc import Collection

from dashboard.schemas import KeptModel
from dashboard.views.bases import Bases
from fl_server.records.scores import Measured
from fl_server.server import Server
from fl_server.store.jobs import StoredJob

_MOST_POINTS = 400


def kept_models(
    server: Server,
    stored: StoredJob,
    versions: Collection[int] | None = None,
    *,
    offset: int = 0,
    limit: int | None = None,
) -> list[KeptModel]:
    """With the latest first."""
    if not stored.job.trains or stored.awaits_model:
        return []
    best = server.jobs.models.best(stored.id, stored.job)
    bases = Bases(server, stored.job)
    return [
        KeptModel(
            version=kept.version,
            round=kept.round,
            sha256=kept.sha256,
            best=kept.version == best,
            latest=kept.version == stored.rounds_completed,
            basis=bases.of(kept.score) if kept.score else None,
            note=stored.detail if kept.version == stored.rounds_completed else "",
        ).measured_as(kept.score.metrics if kept.score else ())
        for kept in server.jobs.models.kept(stored.id, versions, offset=offset, limit=limit)
    ]


def stride_of(stored: StoredJob) -> int:
    """How many versions a point of its charts stands for."""
    return max(1, math.ceil(stored.rounds_completed / _MOST_POINTS))


def curve(server: Server, stored: StoredJob) -> dict[int, Measured]:
    """Its figures by version, thinned for a chart. A job that does not train has none."""
    scores = server.history.scores(stored.id, stride=stride_of(stored)) if stored.job.trains else []
    return {score.version: Measured().measured_as(score.metrics) for score in scores}
