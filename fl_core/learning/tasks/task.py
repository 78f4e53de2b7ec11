"""What the rest of the code may ask about a task.

A task turns a record into a target, and a model's output into one loss for that record. That is all that clipping,
masks and the rules need, so they work with every task. Attacks and evaluation at the sites need more. A task that
cannot give it raises InputError, and the job is refused with those words when it is submitted.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from numpy.typing import NDArray

from fl_core.base.arrays import Flags, Floats, Integers
from fl_core.base.metrics import Better, Interval, Metric
from fl_core.data.dataset import Dataset
from fl_core.job.schema import Job
from fl_core.job.sections.training import Training
from fl_core.job.tasks import TaskSpec, class_names
from fl_core.vectors.codec import Codec
from fl_core.vectors.tally import TallyParts

if TYPE_CHECKING:
    from torch import Tensor, nn

Objective = Callable[["nn.Module", "Tensor", "Tensor"], "Tensor"]
"""From a model, inputs and targets to a loss for each record, which may depend on that record alone."""


class AttackGoal(Protocol):
    """What an evasion attack is after. Outputs and targets have a row for each record, and results a value."""

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """What the attack maximises."""

    def margins(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """How far each answer is from being wrong. Of several attacks on a record, the lowest margin counts."""

    def is_right(self, outputs: Floats, targets: NDArray[Any]) -> Flags:
        """An output that is not finite is wrong."""


@dataclass(frozen=True)
class Reading:
    """What a sum of tallies says."""

    samples: int
    metrics: tuple[Metric, ...]
    confusion_matrix: list[list[int]]
    noise_error: float
    """About the standard deviation that the noise gives the first metric."""


class Tally(Protocol):
    """The counts of an evaluation at the sites, in the shape that `fl_core.vectors.tally` sets. They add up."""

    @property
    def codec(self) -> Codec: ...

    def parts(self, counts: Integers) -> TallyParts: ...

    def of_clean(self, outputs: Floats, targets: NDArray[Any]) -> Integers: ...

    def of_attacked(self, outputs: Floats, targets: NDArray[Any]) -> Integers:
        """It may not touch a part that `of_clean` does."""

    def is_possible(self, total: Integers, variance: float) -> bool:
        """Whether honest sites could have sent that sum, with noise of that variance in each count."""

    def read(self, total: Integers, variance: float, *, attacked: bool) -> Reading | None:
        """None if no record was counted, or the noise hides that any was."""


class Task(ABC):
    words: ClassVar[str]
    """Completes "A backdoor aims at a class, and ... has none"."""
    metrics: ClassVar[Mapping[str, Better]]
    """Those that it can measure. The first is its main one, by which the best model is chosen."""
    has_classes: ClassVar[bool]
    """Whether each record has one of a few named classes. Reports by class, backdoors, PIRF and NGPA need that."""

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec

    @property
    def outputs(self) -> int:
        """The size of the model's head."""
        return len(class_names(self.spec.classes))

    def problems(self, job: Job) -> Iterator[str]:
        """What it cannot be combined with, besides what `attack_goal` and `tally` refuse."""
        yield from ()

    # Data

    @abstractmethod
    def targets(self, data: Dataset, label_map: Mapping[str, str] | None = None) -> NDArray[Any]:
        """What training aims at, with UNKNOWN_LABEL for a record that does not fit.

        It may not raise an error for any one record, since that would tell the coordinator what the site holds.
        """

    @abstractmethod
    def answers(self, data: Dataset) -> NDArray[Any]:
        """What a finished model is scored against. This data is the user's own, so a misfit may be an error."""

    @abstractmethod
    def record_weights(self, targets: NDArray[Any], training: Training) -> Floats:
        """At most 1, so that no weight takes a clipped gradient over its bound. An unknown target has none."""

    def misfits(self, data: Dataset) -> list[str]:
        """Warnings for `data check` about labels that are not classes."""
        return []

    @abstractmethod
    def with_flipped_labels(self, data: Dataset) -> Dataset:
        """What a simulated `label-flip` poisoner trains on."""

    # Training

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One for each record, from that record's row of `outputs` alone."""

    def objective(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        return self.losses(model(inputs), targets)

    @abstractmethod
    def attack_goal(self) -> AttackGoal: ...

    # Evaluation

    @abstractmethod
    def main_value(self, outputs: Floats, answers: NDArray[Any]) -> float:
        """The main metric, from a finished model's outputs."""

    def metric(self, name: str, value: float, interval: Interval | None = None) -> Metric:
        return Metric(name, value, self.metrics[name], interval)

    def main_metric(self, outputs: Floats, answers: NDArray[Any]) -> Metric:
        return self.metric(next(iter(self.metrics)), self.main_value(outputs, answers))

    @abstractmethod
    def tally(self) -> Tally: ...

    # The finished model

    @property
    def output_range(self) -> tuple[float, float] | None:
        """What the outputs 0 and 1 stand for, where a finished model answers in the labels' own units."""
        return None

    @property
    @abstractmethod
    def output_names(self) -> tuple[str, ...]:
        """Empty where the outputs are numbers to be read as they are."""

    @abstractmethod
    def prediction(self, outputs: Tensor) -> tuple[str | float, float | None]:
        """A finished model's answer for one record, and its confidence."""
