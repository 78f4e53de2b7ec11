"""Evaluation at the sites: the counts that each sends, the noise that DP adds to them, and what their sum says.

A tally is [right, wrong, right under attack, wrong under attack], and then the confusion matrix with
a row for each true class. A record adds 1 to at most one count in each of those three parts.
"""

import math

import numpy as np

from fl_core.base.arrays import Flags, Integers
from fl_core.job.schema import Job
from fl_core.job.sections.privacy import MAX_NOISE, Privacy
from fl_core.privacy.events import Gaussian, Skellam
from fl_core.vectors.codec import MAX_RING_BITS, Codec

MAX_CLASSES = 1000
SENSITIVITY = math.sqrt(3)
# Under client-level DP each part is scaled to add up to this, so that all sites weigh the same.
SITE_WEIGHT = 100


def codec_of(job: Job) -> Codec:
    return Codec(np.ones(4 + job.class_count**2, np.bool_), MAX_RING_BITS, 1.0)


def count(classes: int, labels: Integers, answers: Integers, withstood: Flags) -> Integers:
    """`withstood` is for the records that were attacked."""
    confusion = np.bincount(labels * classes + answers, minlength=classes**2)
    right, robust = np.count_nonzero(labels == answers), np.count_nonzero(withstood)
    return np.concatenate([[right, len(labels) - right, robust, len(withstood) - robust], confusion]).astype(np.int64)


def parts(tally: Integers) -> list[Integers]:
    return np.split(tally, [2, 4])


def evenly_weighted(tally: Integers, rng: np.random.Generator) -> Integers:
    """Each part adds up to exactly SITE_WEIGHT, or to 0. The rounding is unbiased."""
    scaled = []
    for part in parts(tally.clip(min=0)):
        total = max(1, int(part.sum()))
        scaled.append(np.diff((np.cumsum(part) * SITE_WEIGHT + rng.integers(total)) // total, prepend=0))
    return np.concatenate(scaled)


def planned(job: Job) -> int:
    """How many times the sites evaluate."""
    return -(-job.rounds // (job.evaluation.every or job.rounds)) if job.evaluates_at_clients else 0


def noise_event(job: Job, privacy: Privacy) -> Gaussian | Skellam:
    """The charge for one evaluation. All of a job's together take about a twentieth of its budget, or less."""
    whole = max(1, 20 / privacy.epsilon) if privacy.epsilon else max(1, 4 * (privacy.noise_multiplier or 0))
    multiplier = min(MAX_NOISE, whole * math.sqrt(planned(job)))
    if privacy.unit == "record":
        return Gaussian(noise_multiplier=multiplier)
    bound = SENSITIVITY * SITE_WEIGHT
    return Skellam(l1_bound=3 * SITE_WEIGHT, l2_bound=bound, variance=(multiplier * bound) ** 2)


def noise_variance(job: Job) -> float:
    """In each count, from a site that adds the whole noise."""
    if job.privacy is None:
        return 0.0
    event = noise_event(job, job.privacy)
    return event.variance if isinstance(event, Skellam) else (event.noise_multiplier * SENSITIVITY) ** 2
