"""The keys of a job that follow from its task, and those that must agree with it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from fl_core.base.documents import key_in, value_in
from fl_core.job.framing import Framing
from fl_core.job.sections.model import Images, sides
from fl_core.job.sections.outcomes import MAX_MASK_CLASSES, Survival
from fl_core.job.sections.table import column_name
from fl_core.job.tasks import BUILT_IN_TASKS, TaskSpec, class_names, implied_task, task_traits
from fl_core.job.text import CHARACTERS


def with_implied(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """The job as it was typed, with the keys that go without saying."""
    task = str(value_in(given, "task") or "classification").strip().lower()
    outputs = _implied_outputs(given, task)
    if outputs and not value_in(given, "classes"):
        given = {**given, key_in(given, "classes") or "classes": outputs}
    table = value_in(given, "table")
    if outputs or task != "classification" or value_in(table, "text") is not None:
        # The default attack suits only a classifier of numbers.
        given = _with_null(given, "evaluation", "attack")
    if table is not None and (
        task_traits(task).labels == "marks" or value_in(table, "time") or value_in(table, "event")
    ):
        given = _with_null(given, "table", "label")
    return given


def _implied_outputs(given: Mapping[str, Any], task: str) -> int | None:
    vocabulary = value_in(given, "vocabulary")
    survival = value_in(given, "survival")
    if value_in(given, "regression") is not None:
        return 1
    if vocabulary is not None or str(value_in(value_in(given, "model"), "name")).strip().lower() == "lstm":
        return len(vocabulary if isinstance(vocabulary, list | tuple) else CHARACTERS)
    if survival is not None:
        try:
            return Survival.model_validate(survival).intervals
        except ValidationError:
            # The section reports its own fault, and `classes` should not be blamed too.
            return 1
    return None if task in BUILT_IN_TASKS and task_traits(task).key == "classes" else 1


def _with_null(given: Mapping[str, Any], name: str, key: str) -> Mapping[str, Any]:
    section = value_in(given, name) or {}
    if not isinstance(section, Mapping) or key_in(section, key) is not None:
        return given
    return {**given, key_in(given, name) or name: {**section, key: None}}


def require_agreement(task: TaskSpec, framing: Framing, images: Images) -> None:
    """Raises ValueError, for the schema to report."""
    _require_one_description(task)
    if task.vocabulary:
        _require_text(task, task.vocabulary, framing)
    if framing.table:
        _require_table(task, framing)
    if framing.labels == "mask":
        _require_masks(task)
    elif task.segmentation:
        raise ValueError("segmentation applies only to task: segmentation; add that, or remove it")
    is_cropped = images.crop or (images.resize and sides(images.resize) != task.input_shape[1:])
    if framing.labels in ("mask", "any") and is_cropped:
        raise ValueError(
            f"task: {task.name} scales the whole image to model.input, so that no label is cropped away; "
            "give that size as images.resize, or leave out resize and crop"
        )
    if task.is_built_in and (task.options != "{}" or task.package):
        raise ValueError(f"task_options and task_package are for an installed task, and {task.name} is built in")


def _require_one_description(task: TaskSpec) -> None:
    needed = task_traits(task.name).key
    given = task_traits(implied_task(task.regression, task.vocabulary, task.survival)).key
    if task.survival and (task.regression or task.vocabulary):
        key = "regression" if task.regression else "vocabulary"
        raise ValueError(f"survival says what the model answers, so remove {key}")
    if task.survival and task.classes != task.survival.intervals:
        raise ValueError("survival says what the model answers, so remove classes")
    if needed != given and given == "classes":
        raise ValueError(f"task: {task.name} is described by {needed}, and the job has none; add it")
    if needed != given:
        raise ValueError(f"task: {task.name} is described by {needed}, and the job gives {given}; change one")
    if task.is_built_in and not task.survival and (task.classes == 1) != (task.regression is not None):
        raise ValueError("give either regression, or classes: at least two names, or a count of 2 or more")


def _require_text(task: TaskSpec, tokens: tuple[str, ...], framing: Framing) -> None:
    if task.regression or framing.table or len(task.input_shape) != 1:
        raise ValueError("a job on text has a model.input of [tokens], and no regression or table")
    if task.classes != len(tokens):
        raise ValueError(f"a job on text predicts one of its vocabulary's {len(tokens)} tokens; remove classes")
    if len(set(tokens)) < len(tokens):
        raise ValueError(f"the vocabulary has {Counter(tokens).most_common(1)[0][0]!r} twice; keep one")


def _require_table(task: TaskSpec, framing: Framing) -> None:
    if (table := framing.table) is None:
        return
    if framing.labels == "mask":
        raise ValueError("task: segmentation is for images, and the job has a table; remove one")
    if table.columns and task.input_shape != (table.width,):
        raise ValueError(f"the table's columns make a model.input of [{table.width}]; remove model.input")
    if (framing.labels == "outcome") != (table.time is not None):
        raise ValueError("table.time and table.event name the columns of task: survival; give all three, or none")
    if framing.labels not in ("marks", "outcome") and table.label is None:
        raise ValueError(f"task: {task.name} needs table.label")
    if framing.labels == "marks" and table.label is None:
        names = [column_name(name) for name in (*framing.classes, *table.input_columns)]
        if not framing.classes or len(set(names)) < len(names):
            raise ValueError("without table.label, each class names a column of its own, which is not an input too")


def _require_masks(task: TaskSpec) -> None:
    if len(task.input_shape) not in (3, 4):
        raise ValueError("task: segmentation needs a model.input of [channels, height, width], or one with a depth")
    if len(class_names(task.classes)) > MAX_MASK_CLASSES:
        raise ValueError(f"task: segmentation has at most {MAX_MASK_CLASSES} classes, with the background")
