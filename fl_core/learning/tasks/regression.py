"""`task: regression`: one number for each record, trained with the squared error.

Training sees the job's range as [0, 1], so that the learning rate and the clip mean the same in any units.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.base.metrics import MSE, Better
from fl_core.data.dataset import UNKNOWN_LABEL, Dataset
from fl_core.job.schema import Job
from fl_core.job.sections.training import Training
from fl_core.job.tasks import TaskSpec
from fl_core.learning.tasks.task import AttackGoal, Tally, Task

if TYPE_CHECKING:
    from torch import Tensor


class Regression(Task):
    words = "a regression"
    metrics: ClassVar[Mapping[str, Better]] = {MSE: "lower"}
    has_classes = False

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        if spec.regression is None:
            raise InputError("A regression needs regression.range.")
        self._low, self._high = spec.regression.range

    def problems(self, job: Job) -> Iterator[str]:
        if job.training.class_weights:
            yield "training.class_weights needs classes, and a regression has none. Remove it."

    def targets(self, data: Dataset, label_map: Mapping[str, str] | None = None) -> Floats:
        if not data.has_values:
            return np.full(len(data), UNKNOWN_LABEL, np.float32)
        scaled = (data.values() - self._low) / (self._high - self._low)
        return np.nan_to_num(scaled.clip(0, 1), nan=UNKNOWN_LABEL).astype(np.float32)

    def answers(self, data: Dataset) -> Floats:
        return data.values()

    def record_weights(self, targets: NDArray[Any], training: Training) -> Floats:
        return (targets != UNKNOWN_LABEL).astype(np.float32)

    def misfits(self, data: Dataset) -> list[str]:
        values = data.values()
        if count := np.count_nonzero((values < self._low) | (values > self._high)):
            return [f"{count} of {len(data)} labels are outside regression.range, and count as its ends."]
        return []

    def with_flipped_labels(self, data: Dataset) -> Dataset:
        return Dataset(data.x, self._low + self._high - data.values(), None, data.keys)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs[:, 0].float() - targets) ** 2

    def attack_goal(self) -> AttackGoal:
        raise InputError("an attack turns one class into another, and a regression has none")

    def main_value(self, outputs: Floats, answers: NDArray[Any]) -> float:
        """An answer that is not finite counts as the largest that a float32 can be."""
        finite = np.nan_to_num(outputs[:, 0], nan=float(np.finfo(np.float32).max))
        return float(np.mean((finite.astype(np.float64) - answers) ** 2))

    def tally(self) -> Tally:
        raise InputError(
            "evaluation.where: clients sends counts of classes, and a regression has none. Use coordinator."
        )

    @property
    def output_range(self) -> tuple[float, float]:
        return self._low, self._high

    @property
    def output_names(self) -> tuple[str, ...]:
        return ()

    def prediction(self, outputs: Tensor) -> tuple[float, None]:
        return float(outputs[0]), None
