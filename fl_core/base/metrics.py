"""A metric is a named figure of one model. Tasks measure them, and everything else handles them by name."""

from dataclasses import dataclass
from typing import Literal

from typing_extensions import assert_never

Better = Literal["higher", "lower"]
Interval = tuple[float, float]
"""It holds the figure that there would have been without DP's noise, 19 times in 20."""
INTERVAL_DEVIATIONS = 1.96

ACCURACY = "accuracy"
ROBUST_ACCURACY = "robust_accuracy"
MSE = "mse"


@dataclass(frozen=True)
class Metric:
    name: str
    value: float
    better: Better
    interval: Interval | None = None
    """None for a figure without noise."""

    @property
    def merit(self) -> Interval:
        """The worst and the best that it may truly be, with the sign set so that more is better."""
        low, high = self.interval or (self.value, self.value)
        match self.better:
            case "higher":
                return low, high
            case "lower":
                return -high, -low
            case _:
                assert_never(self.better)


@dataclass(frozen=True)
class Wording:
    title: str
    short: str
    """For a chart's legend, or a line of a log."""
    topic: str
    """The heading of its chart."""
    is_share: bool = False
    """Whether it runs from 0 to 1, and is shown as a percentage."""

    def number(self, value: float) -> str:
        return f"{value:.1%}" if self.is_share else f"{value:.4g}"

    def figure(self, value: float, interval: Interval | None) -> str:
        if interval is None:
            return self.number(value)
        return f"{self.number(value)} ({self.number(interval[0])} to {self.number(interval[1])})"

    @property
    def in_a_sentence(self) -> str:
        return self.short if self.short.isupper() else self.short.lower()


_WORDINGS = {
    ACCURACY: Wording("Clean accuracy", "Clean", "Accuracy", is_share=True),
    ROBUST_ACCURACY: Wording("Robust accuracy", "Robust", "Accuracy", is_share=True),
    MSE: Wording("Mean squared error", "MSE", "Error"),
}


def wording_of(name: str) -> Wording:
    """A metric that has no entry here is shown under its own name, as a plain number."""
    return _WORDINGS.get(name, Wording(name, name, name))
