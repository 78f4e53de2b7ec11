"""Screens out group means of outsize norm. At least one always passes, and whatever passes is bounded.

Fixed groups are held to the round's median. Where groups are dealt afresh, a few poisoners can spoil most of them, and
so the median. There the reference is the middle one of three norms: the round's smallest, one a little further up,
and the last reference. So one clean group keeps it from rising, and one tiny group cannot bring it down.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import median_low

from fl_core.base.arrays import Floats
from fl_core.job.schema import Job

# How fast the reference norm may rise from round to round. Honest norms do grow at times.
_GROWTH, _RECOVERY = 1.25, 4.0
_LARGEST_FALL = 2.0
_MOST_OVER_THE_SMALLEST = 1.5
TINY_SHARE = 0.25
"""Of the last reference. A group that is shorter sets no standard for the others."""


@dataclass(frozen=True)
class Screening:
    norms: Mapping[int, float]
    screened: frozenset[int]
    limit: float
    """If every group is over this, the smallest passes, and is scaled down to it."""
    next_reference: float
    """The norm of an honest group, as far as can be told. Only groups that are dealt afresh are held to it."""

    @property
    def typical_norm(self) -> float:
        """The median of those that passed, which sets the next grid's scale."""
        return median_low(min(norm, self.limit) for number, norm in self.norms.items() if number not in self.screened)

    def bounded(self, number: int, mean: Floats) -> Floats:
        """That group's mean, no longer than the limit."""
        norm = self.norms[number]
        return mean if norm <= self.limit else mean * (self.limit / norm)


def screen(norms: Mapping[int, float], job: Job, last_reference: float, lagging: Collection[int] = ()) -> Screening:
    """`last_reference` is 0 before the first commit. Groups that are `lagging` never raise the reference."""
    # The low median is one group's own value. The mean of the middle two could be half an attacker's.
    middle = median_low(norms.values())
    factor = job.aggregation.screen_factor
    if factor is None:
        return Screening(norms, frozenset(), math.inf, middle)
    if job.regroups:
        return _screen_by_the_past(norms, factor, job.aggregation.trim or 1, last_reference, lagging)
    limit = factor * middle
    screened = frozenset(number for number, norm in norms.items() if norm > limit)
    return Screening(norms, screened, limit, middle)


def _screen_by_the_past(
    norms: Mapping[int, float], factor: float, tiny_groups: int, last: float, lagging: Collection[int]
) -> Screening:
    ranked = sorted(norms, key=norms.__getitem__)
    smallest = ranked[0]
    low = ranked[min(max(tiny_groups, len(ranked) // 4), (len(ranked) - 1) // 2)]
    if last:
        reference = median_low([min(norms[smallest], _GROWTH * last), norms[low], last])
    else:
        reference = min(filter(None, norms.values()), default=0)
    limit = factor * reference
    screened = frozenset(number for number in ranked[1:] if norms[number] > limit)
    if low in lagging:
        following = min(reference, last or reference)
    elif norms[smallest] > limit:
        # The reference itself may be too low, so it rises faster.
        following = min(math.sqrt(reference * norms[smallest]), _RECOVERY * reference)
    elif norms[smallest] < TINY_SHARE * last:
        following = min(norms[low], _GROWTH * reference)
    elif low in screened:
        following = reference
    else:
        # Or poison that stayed just under the limit could draw the limit after it.
        ceiling = max(reference, _MOST_OVER_THE_SMALLEST * norms[smallest])
        following = min(norms[low], _GROWTH * reference, ceiling)
    return Screening(norms, screened, limit, max(following, last / _LARGEST_FALL))
