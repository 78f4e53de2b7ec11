"""All that the rest of the code may ask about a task.

A task turns a record into a target, and a model's output into one loss for that record. That is all that clipping,
masks and the rules need, so they work with every task, and it is what the public protocol asks for. Attacks, poisoners
and evaluation at the sites need more. A task that cannot give it raises InputError, and the job is refused with those
words when it is submitted.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fl_core.base.arrays import Flags, Floats, Integers
from fl_core.base.errors import InputError
from fl_core.base.metrics import TRAINING_LOSS, Better, Interval, Metric, robust_name
from fl_core.data.dataset import Dataset
from fl_core.data.streamed import Streamed
from fl_core.job.schema import Job
from fl_core.job.sections.training import Training
from fl_core.job.tasks import TaskSpec, class_names
from fl_core.learning.tallies.gauge import Assessed, Gauge
from fl_core.learning.tallies.tally import Tally
from fl_core.learning.tasks.goals import AttackGoal
from fl_core.learning.tasks.outputs import as_arrays, logits_in
from fl_core.learning.tasks.protocol import Task

if TYPE_CHECKING:
    from torch import Tensor, nn

Objective = Callable[["nn.Module", "Tensor", "Tensor"], "Tensor"]
"""From a model, inputs and targets to a loss for each record."""

TargetValues = NDArray[Any] | Streamed

# A record's loss is clipped to this in a tally. The noise is in proportion to it, so under DP it is low.
_HIGHEST_LOSS, _HIGHEST_NOISED_LOSS = 1024.0, 8.0


@dataclass(frozen=True)
class Targets:
    values: TargetValues
    """One for each record. A record that does not fit has a valid one too, so that it is worked on like any other."""
    known: Flags

    def take(self, rows: Integers) -> Targets:
        return Targets(self.values[rows], self.known[rows])


def with_usual_metrics(main: str, better: Better, *others: str) -> Mapping[str, Better]:
    """The others are better when higher."""
    return {main: better, robust_name(main): better, **dict.fromkeys(others, "higher"), TRAINING_LOSS: "lower"}


class CompleteTask(Task):
    words: ClassVar[str]
    """Completes "A backdoor aims at a class, and ... has none"."""
    has_classes: ClassVar[bool] = False
    """Whether each record has one of a few named classes. Confusion matrices, PIRF and NGPA need that."""
    draws_masks: ClassVar[bool] = False
    """Whether its answer is a picture, which `drawn` gives."""
    picks_logits: ClassVar[bool] = True
    """Whether it takes one tensor of a model that returns several. Such a model is made to return only that."""

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec

    @property
    def outputs(self) -> int:
        """The size of the model's head."""
        return len(class_names(self.spec.classes))

    @property
    def values_a_record(self) -> int:
        """Of its input or its outputs, whichever is larger. It sets how many records are held at a time."""
        return math.prod(self.spec.input_shape)

    @property
    def first_logit(self) -> float | None:
        """Where a built-in model's outputs start, if not at about 0."""
        return None

    def problems(self, job: Job) -> Iterator[str]:
        """What it cannot be combined with, besides what `attack_goal` and `tally` refuse."""
        if job.training.class_weights and not self.has_classes:
            yield f"training.class_weights weighs each record by its one class, and {self.words} has none. Remove it."

    def require_fitting(self, outputs: Any) -> None:
        """Raises InputError unless it can take these, which a model gave for some made-up records."""
        shape = list(getattr(outputs, "shape", ()))[1:]
        if shape != [self.outputs]:
            fix = " Name the task that it is for, such as task: segmentation." * (len(shape) > 1)
            raise InputError(f"model: it gives outputs of {shape}, and the job has {self.outputs} classes.{fix}")

    # Data

    @abstractmethod
    def targets(self, data: Dataset, label_map: Mapping[str, str] | None = None) -> Targets:
        """What training aims at.

        It may not raise an error for any one record, since that would tell the coordinator what the site holds.
        """

    @abstractmethod
    def answers(self, data: Dataset) -> TargetValues:
        """What a finished model is scored against. This data is the user's own, so a misfit may be an error."""

    def record_weights(self, targets: Targets, training: Training) -> Floats:
        """At most 1, so that no weight takes a clipped gradient over its bound. An unknown target has none."""
        return targets.known.astype(np.float32)

    def misfits(self, data: Dataset) -> list[str]:
        """Warnings for `data check` about the labels."""
        return []

    def census(self, targets: Targets) -> dict[str, int]:
        """For `data check`, where a record has not just one class: how many records have each, or each outcome."""
        return {}

    def moved(self, targets: Tensor, move: Callable[[Tensor, int], Tensor]) -> Tensor:
        """The targets of augmented images. `move` does the same to any image, and is told what fills a gap."""
        return targets

    # Training

    def objective(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        return self.losses(model(inputs), targets)

    def made_up_targets(self, count: int) -> NDArray[Any]:
        return np.repeat(np.asarray(self.example_target)[None], count, axis=0)

    @abstractmethod
    def attack_goal(self) -> AttackGoal: ...

    # Simulated poisoners

    @abstractmethod
    def with_flipped_labels(self, data: Dataset) -> Dataset:
        """What a `label-flip` poisoner trains on."""

    def require_backdoor_target(self, target: int) -> None:
        raise self._no_backdoor()

    def with_backdoor_labels(self, data: Dataset, rows: Integers, target: int) -> Dataset:
        """Those rows get the answer that a backdoor is to bring about."""
        raise self._no_backdoor()

    def fooled(self, found: Assessed, target: int) -> Flags:
        """Of the records whose true answer is not the backdoor's, those that the model gives it for."""
        raise self._no_backdoor()

    def _no_backdoor(self) -> InputError:
        return InputError(f"A backdoor aims at a class, and {self.words} has none.")

    # Evaluation

    @property
    def main_metric(self) -> str:
        return next(iter(self.metrics))

    def metric(self, name: str, value: float, interval: Interval | None = None) -> Metric:
        return Metric(name, value, self.metrics[name], interval)

    def assess(self, outputs: Any, targets: Tensor) -> Assessed:
        """What is kept of a batch until a whole test set has been seen."""
        return Assessed(as_arrays(outputs), as_arrays(targets))

    @abstractmethod
    def figures(self, found: Assessed) -> dict[str, float]:
        """A finished model's metrics against its `answers`. One that these records cannot give is left out."""

    def measure(self, outputs: Any, targets: Tensor) -> Mapping[str, float]:
        return self.figures(self.assess(logits_in(outputs), targets))

    def figures_by_class(self, found: Assessed) -> dict[str, dict[str, float]]:
        """For `evaluate`, where the metrics are means over the classes."""
        return {}

    def require_measurable(self, answers: TargetValues) -> None:
        """Raises InputError if no model could be given the main metric on this test set."""

    @abstractmethod
    def gauges(self, job: Job) -> tuple[Gauge, ...]:
        """What the sites count. The first gives the main metric."""

    def tally(self, job: Job, *, full: bool = True) -> Tally:
        """Without `full`, it is the one that daemons of 0.1.0 send, for a task that they know."""
        main, *details = self.gauges(job)
        highest_loss = _HIGHEST_NOISED_LOSS if job.privacy else _HIGHEST_LOSS
        has_attack = job.evaluation.attack is not None
        return Tally(self.metrics, main, tuple(details), has_attack, highest_loss if job.trains else None)

    # The finished model

    @property
    def output_range(self) -> tuple[float, float] | None:
        """What the outputs 0 and 1 stand for, where a finished model answers in the labels' own units."""
        return None

    @property
    def output_names(self) -> tuple[str, ...]:
        """Empty where the outputs are numbers to be read as they are."""
        return class_names(self.spec.classes)

    @property
    def reading(self) -> dict[str, Any]:
        """What `export` says of how to read the outputs, besides their names."""
        return {}

    @abstractmethod
    def prediction(self, outputs: Any) -> tuple[Any, float | None]:
        """A finished model's answer for one record, and its confidence."""

    def probabilities(self, outputs: Any) -> dict[str, float]:
        """For one record."""
        raise InputError(f"--probabilities needs classes for the whole record, and {self.words} has none.")

    def drawn(self, outputs: Tensor, size: tuple[int, ...]) -> NDArray[np.uint8]:
        """One record's class for each pixel, at that size."""
        raise InputError(f"Masks need a segmentation, and this is {self.words}.")
