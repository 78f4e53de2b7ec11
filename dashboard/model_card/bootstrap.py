"""Intervals for the sampling error of any task's metrics, where the model's answers are at hand.

A count of right answers on independent records has an exact interval. Any other metric gets a percentile bootstrap:
the test set is drawn again with replacement, a person at a time if it names people, and measured each time.
"""

import math
from collections.abc import Iterator

import numpy as np

from dashboard.model_card.card import Figure
from dashboard.model_card.resampling import measure_of
from dashboard.model_card.shares import TAIL, share_interval, trials_by_class
from fl_core.base.arrays import Integers
from fl_core.base.metrics import ACCURACY, SENSITIVITY, SPECIFICITY
from fl_core.learning.tallies.gauge import Assessed
from fl_core.learning.tasks.outputs import named
from fl_core.learning.tasks.task import CompleteTask

RESAMPLES = 400
# The percentiles of fewer records, or people, hold the truth far less often than they claim to.
FEWEST_UNITS = 20
# Of the model's outputs on the whole test set. More would keep the worker from a running job for minutes.
MOST_VALUES = 2_000_000


def figures_with_intervals(
    task: CompleteTask, found: Assessed, people: Integers | None, *, only: str | None = None
) -> dict[str, Figure]:
    """`people` has a key for each record."""
    values = {name: value for name, value in task.figures(found).items() if only in (None, name)}
    units = _rows_of_each_unit(len(found.targets), people)
    trials = _exact_trials(task, found) if len(units) == len(found.targets) else {}
    exact = {name: _exact(value, trials[name]) for name, value in values.items() if name in trials}
    others = {name: value for name, value in values.items() if name not in exact}
    if not others:
        return exact
    return exact | _bootstrapped(task, found, units, others)


def _rows_of_each_unit(records: int, people: Integers | None) -> list[Integers]:
    keys = np.arange(records) if people is None else people
    rows = np.argsort(keys, kind="stable")
    starts = np.unique(keys[rows], return_index=True)[1]
    return np.split(rows, starts[1:])


def _exact_trials(task: CompleteTask, found: Assessed) -> dict[str, int]:
    """Of the metrics that count right answers. An installed task may mean anything by the same names."""
    if not task.spec.is_built_in:
        return {}
    trials = {ACCURACY: len(found.targets)}
    if task.has_classes and task.outputs == 2:
        by_class = trials_by_class(np.bincount(found.targets, minlength=2).tolist())
        trials |= {name: by_class[name] for name in (SENSITIVITY, SPECIFICITY)}
    return trials


def _exact(value: float, trials: int) -> Figure:
    note = f"It allows for the sampling error of {trials:,} records, by the Clopper–Pearson method."
    return Figure(value=value, interval=share_interval((value, value), trials), covers=("sampling",), note=note)


def _bootstrapped(
    task: CompleteTask, found: Assessed, units: list[Integers], values: dict[str, float]
) -> dict[str, Figure]:
    if len(units) < FEWEST_UNITS:
        why = f"it needs at least {FEWEST_UNITS} independent test records"
        return {name: Figure.without_interval(value, why) for name, value in values.items()}
    if sum(own.size for own in named(found.outputs).values()) > MOST_VALUES:
        return {
            name: Figure.without_interval(value, "the test data is too large to resample")
            for name, value in values.items()
        }
    measure = measure_of(task, found)
    drawn = [measure(rows) for rows in _resamples(units)]
    return {name: _percentiles(value, [own.get(name, math.nan) for own in drawn]) for name, value in values.items()}


def _resamples(units: list[Integers]) -> Iterator[Integers]:
    """The same ones each time, so that a card does not change from one reading to the next."""
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        yield np.concatenate([units[place] for place in rng.integers(len(units), size=len(units))])


def _percentiles(value: float, drawn: list[float]) -> Figure:
    measured = [own for own in drawn if math.isfinite(own)]
    if len(measured) < (1 - TAIL) * len(drawn):
        return Figure.without_interval(
            value, "it rests on so few records that many resamples of the test data do not have it"
        )
    low, high = np.quantile(measured, [TAIL, 1 - TAIL]).tolist()
    if low == high:
        return Figure.without_interval(
            value, "it is the same in nearly every resample of the test data, which does not make it certain"
        )
    note = f"It allows for the sampling error, by a bootstrap of {RESAMPLES} resamples."
    return Figure(value=value, interval=(min(low, value), max(high, value)), covers=("sampling",), note=note)
