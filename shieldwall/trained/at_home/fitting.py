"""Gives one holder's records their best chance: it chooses the learning rate and when to stop, and then trains.

A job's own rate suits its clipping, its noise and its averaging, and can be far too high without them. A small site
also overfits long before a federation does. So both are chosen on validation records, which are taken from the
training records. The model is then trained on all of them. No test record has a say.
"""

import itertools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.base.metrics import wording_of
from fl_core.base.randomness import derive_seed
from fl_core.data.dataset import Dataset
from fl_core.learning.tasks.table import task_of
from fl_core.learning.tasks.task import CompleteTask
from shieldwall.trained.at_home.solo import Setting, Solo
from shieldwall.trained.at_home.units import count_of_units, folds_of

log = logging.getLogger(__name__)

# The rates are the job's own, times a power of this.
_RATE_FACTOR = 4.0
_FIRST_POWERS = (-2, -1, 0, 1)
_LOWEST_POWER = -6
_HIGHEST_POWER = 4
_CHECKS = 10
# More of the five folds are used, until they hold so many units.
_ENOUGH_UNITS = 100


@dataclass(frozen=True)
class Fit:
    weights: Floats = field(repr=False)
    learning_rate: float
    steps: int
    batch_size: int

    def as_json(self) -> dict[str, Any]:
        return {"learning_rate": self.learning_rate, "steps": self.steps, "batch_size": self.batch_size}


@dataclass(frozen=True)
class Trial:
    """One rate, stopped after so many rounds, and its mean figures over the folds."""

    power: int
    rounds: int
    loss: float
    main_metric: float | None


def fit(setting: Setting, data: Dataset) -> Fit:
    """Every record of `data` has a target."""
    highest, rounds = _power_and_rounds(setting, data)
    solo = Solo(setting, data)
    schedule = setting.schedule
    # A rate that was only just stable on the folds may not be on all of the records.
    for power in range(highest, _LOWEST_POWER - 1, -1):
        rate = _rate(setting, power)
        weights = next(itertools.islice(solo.rounds(rate), rounds - 1, None), None)
        if weights is not None:
            return Fit(weights, rate, rounds * schedule.steps_a_round, schedule.batch_size)
    raise _diverges(setting)


def _diverges(setting: Setting) -> InputError:
    return InputError(
        f"Training diverges even at a learning rate of {_rate(setting, _LOWEST_POWER):.2g}. "
        "Check the data with `shieldwall data check`, or give a job with a lower training.learning_rate."
    )


def _rate(setting: Setting, power: int) -> float:
    return setting.job.training.learning_rate * _RATE_FACTOR**power


def _power_and_rounds(setting: Setting, data: Dataset) -> tuple[int, int]:
    """The search widens for as long as the best rate is the lowest or the highest that has been tried."""
    if count_of_units(data) < 2:
        return 0, setting.schedule.rounds
    solos, validated = _folds(setting, data)
    tried = {power: _trials(setting, solos, power) for power in _FIRST_POWERS}
    while not any(tried.values()):
        if min(tried) == _LOWEST_POWER:
            raise _diverges(setting)
        lower = min(tried) - 1
        tried[lower] = _trials(setting, solos, lower)
    while True:
        best = best_of([trial for own in tried.values() for trial in own], task_of(setting.job), validated)
        untried = {best.power - 1, best.power + 1} - tried.keys()
        power = min((own for own in untried if _LOWEST_POWER <= own <= _HIGHEST_POWER), default=None)
        if power is None:
            return best.power, best.rounds
        tried[power] = _trials(setting, solos, power)


def best_of(trials: Sequence[Trial], task: CompleteTask, validated: int) -> Trial:
    """Of those whose main metric is within about a standard error of the best, the one with the lowest loss.

    On a few hundred records the main metric alone picks flukes. The loss alone stops a network too soon, since it
    starts to rise while the accuracy still does. `validated` is how many units the figures are of.
    """
    name = task.main_metric
    merits = {own: task.metric(name, own.main_metric).merit[0] for own in trials if own.main_metric is not None}
    contenders = trials
    if merits:
        best = max(merits.values())
        # The most that one unit's share can vary by. For any other figure, its own size is the only scale there is.
        deviation = 0.5 if wording_of(name).is_share else abs(best)
        contenders = [own for own, merit in merits.items() if merit >= best - deviation / math.sqrt(validated)]
    return min(contenders, key=lambda own: (own.loss, own.power, own.rounds))


def _folds(setting: Setting, data: Dataset) -> tuple[list[Solo], int]:
    """With the number of units that they validate on."""
    folds = folds_of(data, derive_seed(setting.seed, "validation"))
    solos = []
    validated = 0
    for fold in np.unique(folds):
        validation = data.take(np.flatnonzero(folds == fold))
        solos.append(Solo(setting, data.take(np.flatnonzero(folds != fold)), validation))
        validated += count_of_units(validation)
        if validated >= _ENOUGH_UNITS:
            break
    return solos, validated


def _trials(setting: Setting, solos: Sequence[Solo], power: int) -> list[Trial]:
    """One for each round after which it may stop, unless it has diverged by then."""
    schedule = setting.schedule
    checked = {schedule.rounds}
    if schedule.stops_early:
        checked = {math.ceil(schedule.rounds * check / _CHECKS) for check in range(1, _CHECKS + 1)}
    rate = _rate(setting, power)
    log.debug("Trying a learning rate of %.3g.", rate)
    curves = [
        {done: solo.validated(weights) for done, weights in enumerate(solo.rounds(rate), 1) if done in checked}
        for solo in solos
    ]
    trials = []
    for done in checked.intersection(*curves):
        folds = [curve[done] for curve in curves]
        loss = float(np.mean([fold.loss for fold in folds]))
        figures = [fold.main_metric for fold in folds if fold.main_metric is not None]
        if math.isfinite(loss):
            trials.append(Trial(power, done, loss, float(np.mean(figures)) if figures else None))
    return trials
