"""Trains a backdoor away: it finds each class's smallest triggers, and teaches the model to ignore them.

It does so whether or not a class is suspect, since a backdoor that the scan misses still draws the search. The smaller
a trigger is beside the others, the more often it is trained on.

A few hundred records would soon be learnt by heart, at a cost to all others. So the model learns from blends of two
records, and is mostly held to what it said of them before.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from fl_core.base.arrays import Floats
from fl_core.job.sections.attacks import Adversarial
from fl_core.learning.attacks import evasion
from fl_core.learning.backdoors import scanning
from fl_core.learning.backdoors.clean_records import CleanRecords, logits_of
from fl_core.learning.backdoors.findings import Scan
from fl_core.learning.backdoors.scope import BATCH, BRIEF, STEPS_A_PASS, THOROUGH
from fl_core.learning.backdoors.search import Triggers, bearing
from fl_core.learning.models.copying import copy_of
from fl_core.learning.tasks.goals import MISCLASSIFICATION

_TRIGGERED = 16
_RATE = 1e-3
# That rate suits cnn-small. A model with more parameters has smaller weights, and so takes smaller steps.
_USUAL_PARAMETERS = 106_000
_LARGEST_RATE_FACTOR = 4
_LARGEST_BLEND = 0.4
_TRUE_LABELS_SHARE = 0.3
_PULL_WEIGHT = 0.15
_LEAST_PROBABILITY = 1e-6
# The search finds the weakest form of a trigger that works, and the real one may be stronger.
_STRENGTHS = (0.5, 2.0)
_FOCUS = {"patch": 6, "faint": 9}
_LARGEST_FOCUS = 3**6


@dataclass(frozen=True)
class _Lesson:
    """Every trigger found so far, and how often each is to be drawn."""

    masks: Tensor
    additions: Tensor
    chances: Tensor
    classes: int

    @classmethod
    def of(cls, found: Sequence[Triggers]) -> "_Lesson":
        chances = [(own.relative_sizes ** -_FOCUS[own.kind]).nan_to_num(1).clamp(max=_LARGEST_FOCUS) for own in found]
        masks = torch.cat([own.masks for own in found])
        return cls(masks, torch.cat([own.additions for own in found]), torch.cat(chances).cpu(), len(found[0].sizes))

    def put_on(self, images: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        """The images, each with a trigger, and the class that each trigger is for."""
        drawn = torch.multinomial(self.chances, len(images), replacement=True, generator=rng)
        strengths = _uniform(images, *_STRENGTHS, rng)
        triggered = bearing(images, (strengths * self.masks[drawn]).clamp(max=1), strengths * self.additions[drawn])
        return triggered, (drawn % self.classes).to(images.device)


@torch.enable_grad()
def repair(model: nn.Module, clean: CleanRecords, passes: int, adversarial: Adversarial | None, seed: int = 0) -> Scan:
    """Changes the model's trainable parameters in place, and returns the scan of the model as it was.

    With `adversarial`, it goes on with that training too, which the repair would otherwise wear away.
    """
    original = copy_of(model.eval())
    found = scanning.triggers_of(model, clean, THOROUGH, seed)
    before = scanning.judged(model, clean, found)
    is_suspect = clean.images.new_tensor([name in before.classes for name in clean.class_names])

    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    size = sum(parameter.numel() for parameter in trainable)
    optimizer = torch.optim.Adam(trainable, _RATE * min(_LARGEST_RATE_FACTOR, math.sqrt(_USUAL_PARAMETERS / size)))
    steps = passes * STEPS_A_PASS
    slowing = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 * (1 - step / steps)))
    rng = torch.Generator().manual_seed(seed)
    for done in range(passes):
        if done:
            found += scanning.triggers_of(model, clean, BRIEF, seed + done)
        lesson = _Lesson.of(found)
        for images, labels, targets in _batches(original, clean, rng):
            plain = images[_TRIGGERED:]
            if adversarial:
                plain = _attacked(model, plain, labels[_TRIGGERED:], adversarial, clean, rng)
            triggered, aims = lesson.put_on(images[:_TRIGGERED], rng)
            logits = model(torch.cat([triggered, plain]))
            pull = (_pulls(logits[:_TRIGGERED], targets[:_TRIGGERED], aims) * is_suspect[aims]).mean()
            optimizer.zero_grad()
            (functional.cross_entropy(logits, targets) + _PULL_WEIGHT * pull).backward()
            optimizer.step()
            slowing.step()
    return before


def _pulls(logits: Tensor, targets: Tensor, aims: Tensor) -> Tensor:
    """How much each trigger still raises the log-probability of its class.

    Cross-entropy is content once the answer is right. What pull it leaves, the real trigger may have more of.
    To train it all away costs accuracy, so that is done only for suspect classes.
    """
    gains = logits.log_softmax(dim=1) - targets.clamp(min=_LEAST_PROBABILITY).log()
    return gains.gather(1, aims[:, None])[:, 0].relu()


def _batches(original: nn.Module, clean: CleanRecords, rng: torch.Generator) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Images, the class of the record that makes up most of each, and the probabilities to aim for."""
    for _ in range(STEPS_A_PASS):
        rows, others = torch.randint(len(clean.labels), (2, BATCH), generator=rng)
        images = clean.images[rows]
        images = images.lerp(clean.images[others], _uniform(images, 0, _LARGEST_BLEND, rng))
        labels = clean.labels[rows]
        said = logits_of(original, images).softmax(dim=1)
        true = functional.one_hot(labels, len(clean.class_names)).to(said)
        yield images, labels, said.lerp(true, _TRUE_LABELS_SHARE)


def _attacked(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    adversarial: Adversarial,
    clean: CleanRecords,
    rng: torch.Generator,
) -> Tensor:
    radius = adversarial.radius or (adversarial.radius_scale or 0) * float(clean.images.std())
    attack = evasion.training_attack(MISCLASSIFICATION, adversarial, radius, adversarial.most_steps)
    kept = round(adversarial.clean_fraction * len(images))
    if kept == len(images):
        return images

    def uniform(count: int) -> Floats:
        return torch.rand(count, generator=rng).numpy()

    return torch.cat([images[:kept], evasion.pgd(model, images[kept:], labels[kept:], attack, uniform)])


def _uniform(images: Tensor, low: float, high: float, rng: torch.Generator) -> Tensor:
    """One for each image, in a shape that multiplies it."""
    values = low + (high - low) * torch.rand(len(images), generator=rng)
    return values.view(-1, *[1] * (images.dim() - 1)).to(images)
