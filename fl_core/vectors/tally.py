"""Evaluation at the sites: the counts that each sends, the noise that DP adds to them, and what their sum says.

A tally is [right, wrong, right under attack, wrong under attack], and then the confusion matrix with
a row for each true class. A record adds 1 to at most one count in each of those three parts.
"""

import numpy as np

from fl_core.base.arrays import Flags, Integers
from fl_core.job.schema import Job
from fl_core.vectors.codec import MAX_RING_BITS, Codec

MAX_CLASSES = 1000


def codec_of(job: Job) -> Codec:
    return Codec(np.ones(4 + job.class_count**2, np.bool_), MAX_RING_BITS, 1.0)


def count(classes: int, labels: Integers, answers: Integers, withstood: Flags) -> Integers:
    """`withstood` is for the records that were attacked."""
    confusion = np.bincount(labels * classes + answers, minlength=classes**2)
    right, robust = np.count_nonzero(labels == answers), np.count_nonzero(withstood)
    return np.concatenate([[right, len(labels) - right, robust, len(withstood) - robust], confusion]).astype(np.int64)


PARTS = 3
TallyParts = tuple[Integers, Integers, Integers]


def parts(tally: Integers) -> TallyParts:
    return tally[:2], tally[2:4], tally[4:]
