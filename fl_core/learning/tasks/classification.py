"""`task: classification`: one class for each record, trained with cross-entropy."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp

from fl_core.base.arrays import Flags, Floats, Integers
from fl_core.base.errors import InputError
from fl_core.base.metrics import ACCURACY, AUC, SENSITIVITY, SPECIFICITY
from fl_core.data.dataset import UNKNOWN_LABEL, Dataset
from fl_core.job.schema import Job
from fl_core.job.sections.training import Training
from fl_core.learning.tallies.confusion import Accuracy, Confusion, is_right
from fl_core.learning.tallies.gauge import Assessed, Gauge
from fl_core.learning.tallies.histograms import Histograms
from fl_core.learning.tallies.tally import Tally
from fl_core.learning.tasks.auc import at_their_worst, mean_auc
from fl_core.learning.tasks.goals import MISCLASSIFICATION, AttackGoal
from fl_core.learning.tasks.outputs import logits_in
from fl_core.learning.tasks.task import CompleteTask, Targets, with_usual_metrics

if TYPE_CHECKING:
    from torch import Tensor

MAX_CLASSES = 1000
"""For a confusion matrix, and for what follows from one."""
_MOST_HISTOGRAMS = 32


class Classification(CompleteTask):
    words = "a classifier"
    metrics = with_usual_metrics(ACCURACY, "higher", AUC, SENSITIVITY, SPECIFICITY)
    has_classes = True
    example_target = np.int64(0)

    def target(self, label: Any) -> Integers:
        return np.maximum(label, 0, dtype=np.int64)

    def targets(self, data: Dataset, label_map: Mapping[str, str] | None = None) -> Targets:
        labels = data.labels(self.spec.classes, label_map)
        return Targets(self.target(labels), labels != UNKNOWN_LABEL)

    def answers(self, data: Dataset) -> Integers:
        return data.known_labels(self.spec.classes)

    def record_weights(self, targets: Targets, training: Training) -> Floats:
        labels = np.asarray(targets.values)
        if training.class_weights == "balanced":
            by_class = 1 / np.bincount(labels[targets.known], minlength=self.outputs).clip(min=1)
        else:
            by_class = np.array(training.class_weights or np.ones(self.outputs))
        return (targets.known * (by_class / by_class.max())[labels]).astype(np.float32)

    def losses(self, outputs: Any, targets: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.cross_entropy(logits_in(outputs), targets, reduction="none")

    def attack_goal(self) -> AttackGoal:
        return MISCLASSIFICATION

    def with_flipped_labels(self, data: Dataset) -> Dataset:
        return self._with_labels(data, self.outputs - 1 - self.answers(data))

    def require_backdoor_target(self, target: int) -> None:
        if not self.has_classes:
            raise self._no_backdoor()
        if target >= self.outputs:
            raise InputError(f"A backdoor's target is a class's place, from 0 to {self.outputs - 1}, not {target}.")

    def with_backdoor_labels(self, data: Dataset, rows: Integers, target: int) -> Dataset:
        labels = self.answers(data)
        labels[rows] = target
        return self._with_labels(data, labels)

    def _with_labels(self, data: Dataset, labels: Integers) -> Dataset:
        names = None if isinstance(self.spec.classes, int) else self.spec.classes
        return dataclasses.replace(data, y=labels, class_names=names)

    def fooled(self, found: Assessed, target: int) -> Flags:
        others = found.outputs[found.targets != target]
        return is_right(others, np.full(len(others), target))

    def figures(self, found: Assessed) -> dict[str, float]:
        figures = {ACCURACY: accuracy(found.outputs, found.targets)}
        if not self.has_classes or self.outputs > MAX_CLASSES:
            return figures
        if (auc := mean_auc(*against_the_rest(found))) is not None:
            figures[AUC] = auc
        confusion = Confusion(self.outputs)
        exact = confusion.read(confusion.count(found).astype(np.float64), variance=0)
        return figures | {name: value for name, (value, _) in exact.items()}

    def gauges(self, job: Job) -> tuple[Gauge, ...]:
        if self.outputs > MAX_CLASSES:
            raise InputError(f"evaluation.where: clients sends a confusion matrix, of at most {MAX_CLASSES} classes.")
        gauges = (Accuracy(), Confusion(self.outputs))
        # Under DP, a pair of histograms for each of several classes would be mostly noise.
        if not self.has_classes or self.outputs > (2 if job.privacy else _MOST_HISTOGRAMS):
            return gauges
        scored = 1 if self.outputs == 2 else self.outputs
        return (*gauges, Histograms(scored, against_the_rest, is_noised=job.privacy is not None))

    def tally(self, job: Job, *, full: bool = True) -> Tally:
        if full:
            return super().tally(job)
        main, confusion, *_ = self.gauges(job)
        return Tally(self.metrics, main, (confusion,), has_attack=True)

    def prediction(self, outputs: Tensor) -> tuple[str, float]:
        return self.output_names[int(outputs.argmax())], float(outputs.softmax(0).max())

    def probabilities(self, outputs: Tensor) -> dict[str, float]:
        return dict(zip(self.output_names, outputs.softmax(0).tolist(), strict=True))


def accuracy(logits: Floats, labels: Integers) -> float:
    return float(np.mean(is_right(logits, labels)))


def against_the_rest(found: Assessed) -> tuple[Floats, Integers]:
    """Each class's log-odds and truths. Of two classes, only the second's."""
    logits = found.outputs.astype(np.float64)
    classes = logits.shape[1]
    truths = (found.targets[:, None] == np.arange(classes)).astype(np.int64)
    with np.errstate(all="ignore"):
        odds = logits - logsumexp(logits, axis=1, keepdims=True)
        odds -= np.log1p(-np.exp(odds))
        # The likeliest class's probability may round to 1, so its odds are taken from the others' logits.
        is_likeliest = np.arange(classes) == logits.argmax(axis=1)[:, None]
        rest = logsumexp(np.where(is_likeliest, -np.inf, logits), axis=1, keepdims=True)
        odds = np.where(is_likeliest, logits - rest, odds)
    wanted = slice(1, None) if classes == 2 else slice(None)
    return at_their_worst(odds, truths)[:, wanted], truths[:, wanted]
