"""What a rule is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fl_core.base.arrays import Floats
from fl_server.strategy.rules.averages import trimmed_mean
from fl_server.strategy.screening import Screening


@dataclass(frozen=True)
class Combination:
    update: Floats
    counted: tuple[int, ...]
    """The groups that passed the screen and, under Multi-Krum, the vote."""
    trimmed: int = 0
    """How many values were cut from each end of each coordinate."""

    def alike(self, means: Mapping[int, Floats], weights: Mapping[int, float]) -> Floats:
        """Combines what came with the updates, from the same groups and under the same trim."""
        return trimmed_mean([means[n] for n in self.counted], self.trimmed, [weights[n] for n in self.counted])


@dataclass(frozen=True)
class Candidates:
    """The groups whose sums arrived, by number. Lists are in that order, so the order of arrival changes nothing."""

    means: Mapping[int, Floats]
    weights: Mapping[int, float]
    screening: Screening
    bad_groups: int
    """How many of them the rule is to withstand."""

    @property
    def arrived(self) -> list[int]:
        return sorted(self.means)

    @property
    def passed(self) -> list[int]:
        """Those that the screen let through. There is at least one."""
        return [number for number in self.arrived if number not in self.screening.screened]

    def bounded(self, numbers: Sequence[int]) -> list[Floats]:
        """Their means, none longer than the screen's limit."""
        return [self.screening.bounded(number, self.means[number]) for number in numbers]

    def averaged(self, numbers: Sequence[int], trim: int = 0) -> Combination:
        weights = [self.weights[number] for number in numbers]
        return Combination(trimmed_mean(self.bounded(numbers), trim, weights), tuple(numbers), trim)


Rule = Callable[[Candidates], Combination]
