"""A model's metrics on the coordinator's test data, with intervals for the sampling error.

The store keeps the figures, and not the answers behind them. So the worker measures the model once more. Its intervals
are used only if it gets the stored figures again, since the test data may have changed.
"""

import functools
import logging
import math
import threading
from pathlib import Path

from dashboard.model_card.card import Evaluation, Figure
from dashboard.model_card.remeasuring import Remeasured, remeasured
from fl_core.base.errors import InputError
from fl_core.base.metrics import Metric, is_robust
from fl_core.job.schema import Job
from fl_server.records.scores import Score
from fl_server.runtime.worker import Worker
from fl_server.server import Server
from fl_server.store.jobs import StoredJob

log = logging.getLogger(__name__)

# Sums of floats may differ in their last digits with the number of threads.
_RELATIVE_TOLERANCE = 1e-5
_ONE_AT_A_TIME = threading.Lock()


def measured_at_the_coordinator(server: Server, stored: StoredJob) -> Evaluation:
    score = server.jobs.models.latest_score(stored.id)
    if score is None:
        note = "No model of this job was measured: the coordinator had no test data, or measuring failed."
        return Evaluation(notes=[note])
    source = server.worker.evaluation_data
    if source is None:
        return _without_intervals(score, "the coordinator no longer has its test data")
    try:
        path = server.jobs.models.path(stored.id, score.version)
        with _ONE_AT_A_TIME:
            again = _remeasured(server.worker, stored.job, path, source)
    except InputError as error:
        log.warning("Job %s: its model card has no intervals: %s", stored.id, error)
        return _without_intervals(score, "the model could not be measured again, and the coordinator's log says why")
    if not all(_is_repeated(metric, again) for metric in score.metrics if not is_robust(metric.name)):
        return _without_intervals(score, "the coordinator's test data no longer gives these figures")
    return Evaluation(
        measured_on="coordinator",
        after_round=score.version,
        records=again.records,
        metrics={metric.name: _figure(metric, again) for metric in score.metrics},
        notes=_notes(again),
    )


@functools.lru_cache(maxsize=256)
def _remeasured(worker: Worker, job: Job, model: Path, source: str) -> Remeasured:
    return worker.call(remeasured, job, model, source)


def _is_repeated(metric: Metric, again: Remeasured) -> bool:
    figure = again.figures.get(metric.name)
    return figure is not None and math.isclose(figure.value, metric.value, rel_tol=_RELATIVE_TOLERANCE)


def _figure(metric: Metric, again: Remeasured) -> Figure:
    if not _is_repeated(metric, again):
        return Figure.without_interval(metric.value, "the attack gave another figure when it was run again")
    return again.figures[metric.name].model_copy(update={"value": metric.value})


def _notes(again: Remeasured) -> list[str]:
    measured = f"Measured on the coordinator's test data, of {again.records:,} records, without noise."
    if again.people is None:
        return [measured, "The intervals take the records as independent, and are too narrow if a person has several."]
    return [measured, f"The records are of {again.people:,} people, and the intervals allow for that."]


def _without_intervals(score: Score, why: str) -> Evaluation:
    return Evaluation(
        measured_on="coordinator",
        after_round=score.version,
        metrics={metric.name: Figure.without_interval(metric.value, why) for metric in score.metrics},
        notes=["Measured on the coordinator's test data, without noise."],
    )
