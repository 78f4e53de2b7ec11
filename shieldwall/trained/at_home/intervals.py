"""Intervals for any task's metrics, and for the difference between two models on the same records.

It is the delete-a-group jackknife of survey statistics. The records are dealt into groups, each metric is worked out
with each group left out in turn, and the spread of those figures gives its standard error. That asks nothing of a task
but its figures, so it serves AUC, the c-index and an installed task's own. A person's records are in one group, since
they are not independent. Two models leave out the same groups, so their difference is paired.

An interval allows for the luck of which records were held out. It does not allow for the luck of training.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit
from typing_extensions import assert_never

from fl_core.base.arrays import Floats, Integers
from fl_core.base.metrics import ACCURACY, DICE, MSE, Better, Interval, wording_of
from fl_core.learning.tallies.gauge import Assessed
from fl_core.learning.tasks.outputs import rows_of
from fl_core.learning.tasks.task import CompleteTask

CONFIDENCE = 0.95
FEWEST_UNITS = 10
"""With fewer people, or records where none is named, there is no interval."""

# Up to so many units, each is a group of its own. Beyond that it would take too long.
_MOST_SINGLE_UNITS = 200
_GROUPS = 50
# Of a figure's size. A smaller spread is only rounding.
_ROUNDING = 1e-12

Verdict = Literal["better", "worse", "cannot_tell"]


@dataclass(frozen=True)
class Estimate:
    """One metric of one model."""

    name: str
    """The clean metric's, even under attack."""
    value: float
    better: Better
    units: int
    left_out: Floats
    """The figure without each group. It is NaN where the other records cannot give one."""

    @property
    def interval(self) -> Interval | None:
        """None where the records are too few, or too much alike, to show how the figure varies."""
        variance = self._variance(self.left_out)
        if variance is None:
            return None
        if self._is_share:
            return self._wilson(variance)
        reach = self._deviations * math.sqrt(variance)
        if self.name == MSE and self.value > 0:
            # On a log scale, since squared errors are skewed and never negative.
            return self.value * math.exp(-reach / self.value), self.value * math.exp(reach / self.value)
        return self.value - reach, self.value + reach

    def _wilson(self, variance: float) -> Interval:
        """For as many coin tosses as would have that variance. It stays within 0 and 1, and is wide near them."""
        spread = self.value * (1 - self.value)
        tosses = spread / variance if spread and variance else self.units
        pull = self._deviations**2 / tosses
        centre = (self.value + pull / 2) / (1 + pull)
        reach = math.sqrt(pull * spread + pull**2 / 4) / (1 + pull)
        return max(0.0, centre - reach), min(1.0, centre + reach)

    def interval_of_gain_over(self, other: "Estimate") -> Interval | None:
        """Of this value less the other's, which must be of the same records."""
        variance = self._variance(self.left_out - other.left_out)
        if variance is None:
            return None
        difference = self.value - other.value
        if not (self._is_share and other._is_share):
            reach = self._deviations * math.sqrt(variance)
            return difference - reach, difference + reach
        # As if one more unit had gone either way. Otherwise a few that all favour one model would seem to settle it.
        reach = self._deviations * math.sqrt(variance + self.units**-2)
        return max(-1.0, difference - reach), min(1.0, difference + reach)

    def verdict_against(self, other: "Estimate") -> Verdict:
        interval = self.interval_of_gain_over(other)
        if interval is None or interval[0] <= 0 <= interval[1]:
            return "cannot_tell"
        is_higher = interval[0] > 0
        match self.better:
            case "higher":
                return "better" if is_higher else "worse"
            case "lower":
                return "worse" if is_higher else "better"
            case _:
                assert_never(self.better)

    @property
    def _is_share(self) -> bool:
        """An installed task may give the name of a share to a figure on another scale."""
        return wording_of(self.name).is_share and 0 <= self.value <= 1

    @property
    def _deviations(self) -> float:
        return float(stdtrit(len(self.left_out) - 1, (1 + CONFIDENCE) / 2))

    def _variance(self, left_out: Floats) -> float | None:
        if self.units < FEWEST_UNITS or not np.isfinite(left_out).all():
            return None
        if np.ptp(left_out) > _ROUNDING * abs(self.value):
            return float((len(left_out) - 1) * left_out.var())
        # These are means over the records. A perfect sensitivity may rest on two patients, and nothing here says so.
        return 0.0 if self.name in (ACCURACY, DICE) else None


def estimates(task: CompleteTask, found: Assessed, units: Integers) -> dict[str, Estimate]:
    """In the task's own order. `units` has a number from 0 up for each record, which one person's records share."""
    count = int(units.max()) + 1
    groups = units
    if count > _MOST_SINGLE_UNITS:
        groups = (np.random.default_rng(0).permutation(count) % _GROUPS)[units]
    whole = task.figures(found)
    parts = []
    if count >= FEWEST_UNITS:
        parts = [task.figures(_rows(found, np.flatnonzero(groups != group))) for group in np.unique(groups)]
    return {
        name: Estimate(name, whole[name], better, count, np.array([part.get(name, np.nan) for part in parts]))
        for name, better in task.metrics.items()
        if name in whole
    }


def _rows(found: Assessed, rows: Integers) -> Assessed:
    return Assessed(rows_of(found.outputs, rows), rows_of(found.targets, rows))
