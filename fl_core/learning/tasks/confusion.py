"""A classifier's tally.

Its three parts are [right, wrong], [right under attack, wrong under attack], and the confusion matrix with a row for
each true class. The first repeats the matrix's diagonal, so that accuracy carries the noise of two counts, and not of
all of them.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fl_core.base.arrays import Flags, Floats, Integers
from fl_core.base.errors import InputError
from fl_core.base.metrics import ACCURACY, INTERVAL_DEVIATIONS, ROBUST_ACCURACY, Metric
from fl_core.learning.tasks.task import Reading
from fl_core.vectors.codec import Codec
from fl_core.vectors.tally import TallyParts, tally_codec

MAX_CLASSES = 1000
_PLAUSIBLE_DEVIATIONS = 8


@dataclass(frozen=True)
class ConfusionTally:
    classes: int

    def __post_init__(self) -> None:
        if self.classes > MAX_CLASSES:
            raise InputError(f"evaluation.where: clients sends a confusion matrix, of at most {MAX_CLASSES} classes.")

    @property
    def codec(self) -> Codec:
        return tally_codec(self._length)

    @property
    def _length(self) -> int:
        return 4 + self.classes**2

    def parts(self, counts: Integers) -> TallyParts:
        return counts[:2], counts[2:4], counts[4:]

    def of_clean(self, outputs: Floats, targets: Integers) -> Integers:
        # An output that is not finite counts as the class after the true one, which is a wrong answer.
        answers = np.where(np.isfinite(outputs).all(axis=1), outputs.argmax(axis=1), (targets + 1) % self.classes)
        counts = np.zeros(self._length, np.int64)
        clean, _, confusion = self.parts(counts)
        clean += _right_and_wrong(answers == targets)
        np.add.at(confusion, targets * self.classes + answers, 1)
        return counts

    def of_attacked(self, outputs: Floats, targets: Integers) -> Integers:
        counts = np.zeros(self._length, np.int64)
        _, robust, _ = self.parts(counts)
        robust += _right_and_wrong(is_right(outputs, targets))
        return counts

    def is_possible(self, total: Integers, variance: float) -> bool:
        """It catches junk. A site that makes up consistent counts cannot be told from an honest one."""
        clean, _, confusion = self.parts(total.astype(np.int64))
        slack = _PLAUSIBLE_DEVIATIONS * math.sqrt(variance)
        mismatch = abs(confusion.sum() - clean.sum())
        return bool(total.min() >= -slack and mismatch <= slack * math.sqrt(len(total)))

    def read(self, total: Integers, variance: float, *, attacked: bool) -> Reading | None:
        clean, robust, confusion = self.parts(total)
        if clean.sum() <= 0:
            return None
        metrics = [_share_right(ACCURACY, clean, variance)]
        if attacked and robust.sum() > 0:
            metrics.append(_share_right(ROBUST_ACCURACY, robust, variance))
        matrix = confusion.clip(min=0).reshape(self.classes, self.classes)
        return Reading(
            int(clean.sum()), tuple(metrics), matrix.tolist(), _deviation(metrics[0].value, variance) / clean.sum()
        )


def is_right(logits: Floats, labels: Integers) -> Flags:
    return (logits.argmax(axis=1) == labels) & np.isfinite(logits).all(axis=1)


def _right_and_wrong(right: Flags) -> Integers:
    return np.array([np.count_nonzero(right), np.count_nonzero(~right)])


def _share_right(name: str, right_and_wrong: Integers, variance: float) -> Metric:
    right = int(right_and_wrong[0])
    samples = int(right_and_wrong.sum())
    share = float(np.clip(right / samples, 0, 1))
    if variance == 0:
        return Metric(name, share, "higher")
    # Fieller's interval, which allows for the noise in the divisor: every share that the two counts do not rule out.
    shares = np.linspace(0, 1, 1001)
    is_possible = np.abs(right - shares * samples) <= INTERVAL_DEVIATIONS * _deviation(shares, variance)
    # Noise that pushes the counts past 0 or 1 may leave little or nothing of that. So it is at least this wide.
    reach = INTERVAL_DEVIATIONS * _deviation(share, variance) / samples
    ends = np.clip([share - reach, share + reach, *shares[is_possible]], 0, 1)
    return Metric(name, share, "higher", (float(ends.min()), float(ends.max())))


def _deviation(share: Any, variance: float) -> Any:
    """Of right − share × (right + wrong), where each of the two counts has noise of that variance."""
    return np.sqrt(variance * (share**2 + (1 - share) ** 2))
