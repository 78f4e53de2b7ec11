"""The result of a statistics job, as it is stored and shown."""

from collections.abc import Iterator

from pydantic import BaseModel

from fl_core.base.metrics import Interval


class Estimate(BaseModel):
    value: float
    interval: Interval | None = None
    """It holds the true figure at least about 19 times in 20. None for a figure that is exact."""

    def __str__(self) -> str:
        if self.interval is None:
            return _shown(self.value)
        return f"{_shown(self.value)} ({_shown(self.interval[0])} to {_shown(self.interval[1])})"


class Histogram(BaseModel):
    edges: list[float]
    """A bin holds its lower edge, and the last holds both."""
    counts: list[Estimate]

    @property
    def names(self) -> list[str]:
        return [f"{low:g} to {high:g}" for low, high in zip(self.edges, self.edges[1:], strict=False)]


class Description(BaseModel):
    """Of one column, label or channel. The figures that do not apply to it are None."""

    count: Estimate
    """The records that have a usable value."""
    missing: Estimate
    unusable: Estimate
    """Those whose value is no number, or none of the job's values, or whose site lacks the column."""
    values: dict[str, Estimate] | None = None
    below: Estimate | None = None
    above: Estimate | None = None
    """Values outside the job's range count as its ends in the mean, the variance and the quantiles."""
    mean: Estimate | None = None
    variance: Estimate | None = None
    """The mean squared distance from the mean."""
    quantiles: dict[str, Estimate] | None = None
    histogram: Histogram | None = None

    def figures(self) -> Iterator[tuple[str, str, Estimate]]:
        """Each with its statistic's name, and the value, quantile or bin that it is of."""
        for name in ("count", "missing", "unusable", "below", "above", "mean", "variance"):
            if (estimate := getattr(self, name)) is not None:
                yield name, "", estimate
        yield from (("value", value, estimate) for value, estimate in (self.values or {}).items())
        yield from (("quantile", share, estimate) for share, estimate in (self.quantiles or {}).items())
        if histogram := self.histogram:
            yield from (("bin", name, own) for name, own in zip(histogram.names, histogram.counts, strict=True))


class Summary(BaseModel):
    records: Estimate
    """Or people, where the job protects each person. One record of each is then counted."""
    columns: dict[str, Description] = {}
    labels: dict[str, Description] = {}
    pixels: dict[str, Description] = {}
    """For each channel. A picture adds one to the histogram, shared among the bins as its pixels are."""

    def descriptions(self) -> Iterator[tuple[str, str, Description]]:
        """Each with its section and its name."""
        for section in ("columns", "labels", "pixels"):
            yield from ((section, name, own) for name, own in getattr(self, section).items())

    def rows(self) -> Iterator[tuple[object, ...]]:
        """A header, and then one figure a row."""
        yield "section", "name", "statistic", "of", "value", "low", "high"
        yield "", "", "records", "", *_cells(self.records)
        for section, name, description in self.descriptions():
            yield from ((section, name, statistic, of, *_cells(own)) for statistic, of, own in description.figures())


def _cells(estimate: Estimate) -> tuple[float | None, ...]:
    return estimate.value, *(estimate.interval or (None, None))


def _shown(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
