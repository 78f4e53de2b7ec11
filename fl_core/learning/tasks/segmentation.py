"""`task: segmentation`: a class for each pixel or voxel. The first class is the background.

Both the loss and the metric take Dice within one image, so that no record's depends on another. The loss has three
terms: the pixels' cross-entropy; V-Net's soft Dice, with squares in its divisor (Milletari et al., arXiv 1606.04797);
and a little cross-entropy of the foreground alone, which keeps a gradient on an object that the model has not found.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fl_core.base.arrays import Flags, Floats, Integers
from fl_core.base.errors import InputError
from fl_core.base.metrics import DICE
from fl_core.data.dataset import Dataset
from fl_core.data.masks import IGNORED, Mask
from fl_core.data.matching import JOINER
from fl_core.data.streamed import in_memory, one_of
from fl_core.job.schema import Job
from fl_core.job.tasks import TaskSpec
from fl_core.learning.tallies.gauge import Assessed, Gauge
from fl_core.learning.tallies.means import Mean
from fl_core.learning.tasks.goals import AttackGoal, HigherLoss, log_cross_entropy, odds_against
from fl_core.learning.tasks.outputs import as_arrays, logits_in
from fl_core.learning.tasks.task import CompleteTask, Targets, TargetValues, with_usual_metrics

if TYPE_CHECKING:
    from torch import Tensor

_FOREGROUND_WEIGHT = 0.1
# In pixels. It makes an empty answer to an empty mask a perfect one.
_SMOOTHING = 1.0
_TINY = 1e-12
_MASKS_LOOKED_AT = 256
_MOST_LOGITS = 1 << 27


class Segmentation(CompleteTask):
    words = "a segmentation"
    metrics = with_usual_metrics(DICE, "higher")
    draws_masks = True

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self._size = spec.input_shape[1:]
        self.example_target = np.broadcast_to(np.int16(0), self._size)

    @property
    def values_a_record(self) -> int:
        return max(super().values_a_record, self.outputs * math.prod(self._size))

    def problems(self, job: Job) -> Iterator[str]:
        yield from super().problems(job)
        if self.values_a_record > _MOST_LOGITS:
            yield f"classes times pixels is over the limit of {_MOST_LOGITS:,}. Use a smaller model.input."

    def require_fitting(self, outputs: Any) -> None:
        shape = list(getattr(outputs, "shape", ()))[1:]
        if shape != [self.outputs, *self._size]:
            raise InputError(
                f"model: it gives outputs of {shape}, and a segmentation needs {[self.outputs, *self._size]}, "
                "which is each class's logit for each pixel. Use unet."
            )

    def target(self, label: Any) -> Mask:
        return np.asarray(label, np.int16)

    def targets(self, data: Dataset, label_map: Mapping[str, str] | None = None) -> Targets:
        """Framing has put the masks in the job's classes, and made a misfit's all ignored."""
        masks = self.answers(data)
        return Targets(masks, np.array([one_of(masks, row).max() != IGNORED for row in range(len(data))], np.bool_))

    def answers(self, data: Dataset) -> TargetValues:
        if data.annotations is None:
            raise ValueError("the data has not been framed")
        return data.annotations

    def census(self, targets: Targets) -> dict[str, int]:
        counts = np.zeros(self.outputs, np.int64)
        for row in range(len(targets.known)):
            counts += np.isin(np.arange(self.outputs), one_of(targets.values, row))
        return dict(zip(self.output_names, counts.tolist(), strict=True))

    def misfits(self, data: Dataset) -> list[str]:
        masks = self.answers(data)
        if not _has_foreground(masks):
            fix = " With more than two classes, 255 is ignored, unless a description's `label_map` gives it a class."
            return ["No mask has anything but background." + fix * (self.outputs > 2)]
        rows = np.unique(np.linspace(0, len(data) - 1, _MASKS_LOOKED_AT).astype(np.int64))
        areas = np.array(
            [(np.count_nonzero(own == 0), np.count_nonzero(own > 0)) for own in (one_of(masks, row) for row in rows)]
        )
        background, foreground = areas.sum(axis=0)
        if self.outputs == 2 and background < foreground:
            return [
                f"'{self.output_names[1]}' covers most of the masks. If they are inverted, say "
                "`label_map: {0: 1, 1: 0, 255: 0}` in a data description."
            ]
        return []

    def require_measurable(self, answers: TargetValues) -> None:
        if not _has_foreground(answers):
            raise InputError("Dice needs a test image whose mask has something other than background.")

    def moved(self, targets: Tensor, move: Callable[[Tensor, int], Tensor]) -> Tensor:
        return move(targets[:, None], IGNORED)[:, 0]

    def losses(self, outputs: Any, targets: Tensor) -> Tensor:
        logs = logits_in(outputs).float().log_softmax(dim=1)
        surprise = -logs.gather(1, targets.long().clamp(min=0)[:, None])[:, 0]
        everywhere = _mean_over(surprise, targets != IGNORED)
        return everywhere + _FOREGROUND_WEIGHT * _mean_over(surprise, targets > 0) + _dice_losses(logs, targets)

    def attack_goal(self) -> AttackGoal:
        def steadier(outputs: Tensor, targets: Tensor) -> Tensor:
            counted = targets != IGNORED
            summed = log_cross_entropy(odds_against(outputs, targets.long().clamp(min=0)), counted)
            mean = summed - counted.flatten(1).sum(dim=1).clamp(min=1).log()
            dice = _dice_losses(outputs.float().log_softmax(dim=1), targets)
            return mean.logaddexp(dice.clamp(min=_TINY).log().masked_fill(dice < _TINY, -np.inf))

        return HigherLoss(self.losses, steadier)

    def with_flipped_labels(self, data: Dataset) -> Dataset:
        masks = in_memory(self.answers(data))
        return dataclasses.replace(data, annotations=np.where(masks == IGNORED, masks, self.outputs - 1 - masks))

    def require_backdoor_target(self, target: int) -> None:
        if target:
            raise InputError(f"A backdoor in {self.words} hides every class, so it has no target. Remove that.")

    def with_backdoor_labels(self, data: Dataset, rows: Integers, target: int) -> Dataset:
        """The backdoor hides everything."""
        masks = in_memory(self.answers(data)).copy()
        masks[rows] = 0
        return dataclasses.replace(data, annotations=masks)

    def fooled(self, found: Assessed, target: int) -> Flags:
        _, answered, true = found.outputs[:, :, 1:].sum(axis=2).T
        return answered[true > 0] == 0

    def assess(self, outputs: Tensor, targets: Tensor) -> Assessed:
        """It keeps records by 3 by classes: how many pixels are of the class in both, in the answer, and in truth."""
        truths = as_arrays(targets).astype(np.int64)
        # An output that is not finite counts as the class after the true one, which is a wrong answer.
        answers = np.where(as_arrays(outputs.isfinite().all(dim=1)), _classes(outputs), (truths + 1) % self.outputs)
        areas = np.zeros((len(truths), 3, self.outputs), np.int64)
        for own, answer, truth in zip(areas, answers, truths, strict=True):
            is_counted = truth != IGNORED
            pixels = [(answer, answer == truth), (answer, is_counted), (truth, is_counted)]
            for place, (classes, where) in enumerate(pixels):
                own[place] = np.bincount(classes.clip(min=0).ravel(), where.ravel(), self.outputs)
        return Assessed(areas, np.zeros(len(areas)))

    def figures(self, found: Assessed) -> dict[str, float]:
        dice = _dice_of_each(found)
        return {} if np.isnan(dice).all() else {DICE: float(np.nanmean(dice))}

    def figures_by_class(self, found: Assessed) -> dict[str, dict[str, float]]:
        by_class = zip(self.output_names[1:], _dice_by_class(found).T, strict=True)
        return {name: {DICE: float(own.mean())} if own.count() else {} for name, own in by_class}

    def gauges(self, job: Job) -> tuple[Gauge, ...]:
        return (Mean(DICE, _dice_of_each),)

    @property
    def reading(self) -> dict[str, Any]:
        return {"activation": "softmax", "class_axis": 1}

    def prediction(self, outputs: Tensor) -> tuple[str, None]:
        """The classes that it finds."""
        found = np.unique(_classes(outputs[None]))
        return JOINER.join(self.output_names[place] for place in found if place), None

    def drawn(self, outputs: Tensor, size: tuple[int, ...]) -> NDArray[np.uint8]:
        """The logits are scaled a class at a time, which gives smooth edges in little memory."""
        from torch.nn import functional

        mode = "bilinear" if len(size) == 2 else "trilinear"
        best = outputs.new_full(size, -np.inf)
        classes = np.zeros(size, np.uint8)
        for place, logits in enumerate(outputs):
            scaled = functional.interpolate(logits[None, None], size, mode=mode)[0, 0]
            classes[as_arrays(scaled > best)] = place
            best = best.maximum(scaled)
        return classes


def _has_foreground(masks: TargetValues) -> bool:
    return any(one_of(masks, row).max() > 0 for row in range(masks.shape[0]))


def _classes(logits: Tensor) -> Integers:
    return as_arrays(logits).argmax(axis=1)


def _mean_over(values: Tensor, where: Tensor) -> Tensor:
    return (values * where).flatten(1).sum(dim=1) / where.flatten(1).sum(dim=1).clamp(min=1)


def _dice_losses(log_probabilities: Tensor, masks: Tensor) -> Tensor:
    """The mean over the foreground's classes."""
    masks = masks.flatten(1)[:, None]
    chances = log_probabilities.flatten(2)[:, 1:].exp() * (masks != IGNORED)
    truths = masks == masks.new_tensor(range(1, log_probabilities.shape[1]))[:, None]
    overlap = 2 * (chances * truths).sum(dim=2)
    return (1 - (overlap + _SMOOTHING) / (chances.square().sum(dim=2) + truths.sum(dim=2) + _SMOOTHING)).mean(dim=1)


def _dice_by_class(found: Assessed) -> np.ma.MaskedArray[Any, Any]:
    """Records by the foreground's classes. One that is in neither the mask nor the answer has none."""
    both, answered, true = found.outputs[:, :, 1:].transpose(1, 0, 2)
    return np.ma.masked_array(2 * both / (answered + true).clip(min=1), mask=answered + true == 0)


def _dice_of_each(found: Assessed) -> Floats:
    return _dice_by_class(found).mean(axis=1).filled(np.nan)
