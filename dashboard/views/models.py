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
    found = server.jobs.models.kept(stored.id, versions, offset=offset, limit=limit)
    examiner = server.engine.examiner
    # Before the results, or a scan that ends in between would be in neither.
    scanning = examiner.scanning(stored.id)
    scans = server.jobs.scans.of(stored.id, [kept.version for kept in found])
    return [
        KeptModel(
            version=kept.version,
            round=kept.round,
            sha256=kept.sha256,
            best=kept.version == best,
            latest=kept.version == stored.latest_version,
            basis=bases.of(kept.score) if kept.score else None,
            note=stored.detail if kept.version == stored.latest_version else "",
            repaired=stored.is_repaired and kept.version == stored.latest_version,
            scan=scans.get(kept.version),
            scanning=kept.version in scanning,
            scan_failure=examiner.why_scan_failed(stored.id, kept.version),
        ).measured_as(kept.score.metrics if kept.score else ())
        for kept in found
    ]


def stride_of(stored: StoredJob) -> int:
    """How many versions a point of its charts stands for."""
    return max(1, math.ceil(stored.latest_version / _MOST_POINTS))


def curve(server: Server, stored: StoredJob) -> dict[int, Measured]:
    """Its figures by version, thinned for a chart. A job that does not train has none."""
    scores = server.history.scores(stored.id, stride=stride_of(stored)) if stored.job.trains else []
    return {score.version: Measured().measured_as(score.metrics) for score in scores}
