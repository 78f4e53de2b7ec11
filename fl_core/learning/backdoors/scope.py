"""Which models can be scanned and repaired, and how much work that is."""

from dataclasses import dataclass
from typing import get_args

from fl_core.job.framing import Framing
from fl_core.learning.backdoors.findings import TriggerKind
from fl_core.learning.tasks.task import CompleteTask

STEPS_A_PASS = 80
BATCH = 64


@dataclass(frozen=True)
class Effort:
    """Of one search for triggers."""

    steps: int
    images: int
    """For each class, in a step."""


THOROUGH = Effort(steps=100, images=12)
BRIEF = Effort(steps=60, images=8)


def images_worked_on(passes: int, classes: int) -> int:
    """By a repair, to the nearest thousand. Its first search is thorough, and each later one is brief."""
    for_a_class = THOROUGH.steps * THOROUGH.images + (passes - 1) * BRIEF.steps * BRIEF.images
    return round(len(get_args(TriggerKind)) * classes * for_a_class + passes * STEPS_A_PASS * BATCH, -3)


def why_not(task: CompleteTask, framing: Framing) -> str | None:
    """None for a model that can be."""
    if not task.has_classes:
        return f"it looks for a trigger that brings about one class, and {task.words} does not give a record one"
    if len(framing.shape) < 3 or framing.table:
        return "it looks for a trigger in images, and the model does not read images"
    return None
