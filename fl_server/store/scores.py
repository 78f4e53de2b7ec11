"""Reads and writes the metrics of a job's models."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, case, delete, func, insert, select

from fl_core.base.metrics import Better, Metric, robust_name
from fl_core.base.names import in_natural_order
from fl_server.protocol.waiting import some_names
from fl_server.records.scores import Score
from fl_server.store.schema import metrics

_ROW = metrics.c
# Built once, since a page reads them for each job that it lists.
_OF_JOB = (
    select(_ROW.version, _ROW.name, _ROW.value, _ROW.better, _ROW.low, _ROW.high, _ROW.source)
    .where(_ROW.job_id == bindparam("job"))
    .order_by(_ROW.version, _ROW.place)
)
_LAST_VERSION = select(func.max(_ROW.version)).where(_ROW.job_id == bindparam("job")).correlate(None)
_LATEST = _OF_JOB.where(_ROW.version == _LAST_VERSION.scalar_subquery())


def store_score(db: Connection, job_id: str, score: Score) -> None:
    """It replaces any that the model had."""
    db.execute(delete(metrics).where(_ROW.job_id == job_id, _ROW.version == score.version))
    model = {"job_id": job_id, "version": score.version, "source": score.source}
    db.execute(insert(metrics), [{**model, "place": place, **_columns(own)} for place, own in enumerate(score.metrics)])


def sites_as_a_source(names: Sequence[str]) -> str:
    """Short, and yet different for any other set of sites, since scores are compared by it."""
    words = some_names(names)
    if words == ", ".join(in_natural_order(names)):
        return words
    return f"{words} (set {hashlib.sha256(' '.join(sorted(names)).encode()).hexdigest()[:6]})"


def read_scores(db: Connection, job_id: str, *conditions: ColumnElement[bool]) -> list[Score]:
    """In order of version."""
    return _scores(db.execute(_OF_JOB.where(*conditions), {"job": job_id}).all())


def latest_score(db: Connection, job_id: str) -> Score | None:
    return next(iter(_scores(db.execute(_LATEST, {"job": job_id}).all())), None)


def thinned_scores(db: Connection, job_id: str, stride: int) -> list[Score]:
    """The last in each stretch of `stride` versions."""
    lasts = _LAST_VERSION.group_by((_ROW.version - 1) // stride)
    return read_scores(db, job_id, _ROW.version.in_(lasts))


def best_version(db: Connection, job_id: str, condition: ColumnElement[bool], *, with_robust: bool) -> int | None:
    """What `best_of` would choose, without reading out the scores: a job may keep thousands of models."""
    counted = _ROW.place == 0
    if with_robust:
        main = db.scalar(select(_ROW.name).where(_ROW.job_id == job_id, _ROW.place == 0).limit(1))
        counted |= _ROW.name == robust_name(main or "")
    low, high = func.coalesce(_ROW.low, _ROW.value), func.coalesce(_ROW.high, _ROW.value)
    is_higher = _ROW.better == "higher"
    worst = func.sum(case((is_higher, low), else_=-high)).label("worst")
    best = func.sum(case((is_higher, high), else_=-low)).label("best")
    merits = (
        select(_ROW.version, worst, best).where(_ROW.job_id == job_id, counted, condition).group_by(_ROW.version).cte()
    )
    bar = select(func.max(merits.c.worst)).correlate(None).scalar_subquery()
    return db.scalar(select(func.max(merits.c.version)).where(merits.c.best >= bar))


def _scores(rows: Sequence[Any]) -> list[Score]:
    return [
        Score(version, tuple(_metric(*row[1:-1]) for row in own), source)
        for (version, source), own in itertools.groupby(rows, key=lambda row: (row[0], row[-1]))
    ]


def _columns(metric: Metric) -> dict[str, object]:
    low, high = metric.interval or (None, None)
    return {"name": metric.name, "value": metric.value, "better": metric.better, "low": low, "high": high}


def _metric(name: str, value: float, better: Better, low: float | None, high: float) -> Metric:
    return Metric(name, value, better, None if low is None else (low, high))
