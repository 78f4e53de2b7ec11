"""Reads and writes the metrics of a job's models."""

import itertools
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select

from fl_core.base.metrics import Better, Metric
from fl_server.records.scores import Score
from fl_server.store.schema import metrics

_ROW = metrics.c
# Built once, since a page reads them for each job that it lists.
_OF_JOB = (
    select(_ROW.version, _ROW.name, _ROW.value, _ROW.better, _ROW.low, _ROW.high)
    .where(_ROW.job_id == bindparam("job"))
    .order_by(_ROW.version, _ROW.place)
)
_LAST_VERSION = select(func.max(_ROW.version)).where(_ROW.job_id == bindparam("job")).correlate(None)
_LATEST = _OF_JOB.where(_ROW.version == _LAST_VERSION.scalar_subquery())


def store_score(db: Connection, job_id: str, score: Score) -> None:
    """It replaces any that the model had."""
    db.execute(delete(metrics).where(_ROW.job_id == job_id, _ROW.version == score.version))
    model = {"job_id": job_id, "version": score.version}
    db.execute(insert(metrics), [{**model, "place": place, **_columns(own)} for place, own in enumerate(score.metrics)])


def read_scores(db: Connection, job_id: str, *conditions: ColumnElement[bool]) -> list[Score]:
    """In order of version."""
    return _scores(db.execute(_OF_JOB.where(*conditions), {"job": job_id}).all())


def latest_score(db: Connection, job_id: str) -> Score | None:
    return next(iter(_scores(db.execute(_LATEST, {"job": job_id}).all())), None)


def thinned_scores(db: Connection, job_id: str, stride: int) -> list[Score]:
    """The last in each stretch of `stride` versions."""
    lasts = _LAST_VERSION.group_by((_ROW.version - 1) // stride)
    return read_scores(db, job_id, _ROW.version.in_(lasts))


def _scores(rows: Sequence[Any]) -> list[Score]:
    return [
        Score(version, tuple(_metric(*row[1:]) for row in own))
        for version, own in itertools.groupby(rows, key=lambda row: row[0])
    ]


def _columns(metric: Metric) -> dict[str, object]:
    low, high = metric.interval or (None, None)
    return {"name": metric.name, "value": metric.value, "better": metric.better, "low": low, "high": high}


def _metric(name: str, value: float, better: Better, low: float | None, high: float) -> Metric:
    return Metric(name, value, better, None if low is None else (low, high))
