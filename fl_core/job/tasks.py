"""What a model learns, as a job and a model file say it. `fl_core.learning.tasks` does the learning."""

from dataclasses import dataclass
from typing import Literal, get_args

from fl_core.base.errors import refuse_unknown
from fl_core.job.sections.outcomes import Regression, Segmentation, Survival

TaskName = Literal["classification", "multilabel", "regression", "segmentation", "survival", "next_token"]
BUILT_IN_TASKS: dict[str, TaskName] = {name: name for name in get_args(TaskName)}
"""Any other name is that of an installed task."""

LabelKind = Literal["name", "number", "marks", "outcome", "mask", "any"]
"""What a task takes as one record's label.

Marks are a 1 or a 0 for each class. An outcome is a time, and whether the event happened then.
"""


@dataclass(frozen=True)
class TaskTraits:
    key: str
    """The key of the job that says what the task's answers are."""
    labels: LabelKind
    scores_each_record: bool = True
    """Whether its main metric is the mean of a bounded score that each record has by itself."""


_INSTALLED = TaskTraits("classes", "any")


def task_traits(name: str) -> TaskTraits:
    if name not in BUILT_IN_TASKS:
        return _INSTALLED
    match task := BUILT_IN_TASKS[name]:
        case "classification":
            return TaskTraits("classes", "name")
        case "multilabel":
            return TaskTraits("classes", "marks", scores_each_record=False)
        case "regression":
            return TaskTraits("regression", "number")
        case "segmentation":
            return TaskTraits("classes", "mask")
        case "survival":
            return TaskTraits("survival", "outcome", scores_each_record=False)
        case "next_token":
            return TaskTraits("vocabulary", "name")
        case _:
            refuse_unknown("task", task)


def implied_task(
    regression: Regression | None, vocabulary: tuple[str, ...] | None, survival: Survival | None = None
) -> TaskName:
    """For a job or a model file that names none."""
    if regression:
        return "regression"
    if vocabulary:
        return "next_token"
    if survival:
        return "survival"
    return "classification"


@dataclass(frozen=True)
class TaskSpec:
    name: str
    classes: int | tuple[str, ...]
    """By name or by count. A built-in task has an output for each."""
    regression: Regression | None = None
    vocabulary: tuple[str, ...] | None = None
    survival: Survival | None = None
    segmentation: Segmentation | None = None
    input_shape: tuple[int, ...] = ()
    options: str = "{}"
    """An installed task's, as JSON."""
    package: str | None = None
    """The one that an installed task must come from, as NAME==VERSION."""

    @property
    def is_built_in(self) -> bool:
        return self.name in BUILT_IN_TASKS


def class_names(classes: int | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(str, range(classes))) if isinstance(classes, int) else classes
