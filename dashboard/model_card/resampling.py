"""A task's metrics on a resample of the test records.

Any task can measure one afresh. But an AUC sorts every class's scores each time, which takes minutes over hundreds of
resamples. So for the tasks that have one, the scores are ranked once, and a resample is only counted.
"""

from collections.abc import Callable

import numpy as np

from fl_core.base.arrays import Floats, Integers
from fl_core.base.metrics import AUC
from fl_core.learning.tallies.confusion import Accuracy, Confusion, Decisions
from fl_core.learning.tallies.gauge import Assessed, Gauge
from fl_core.learning.tasks import classification, multilabel
from fl_core.learning.tasks.outputs import rows_of
from fl_core.learning.tasks.task import CompleteTask

Measure = Callable[[Integers], dict[str, float]]
"""From the rows of a resample, which may repeat, to its metrics."""


def measure_of(task: CompleteTask, found: Assessed) -> Measure:
    if isinstance(task, multilabel.Multilabel):
        return _counting(
            found, [Decisions(task.outputs, multilabel.scores_and_truths)], *multilabel.scores_and_truths(found)
        )
    if task.has_classes and task.outputs <= classification.MAX_CLASSES:
        return _counting(found, [Accuracy(), Confusion(task.outputs)], *classification.against_the_rest(found))
    return lambda rows: task.figures(_taken(found, rows))


def _taken(found: Assessed, rows: Integers) -> Assessed:
    return Assessed(rows_of(found.outputs, rows), found.targets[rows])


def _counting(found: Assessed, gauges: list[Gauge], odds: Floats, truths: Integers) -> Measure:
    """`odds` and `truths` are records by classes. A truth is 1, 0, or -1 for unknown."""
    from scipy.stats import rankdata  # it takes half a second to import

    records, classes = odds.shape
    ranks = rankdata(odds, method="dense", axis=0).astype(np.int64) - 1
    cells = (truths * classes + np.arange(classes)) * records + ranks

    def measure(rows: Integers) -> dict[str, float]:
        resample = _taken(found, rows)
        figures: dict[str, float] = {}
        for gauge in gauges:
            read = gauge.read(gauge.count(resample).astype(np.float64), variance=0)
            figures |= {name: value for name, (value, _) in read.items()}
        counts = np.bincount(cells[rows][truths[rows] >= 0], minlength=2 * classes * records)
        negatives, positives = counts.reshape(2, classes, records)
        return figures | _mean_auc(negatives, positives)

    return measure


def _mean_auc(negatives: Integers, positives: Integers) -> dict[str, float]:
    """Each is classes by ranks. A class that lacks either kind of record is left out, and a tie counts as a half."""
    pairs = negatives.sum(axis=1) * positives.sum(axis=1)
    if not pairs.any():
        return {}
    in_order = (positives * (negatives.cumsum(axis=1) - negatives / 2)).sum(axis=1)
    return {AUC: float(np.mean(in_order[pairs > 0] / pairs[pairs > 0]))}
