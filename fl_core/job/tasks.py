"""What a model learns, as a job and a model file say it. `fl_core.learning.tasks` does the learning."""

from dataclasses import dataclass
from typing import Literal

from fl_core.base.errors import refuse_unknown
from fl_core.job.sections.table import Regression

TaskName = Literal["classification", "regression", "next_token"]


def describing_key(task: TaskName) -> str:
    """The key of the job that says what the task's answers are."""
    match task:
        case "classification":
            return "classes"
        case "regression":
            return "regression"
        case "next_token":
            return "vocabulary"
        case _:
            refuse_unknown("task", task)


def implied_task(regression: Regression | None, vocabulary: tuple[str, ...] | None) -> TaskName:
    """For a job or a model file that names none."""
    if regression:
        return "regression"
    if vocabulary:
        return "next_token"
    return "classification"


@dataclass(frozen=True)
class TaskSpec:
    name: TaskName
    classes: int | tuple[str, ...]
    """The model's outputs, by name or by count."""
    regression: Regression | None = None
    vocabulary: tuple[str, ...] | None = None


def class_names(classes: int | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(str, range(classes))) if isinstance(classes, int) else classes
