"""The kinds of thing that statistics describe. Each says what a record adds to its parts, and reads their sums.

Every record adds to every variable, if only as missing. No value raises an error, and each takes the same work.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fl_core.base.arrays import Flags, Floats
from fl_core.job.sections.statistics import Statistics
from fl_core.statistics import estimates
from fl_core.statistics.parts import Cells, Part, Reals, Sum, reals
from fl_core.statistics.summary import Description, Histogram

_MOST_GRID_STEPS = 2000


@dataclass(frozen=True)
class Observed:
    """One variable in some records."""

    values: Floats
    """A number, or a category's place, or a row of pixels. NaN where a record has no usable one."""
    is_missing: Flags
    """Of those, the records that say so."""

    @property
    def is_usable(self) -> Flags:
        return ~np.isnan(self.values if self.values.ndim == 1 else self.values[:, 0])

    def places(self, of_usable: Floats | int, cells: int) -> np.ndarray:
        """Among that many cells, of which the last two are for missing and for unusable values."""
        return np.where(self.is_usable, of_usable, cells - 1 - self.is_missing).astype(np.int64)


class Variable(Protocol):
    @property
    def parts(self) -> Sequence[Part]: ...

    def count(self, observed: Observed) -> list[Floats]:
        """What those records add to each part."""

    def read(self, sums: Sequence[Sum], records: Sum) -> Description: ...


@dataclass(frozen=True)
class Categories:
    values: tuple[str, ...]

    @property
    def parts(self) -> tuple[Cells]:
        return (Cells(len(self.values) + 2),)

    def count(self, observed: Observed) -> list[Floats]:
        (cells,) = self.parts
        return [cells.of(observed.places(observed.values, cells.length))]

    def read(self, sums: Sequence[Sum], records: Sum) -> Description:
        found = _presence(sums[0], records)
        found.values = dict(zip(self.values, estimates.counts(sums[0]), strict=False))
        return found


@dataclass(frozen=True)
class _InARange:
    range: tuple[float, float]
    detail: Statistics
    noised: bool

    @functools.cached_property
    def edges(self) -> Floats:
        return np.linspace(*self.range, self.detail.bins + 1)

    @property
    def _moment(self) -> Reals:
        return reals(1, noised=self.noised)

    def _moments(self, means: Floats, squares: Floats, is_usable: Flags) -> list[Floats]:
        """Of values in [-1, 1]. The squares are spread over that range too, which halves their noise."""
        return [self._moment.of(np.where(is_usable, own, 0)[:, None]) for own in (means, 2 * squares - 1)]

    def _with_moments(self, found: Description, total: Sum, squares: Sum, usable: Sum) -> Description:
        if self.noised or usable.values[0] > 0:
            low, high = self.range
            half = (high - low) / 2
            found.mean = estimates.rescaled(estimates.mean(total, usable), half, low + half)
            found.variance = estimates.rescaled(estimates.variance(total, squares, usable), half**2)
        return found


class Numbers(_InARange):
    """Its cells are below the range, each bin, above the range, missing and unusable."""

    @property
    def parts(self) -> tuple[Part, ...]:
        grid = [Cells(len(self._points) + 2)] if self._has_grid else []
        return (self._cells, self._moment, self._moment, *grid)

    @property
    def _cells(self) -> Cells:
        return Cells(self.detail.bins + 4)

    @property
    def _has_grid(self) -> bool:
        """Without noise, quantiles come from a count at each point of a fine grid. Noise would drown those."""
        return bool(self.detail.quantiles) and not self.noised

    @property
    def step(self) -> float:
        """A power of ten, so that values which were written with few digits lie on the grid."""
        return 10.0 ** math.ceil(math.log10((self.range[1] - self.range[0]) / _MOST_GRID_STEPS))

    @functools.cached_property
    def _points(self) -> Floats:
        first, last = np.rint(np.array(self.range) / self.step)
        return (first + np.arange(min(last - first, _MOST_GRID_STEPS + 1) + 1)) * self.step

    def count(self, observed: Observed) -> list[Floats]:
        low, high = self.range
        values = np.where(observed.is_usable, observed.values, low)
        bins = np.searchsorted(self.edges, values, side="right") - (values == high)
        clipped = values.clip(low, high)
        centred = 2 * (clipped - low) / (high - low) - 1
        counted = [
            self._cells.of(observed.places(bins, self._cells.length)),
            *self._moments(centred, centred**2, observed.is_usable),
        ]
        if self._has_grid:
            grid = Cells(len(self._points) + 2)
            nearest = np.rint((clipped - self._points[0]) / self.step).clip(0, len(self._points) - 1)
            counted.append(grid.of(observed.places(nearest, grid.length)))
        return counted

    def read(self, sums: Sequence[Sum], records: Sum) -> Description:
        cells, total, squares, *grid = sums
        found = self._with_moments(_presence(cells, records), total, squares, _usable(cells, records))
        found.below, *in_bins, found.above = estimates.counts(cells)[:-2]
        found.histogram = Histogram(edges=self.edges.tolist(), counts=in_bins)
        if self.noised:
            # The values outside the range are two bins with no width, at its ends.
            edges = np.pad(self.edges, 1, mode="edge")
            of_share = functools.partial(
                estimates.quantile_of_bins, cells=Sum(cells.values[:-2], cells.variance), edges=edges
            )
        elif grid and grid[0].values[:-2].any():
            of_share = functools.partial(
                estimates.quantile_on_grid, at_points=grid[0].values[:-2], points=self._points, step=self.step
            )
        else:
            return found
        found.quantiles = {f"{share:g}": of_share(share) for share in self.detail.quantiles}
        return found


class Pixels(_InARange):
    """One channel. It is observed in [0, 1], which stands for its range. Every picture weighs the same."""

    @property
    def parts(self) -> tuple[Cells, Reals, Reals, Reals]:
        return Cells(3), self._moment, self._moment, reals(self.detail.bins, noised=self.noised)

    def count(self, observed: Observed) -> list[Floats]:
        cells, _, _, histogram = self.parts
        bins = self.detail.bins
        pixels = np.nan_to_num(observed.values).clip(0, 1)
        pictures, size = pixels.shape
        places = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], pixels, side="right")
        in_bins = np.bincount((places + bins * np.arange(pictures)[:, None]).ravel(), minlength=pictures * bins)
        centred = 2 * pixels - 1
        return [
            cells.of(observed.places(0, cells.length)),
            *self._moments(centred.mean(axis=1), (centred**2).mean(axis=1), observed.is_usable),
            histogram.of(in_bins.reshape(pictures, bins) / size * observed.is_usable[:, None]),
        ]

    def read(self, sums: Sequence[Sum], records: Sum) -> Description:
        cells, total, squares, histogram = sums
        found = self._with_moments(_presence(cells, records), total, squares, _usable(cells, records))
        found.histogram = Histogram(edges=self.edges.tolist(), counts=estimates.counts(histogram, are_whole=False))
        return found


def _usable(cells: Sum, records: Sum) -> Sum:
    """Adding up the other cells would add up their noise too, so where they are many it goes by the last two."""
    others = cells.values[:-2]
    if len(others) <= 3:
        return Sum(others.sum(keepdims=True), len(others) * cells.variance)
    return Sum(records.values - cells.values[-2:].sum(), records.variance + 2 * cells.variance)


def _presence(cells: Sum, records: Sum) -> Description:
    usable = _usable(cells, records)
    missing, unusable = estimates.counts(Sum(cells.values[-2:], cells.variance))
    return Description(count=estimates.counts(usable)[0], missing=missing, unusable=unusable)
