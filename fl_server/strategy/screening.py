"""Screens out group means of outsize norm. At least one always passes, and whatever passes is bounded."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median_low

from fl_core.job.schema import Job

# How fast the reference norm may rise from round to round. Honest norms do grow at times.
_GROWTH, _RECOVERY = 1.25, 4.0
# One group with a tiny norm must not set a limit that locks the honest ones out.
_LARGEST_FALL = 2.0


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
    # The low median is one group's own value. The mean of the middle two could be half an attacker's.
    factor, reference = job.aggregation.screen_factor, median_low(norms.values())
    if factor is None:
        return Screening(norms, frozenset(), math.inf, reference)
    if job.regroups:
        reference = min(reference, _GROWTH * last_typical or min(filter(None, norms.values()), default=0))
    limit, smallest = factor * reference, min(norms, key=norms.__getitem__)
    passed = {number: norm for number, norm in norms.items() if norm <= limit}
    # If none passed, the reference itself may be too low, so it rises faster.
    typical = (
        median_low(passed.values()) if passed else min(math.sqrt(reference * norms[smallest]), _RECOVERY * reference)
    )
    floor = last_typical / _LARGEST_FALL if job.regroups else 0
    return Screening(norms, frozenset(norms.keys() - (passed.keys() or {smallest})), limit, max(typical, floor))
