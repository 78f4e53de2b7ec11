"""Says when a job's model has been wrecked, by poisoners or by training that diverged.

Under DP it goes by the ends of the intervals, so that noise alone does not raise the alarm.
"""

import math
from collections.abc import Sequence

from fl_core.base.metrics import ACCURACY, Metric, wording_of
from fl_core.job.schema import Job
from fl_server.records.scores import Score, surest_of

_LOST_SHARE = 0.25
_LEAST_FALL = 0.15
_WORSE_ERROR = 4
# A model may still be at chance before this, without being wrecked.
_EARLIEST_VERSION = 5
_OVER_CHANCE = 0.02
_POOR_ACCURACY = 0.6
_COLLAPSED = "the model has collapsed"


def collapse_words(scores: Sequence[Score], job: Job) -> str | None:
    """None unless the last of the scores has collapsed. It is a clause, for a job's `detail`."""
    if not scores:
        return None
    latest = scores[-1]
    best = surest_of(scores, job)
    now, before = latest.metrics[0], best.metrics[0]
    wording = wording_of(now.name)
    if _has_fallen(before, now):
        return (
            f"{_COLLAPSED}: its {wording.title.lower()} went from {wording.number(before.value)} "
            f"in version {best.version} to {wording.number(now.value)} in version {latest.version}"
        )
    if latest.version >= _EARLIEST_VERSION and _is_at_chance(now, job):
        return f"{_COLLAPSED}, or never learnt: at {wording.number(now.value)} it is no better than guessing"
    return None


def may_be_held_down(last: Score, job: Job) -> bool:
    """Whether a job's last model is a classifier that is poor enough for `held_down_words` to need its loss."""
    main = last.metrics[0]
    is_a_classifier = main.name == ACCURACY and job.task_spec.is_built_in and not job.evaluates_at_clients
    return is_a_classifier and last.version >= _EARLIEST_VERSION and main.value < _POOR_ACCURACY


def held_down_words(last: Score, loss: float, job: Job) -> str | None:
    """Poisoners that strike from the start leave no better version to compare with.

    But a model that is merely weak has a lower cross-entropy than an even guess, and one that is pushed uphill has not.
    """
    if loss <= math.log(job.class_count):
        return None
    accuracy = wording_of(ACCURACY).number(last.metrics[0].value)
    return f"{_COLLAPSED}, or never learnt: it is right in {accuracy} of cases, and its loss is worse than a guess's"


def collapse_in(detail: str) -> str | None:
    """Of a job that has ended."""
    return next((clause for clause in detail.split("; ") if clause.startswith(_COLLAPSED)), None)


def _has_fallen(before: Metric, now: Metric) -> bool:
    if not math.isfinite(now.value):
        return math.isfinite(before.value)
    at_least, at_most = before.merit[0], now.merit[1]
    if now.better == "lower":
        # The merits are then the errors, with a minus.
        return at_most < _WORSE_ERROR * at_least < 0
    return at_least - at_most > max(_LEAST_FALL, _LOST_SHARE * abs(at_least))


def _is_at_chance(metric: Metric, job: Job) -> bool:
    return (
        metric.name == ACCURACY and job.task_spec.is_built_in and metric.merit[1] < 1 / job.class_count + _OVER_CHANCE
    )
