"""A model's metrics, and the choice of a job's best model."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, model_validator
from typing_extensions import Self

from fl_core.base.metrics import (
    ACCURACY,
    MSE,
    ROBUST_ACCURACY,
    TRAINING_LOSS,
    Interval,
    Metric,
    robust_name,
    wording_of,
)
from fl_core.job.schema import Job

FIXED_KEYS = {ACCURACY: "clean_accuracy", ROBUST_ACCURACY: "robust_accuracy", MSE: "mse"}
"""The metrics that also have a key of their own, which programs written against 0.1.0 read."""


@dataclass(frozen=True)
class Score:
    version: int
    metrics: tuple[Metric, ...]
    """The task's main one comes first."""
    source: str = ""
    """The coordinator's test data by name, or the sites that were summed. Empty where that was not recorded."""


def best_of(scores: Sequence[Score], job: Job) -> Score:
    """The latest model that no other is surely better than. So a tie, or a lead within the noise, goes to the later."""
    bar = _merit(surest_of(scores, job), job)[0]
    return next(score for score in reversed(scores) if _merit(score, job)[1] >= bar)


def surest_of(scores: Sequence[Score], job: Job) -> Score:
    """The model that is best if each is taken at its worst."""
    return max(reversed(scores), key=lambda score: _merit(score, job)[0])


def _merit(score: Score, job: Job) -> Interval:
    """The main metric's, plus that of the same under attack if the job trains for that."""
    counted = [score.metrics[0]]
    if job.adversarial:
        counted += [metric for metric in score.metrics[1:] if metric.name == robust_name(counted[0].name)]
    return sum(metric.merit[0] for metric in counted), sum(metric.merit[1] for metric in counted)


class Measured(BaseModel):
    """The figures of one model, as a record or a response holds them."""

    metrics: dict[str, float] = {}
    """By name, with the task's main one first. It is empty until the model has been evaluated."""
    intervals: dict[str, Interval] = {}
    """For each metric that has DP's noise in it: where the figure without the noise lies, 19 times in 20."""
    clean_accuracy: float | None = None
    robust_accuracy: float | None = None
    mse: float | None = None

    @model_validator(mode="after")
    def _read_a_record_of_0_1_0(self) -> Self:
        if not self.metrics:
            fixed = {name: getattr(self, key) for name, key in FIXED_KEYS.items()}
            self.metrics = {name: value for name, value in fixed.items() if value is not None}
        return self

    def measured_as(self, metrics: Sequence[Metric]) -> Self:
        """Sets the figures, in place."""
        self.metrics = {metric.name: metric.value for metric in metrics}
        self.intervals = {metric.name: metric.interval for metric in metrics if metric.interval}
        for name, key in FIXED_KEYS.items():
            setattr(self, key, self.metrics.get(name))
        return self

    @property
    def main_metric(self) -> str:
        """Its name. Before any evaluation, accuracy's stands in."""
        return next(iter(self.metrics), ACCURACY)

    @property
    def robust_metric(self) -> str:
        return robust_name(self.main_metric)

    def shown(self, name: str, blank: str = "–") -> str:
        """One figure, for people."""
        if name not in self.metrics:
            return blank
        return wording_of(name).figure(self.metrics[name], self.intervals.get(name))

    def main_cell(self, blank: str = "–") -> str:
        """For a column that is headed "Clean", where any metric but accuracy must say what it is."""
        name = self.main_metric
        if name == ACCURACY:
            return self.shown(name, blank)
        return f"{wording_of(name).short} {self.shown(name)}"

    def phrases(self) -> list[str]:
        """Such as "clean 81.2%". They are for a line of a log, so they leave out the lesser metrics."""
        brief = (self.main_metric, self.robust_metric, TRAINING_LOSS)
        return [f"{wording_of(name).in_a_sentence} {self.shown(name)}" for name in self.metrics if name in brief]
