"""Figures and their intervals, from sums that may have Gaussian noise in them.

An interval is for the noise alone. It holds the figure of these very records, and says nothing of a population.
"""

import math

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.base.metrics import INTERVAL_DEVIATIONS
from fl_core.statistics.parts import Sum
from fl_core.statistics.summary import Estimate


def counts(cells: Sum, *, are_whole: bool = True) -> list[Estimate]:
    if not cells.variance:
        return [Estimate(value=value) for value in cells.values.tolist()]
    reach = INTERVAL_DEVIATIONS * math.sqrt(cells.variance)
    if are_whole:
        # So is their noise, in which each number stands for the half unit on either side.
        reach = round(reach)
    return [_within(value, value - reach, value + reach, 0, math.inf) for value in cells.values.tolist()]


def mean(total: Sum, records: Sum) -> Estimate:
    """Of values in [-1, 1]. The interval is Fieller's: every m for which total - m × records could be only noise."""
    s, n = float(total.values[0]), float(records.values[0])
    if not total.variance:
        return Estimate(value=s / n)
    if not _is_surely_positive(records):
        return _within(s / max(n, 1), -1, 1, -1, 1)
    a = n**2 - INTERVAL_DEVIATIONS**2 * records.variance
    c = s**2 - INTERVAL_DEVIATIONS**2 * total.variance
    reach = math.sqrt((s * n) ** 2 - a * c)
    return _within(s / n, (s * n - reach) / a, (s * n + reach) / a, -1, 1)


def variance(total: Sum, squares: Sum, records: Sum) -> Estimate:
    """Of values u in [-1, 1], where `squares` sums 2u² - 1. The interval is by the delta method."""
    s, t, n = (float(own.values[0]) for own in (total, squares, records))
    if total.variance and not _is_surely_positive(records):
        return Estimate(value=0.5, interval=(0, 1))
    m = s / n
    value = (t / n + 1) / 2 - m**2
    if not total.variance:
        return Estimate(value=max(0.0, value))
    # The noise in the mean makes its square too large, on average by the mean's own variance.
    value += (total.variance + m**2 * records.variance) / n**2
    by_total = (2 * m) ** 2 * total.variance
    by_squares = squares.variance / 4
    by_records = (2 * m**2 - t / (2 * n)) ** 2 * records.variance
    reach = INTERVAL_DEVIATIONS * math.sqrt(by_total + by_squares + by_records) / n
    return _within(value, value - reach, value + reach, 0, 1)


def quantile_on_grid(share: float, at_points: Floats, points: Floats, step: float) -> Estimate:
    """From the exact count of values nearest to each point. It interpolates between ranks as NumPy does."""
    running = np.cumsum(at_points)
    rank = share * (running[-1] - 1)
    lower, upper = points[np.searchsorted(running, [math.floor(rank), math.ceil(rank)], side="right")]
    value = float(lower + (upper - lower) * (rank - math.floor(rank)))
    return Estimate(value=value, interval=(value - step / 2, value + step / 2))


def quantile_of_bins(share: float, cells: Sum, edges: Floats) -> Estimate:
    """From noised counts between edges. Nothing says where in its bin a value lies, so the interval is whole bins."""
    before = np.concatenate([[0], np.cumsum(cells.values)])
    cells_before = np.arange(len(edges))
    cells_after = cells_before[::-1]
    # At each edge: how many more records lie below it than would if it were the quantile.
    excess = before - share * before[-1]
    reach = INTERVAL_DEVIATIONS * np.sqrt(cells.variance * (cells_before * (1 - share) ** 2 + cells_after * share**2))
    surely_below = int(np.cumprod(excess < -reach).sum())
    surely_above = int(np.cumprod((excess > reach)[::-1]).sum())
    low = edges[max(surely_below - 1, 0)]
    high = edges[min(len(edges) - surely_above, len(edges) - 1)]
    value = np.interp(0, np.maximum.accumulate(excess), edges)
    return _within(float(value), float(low), float(high), float(low), float(high))


def rescaled(estimate: Estimate, factor: float, offset: float = 0) -> Estimate:
    if estimate.interval is None:
        return Estimate(value=offset + factor * estimate.value)
    low, high = estimate.interval
    return Estimate(value=offset + factor * estimate.value, interval=(offset + factor * low, offset + factor * high))


def _is_surely_positive(records: Sum) -> bool:
    return bool(records.values[0] > INTERVAL_DEVIATIONS * math.sqrt(records.variance))


def _within(value: float, low: float, high: float, least: float, most: float) -> Estimate:
    value, low, high = np.clip([value, low, high], least, most).tolist()
    return Estimate(value=value, interval=(low, high))
