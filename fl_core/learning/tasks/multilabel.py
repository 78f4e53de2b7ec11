"""`task: multilabel`: any number of classes for each record, trained with a binary cross-entropy for each.

A class that nobody looked for in a record adds nothing to its loss, or to any metric.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fl_core.base.arrays import Flags, Floats, Integers
from fl_core.base.errors import InputError, printable
from fl_core.base.metrics import AUC, SENSITIVITY, SPECIFICITY
from fl_core.data.card import listed
from fl_core.data.dataset import Dataset
from fl_core.data.marks import UNASSESSED, MarkReader, Marks, most_names
from fl_core.data.matching import JOINER
from fl_core.job.schema import Job
from fl_core.job.tasks import TaskSpec
from fl_core.learning.tallies.confusion import Decisions
from fl_core.learning.tallies.gauge import Assessed, Gauge
from fl_core.learning.tallies.histograms import Histograms
from fl_core.learning.tasks.auc import at_their_worst, aucs, mean_auc
from fl_core.learning.tasks.goals import AttackGoal, HigherLoss, log_cross_entropy
from fl_core.learning.tasks.outputs import logits_in
from fl_core.learning.tasks.task import CompleteTask, Targets, TargetValues, with_usual_metrics

if TYPE_CHECKING:
    from torch import Tensor

_MOST_HISTOGRAMS = 256


class Multilabel(CompleteTask):
    words = "a multilabel job"
    metrics = with_usual_metrics(AUC, "higher", SENSITIVITY, SPECIFICITY)

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.example_target = np.zeros(self.outputs, np.int8)

    def target(self, label: Any) -> Marks:
        return np.nan_to_num(label, nan=UNASSESSED).astype(np.int8)

    def targets(self, data: Dataset, label_map: Mapping[str, str] | None = None) -> Targets:
        marks, fits = MarkReader(self.spec.classes, label_map).read(data)
        return Targets(self.target(marks), fits & (marks != UNASSESSED).any(axis=1))

    def answers(self, data: Dataset) -> Marks:
        marks, fits = MarkReader(self.spec.classes).read(data)
        if not fits.all():
            raise InputError(self._unfit_words(data, fits))
        return marks

    def _unfit_words(self, data: Dataset, fits: Flags) -> str:
        some = f"{np.count_nonzero(~fits)} of {len(data)} records"
        if data.annotations is None:
            example = printable(str(data.y[~fits][0]), 100)
            return (
                f"{some} have a label such as '{example}'. Join the names with {JOINER}, as in a{JOINER}b. "
                f"For more than {most_names(self.outputs)} in a record, use a column for each class."
            )
        return (
            f"{some} do not have a 0 or a 1 for each of the job's {self.outputs} classes. Give a column for each, or "
            "name the columns in class_names. Where nobody looked for a class, write -1 or NaN."
        )

    def misfits(self, data: Dataset) -> list[str]:
        reader = MarkReader(self.spec.classes)
        marks, fits = reader.read(data)
        if not fits.all():
            return [f"{self._unfit_words(data, fits)} At a site they add nothing, and a simulation refuses them."]
        warnings = []
        if unlisted := reader.unlisted(data):
            names = listed([name for name, _ in unlisted.most_common()], 8)
            warnings.append(f"These names are not among the job's classes, and are passed over: {printable(names)}.")
        is_unread = (marks == UNASSESSED).all(axis=0)
        if is_unread.any():
            columns = f" The data's columns are {printable(listed(data.class_names))}." if data.class_names else ""
            warnings.append(f"No record says anything of {self._listed(is_unread)}.{columns}")
        if (is_never_absent := ~is_unread & ~(marks == 0).any(axis=0)).any():
            warnings.append(
                f"No record has a 0 for {self._listed(is_never_absent)}. "
                "An empty cell in a class's column says nothing either way."
            )
        return warnings

    def _listed(self, classes: Flags) -> str:
        return listed([self.output_names[place] for place in np.flatnonzero(classes)], 8)

    def census(self, targets: Targets) -> dict[str, int]:
        counts = (np.asarray(targets.values)[targets.known] == 1).sum(axis=0)
        return dict(zip(self.output_names, counts.tolist(), strict=True))

    def losses(self, outputs: Any, targets: Tensor) -> Tensor:
        from torch.nn import functional

        # The sum, so that a class's gradient does not shrink as others are added.
        return (functional.softplus(_odds_against(outputs, targets)) * (targets != UNASSESSED)).sum(dim=1)

    def attack_goal(self) -> AttackGoal:
        def steadier(outputs: Tensor, targets: Tensor) -> Tensor:
            return log_cross_entropy(_odds_against(outputs, targets), targets != UNASSESSED)

        return HigherLoss(self.losses, steadier)

    def with_flipped_labels(self, data: Dataset) -> Dataset:
        marks = self.answers(data)
        return _with_marks(data, np.where(marks == UNASSESSED, marks, 1 - marks))

    def require_backdoor_target(self, target: int) -> None:
        if target:
            raise InputError(f"A backdoor in {self.words} hides every class, so it has no target. Remove that.")

    def with_backdoor_labels(self, data: Dataset, rows: Integers, target: int) -> Dataset:
        """The backdoor hides every class."""
        marks = self.answers(data)
        marks[rows] = 0
        return _with_marks(data, marks)

    def fooled(self, found: Assessed, target: int) -> Flags:
        return (found.outputs[(found.targets == 1).any(axis=1)] <= 0).all(axis=1)

    def require_measurable(self, answers: TargetValues) -> None:
        marks = np.asarray(answers)
        if not ((marks == 0).any(axis=0) & (marks == 1).any(axis=0)).any():
            raise InputError("AUC needs a class that some of the test records have, and some have not.")

    def figures(self, found: Assessed) -> dict[str, float]:
        auc = mean_auc(*scores_and_truths(found))
        decisions = Decisions(self.outputs, scores_and_truths)
        exact = decisions.read(decisions.count(found).astype(np.float64), variance=0)
        return ({} if auc is None else {AUC: auc}) | {name: value for name, (value, _) in exact.items()}

    def figures_by_class(self, found: Assessed) -> dict[str, dict[str, float]]:
        decisions = Decisions(self.outputs, scores_and_truths)
        shares = decisions.by_class(decisions.count(found).astype(np.float64), variance=0)
        columns = {AUC: aucs(*scores_and_truths(found))}
        columns |= {name: [figure[0] if figure else None for figure in own] for name, own in shares.items()}
        return {
            title: {name: value for name, own in columns.items() if (value := own[place]) is not None}
            for place, title in enumerate(self.output_names)
        }

    def gauges(self, job: Job) -> tuple[Gauge, ...]:
        if self.outputs > _MOST_HISTOGRAMS:
            raise InputError(f"evaluation.where: clients sends histograms of at most {_MOST_HISTOGRAMS} classes.")
        return Histograms(self.outputs, scores_and_truths, is_noised=job.privacy is not None), Decisions(
            self.outputs, scores_and_truths
        )

    @property
    def reading(self) -> dict[str, Any]:
        return {"activation": "sigmoid", "threshold": 0.5}

    def prediction(self, outputs: Tensor) -> tuple[str, float]:
        """Its confidence is that of its least sure decision."""
        names = (name for name, logit in zip(self.output_names, outputs.tolist(), strict=True) if logit > 0)
        return JOINER.join(names), float(outputs.abs().min().sigmoid())

    def probabilities(self, outputs: Tensor) -> dict[str, float]:
        return dict(zip(self.output_names, outputs.sigmoid().tolist(), strict=True))


def _odds_against(outputs: Any, marks: Tensor) -> Tensor:
    return logits_in(outputs).float() * (1 - 2 * marks.clamp(min=0))


def scores_and_truths(found: Assessed) -> tuple[Floats, Integers]:
    truths = found.targets.astype(np.int64)
    return at_their_worst(found.outputs, truths), truths


def _with_marks(data: Dataset, marks: Marks) -> Dataset:
    return dataclasses.replace(data, annotations=marks, class_names=None)
