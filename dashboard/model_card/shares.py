"""The sampling error of a share: how far the luck of which records were tested can move it.

The interval is Clopper and Pearson's. It is exact for right and wrong answers on independent records. A metric that is
no such count gets it too, with a number of *trials* n for which its variance is at most p(1 − p) / n, so that the
interval errs on the wide side.
"""

from collections.abc import Sequence

from scipy.special import betaincinv

from fl_core.base.metrics import AUC, SENSITIVITY, SPECIFICITY, Interval

TAIL = 0.025


def share_interval(ends: Interval, trials: int) -> Interval:
    """From the lowest that the lower end may be to the highest that the upper one may. An exact share is both ends.

    Where the ends are those of DP's noise, the two errors are added whole. They are independent, so that is wider
    than 95% needs, which leaves room for the noise in the number of trials.
    """
    fewest = ends[0] * trials
    most = ends[1] * trials
    low = float(betaincinv(fewest, trials - fewest + 1, TAIL)) if fewest > 0 else 0.0
    high = float(betaincinv(most + 1, trials - most, 1 - TAIL)) if most < trials else 1.0
    return low, high


def trials_by_class(class_sizes: Sequence[int]) -> dict[str, int]:
    """For a classifier's metrics, from the number of records in each true class.

    Of two classes, the second is the positive one. With more, each metric is a mean over the classes.
    """
    if len(class_sizes) == 2:
        negatives, positives = class_sizes
        # An AUC varies no more than a share of its smaller side does (Birnbaum and Klose, 1957).
        return {SENSITIVITY: positives, SPECIFICITY: negatives, AUC: min(negatives, positives)}
    present = [size for size in class_sizes if size]
    if not present:
        return {}
    fewest_others = sum(present) - max(present)
    return {
        # The classes' sensitivities are of different records, so their errors are independent.
        SENSITIVITY: len(present) * min(present),
        SPECIFICITY: fewest_others,
        AUC: min(*present, fewest_others),
    }
