"""BatchNorm's running statistics, where a job shares them: all of the means, and then all of the variances.

They travel as a change without units: a mean's in standard deviations, a variance's as the log of its
ratio. So one fixed grid serves every layer, and no sum can make a variance negative.
"""

import numpy as np

from fl_core.base.arrays import Floats

RANGE = 4.0
FEWEST_BITS = 8

_SMALLEST_VARIANCE = 1e-12


def change_between(before: Floats, after: Floats) -> Floats:
    (mean, variance), (new_mean, new_variance) = _halves(before), _halves(after)
    return np.concatenate([(new_mean - mean) / np.sqrt(variance), np.log(new_variance / variance)])


def changed(before: Floats, change: Floats) -> Floats:
    (mean, variance), (shift, log_ratio) = _halves(before), np.split(change, 2)
    return np.concatenate([mean + shift * np.sqrt(variance), variance * np.exp(log_ratio)])


def _halves(statistics: Floats) -> tuple[Floats, Floats]:
    means, variances = np.split(statistics, 2)
    return means, np.maximum(variances, _SMALLEST_VARIANCE)
