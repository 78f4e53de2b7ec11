"""`task: classification`: one class for each record, trained with cross-entropy."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fl_core.base.arrays import Flags, Floats, Integers
from fl_core.base.metrics import ACCURACY, ROBUST_ACCURACY, Better
from fl_core.data.dataset import UNKNOWN_LABEL, Dataset
from fl_core.job.sections.training import Training
from fl_core.job.tasks import class_names
from fl_core.learning.tasks.confusion import ConfusionTally, is_right
from fl_core.learning.tasks.task import AttackGoal, Tally, Task

if TYPE_CHECKING:
    from torch import Tensor


class Misclassification:
    """The goal of an untargeted attack: any class but the true one."""

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The log-odds against the true class.

        Cross-entropy is the softplus of this, so the two have the same direction of gradient. But cross-entropy's
        underflows to zero once a model is sure, and an attack on it would stand still.
        """
        logits = outputs.float()
        true = targets[:, None]
        others = logits.scatter(1, true, -np.inf).logsumexp(dim=1)
        return others - logits.gather(1, true)[:, 0]

    def margins(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """By how much the true class leads the best of the others."""
        true = targets[:, None]
        best_other = outputs.scatter(1, true, -np.inf).amax(dim=1)
        return outputs.gather(1, true)[:, 0] - best_other

    def is_right(self, outputs: Floats, targets: NDArray[Any]) -> Flags:
        return is_right(outputs, targets)


MISCLASSIFICATION = Misclassification()


class Classification(Task):
    words = "a classifier"
    metrics: ClassVar[Mapping[str, Better]] = {ACCURACY: "higher", ROBUST_ACCURACY: "higher"}
    has_classes = True

    def targets(self, data: Dataset, label_map: Mapping[str, str] | None = None) -> Integers:
        return data.labels(self.spec.classes, label_map)

    def answers(self, data: Dataset) -> Integers:
        return data.known_labels(self.spec.classes)

    def record_weights(self, targets: NDArray[Any], training: Training) -> Floats:
        known = targets != UNKNOWN_LABEL
        if training.class_weights == "balanced":
            by_class = 1 / np.bincount(targets[known], minlength=self.outputs).clip(min=1)
        else:
            by_class = np.array(training.class_weights or np.ones(self.outputs))
        return (known * (by_class / by_class.max())[targets]).astype(np.float32)

    def with_flipped_labels(self, data: Dataset) -> Dataset:
        names = None if isinstance(self.spec.classes, int) else self.spec.classes
        return dataclasses.replace(data, y=self.outputs - 1 - self.answers(data), class_names=names)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.cross_entropy(outputs, targets, reduction="none")

    def attack_goal(self) -> AttackGoal:
        return MISCLASSIFICATION

    def main_value(self, outputs: Floats, answers: NDArray[Any]) -> float:
        return accuracy(outputs, answers)

    def tally(self) -> Tally:
        return ConfusionTally(self.outputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return class_names(self.spec.classes)

    def prediction(self, outputs: Tensor) -> tuple[str, float]:
        return self.output_names[int(outputs.argmax())], float(outputs.softmax(0).max())


def accuracy(logits: Floats, labels: Integers) -> float:
    return float(np.mean(is_right(logits, labels)))
