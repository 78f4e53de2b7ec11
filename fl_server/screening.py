"""Screens out group means of outsize norm. At least one always passes, and whatever passes is bounded."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fl_core.job import Job

# How fast the reference norm may rise from round to round. Honest norms do grow at times.
_GROWTH = 1.25


@dataclass(frozen=True)
class Screening:
    norms: Mapping[int, float]
    screened: frozenset[int]
    limit: float
    """If every group is over this, the smallest passes, and is scaled down to it."""
    typical_norm: float
    """The median of those that passed: the next round's reference, and its grid's scale."""


def screen(norms: Mapping[int, float], job: Job, last_typical: float) -> Screening:
    """`last_typical` is 0 before the first commit.

    Fixed groups are held to the round's median. Where groups are dealt afresh, a few poisoners can
    spoil most of them and so the median, and the past is a second reference.
    """
    factor, reference = job.aggregation.screen_factor, _low_median(norms.values())
    if factor is None:
        return Screening(norms, frozenset(), math.inf, reference)
    if job.regroups:
        reference = min(reference, _GROWTH * last_typical or min(filter(None, norms.values()), default=0))
    limit = factor * reference
    if passed := {number: norm for number, norm in norms.items() if norm <= limit}:
        return Screening(norms, frozenset(norms.keys() - passed.keys()), limit, _low_median(passed.values()))
    return Screening(norms, frozenset(norms.keys() - {min(norms, key=norms.__getitem__)}), limit, reference)


def _low_median(values: Iterable[float]) -> float:
    """One group's own value. The mean of the middle two could be half an attacker's."""
    ordered = sorted(values)
    return ordered[(len(ordered) - 1) // 2]
