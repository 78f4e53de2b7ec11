"""What a job's model takes and answers, in words.

They come from the job alone, since an installed task's package may be gone long before its card is read.
"""

from typing_extensions import assert_never

from dashboard.model_card.card import TaskSummary
from fl_core.base.errors import InputError
from fl_core.job.schema import Job
from fl_core.job.sections.table import Column, Table
from fl_core.job.tasks import class_names, task_traits

_MOST_LISTED = 30


def task_summary(job: Job) -> TaskSummary:
    return TaskSummary(
        name=job.task_spec.name,
        takes=_takes(job),
        answers=_answers(job),
        input_shape=job.model.input,
        columns=job.table.input_columns if job.table else (),
        classes=_classes(job),
    )


def _classes(job: Job) -> tuple[str, ...]:
    if task_traits(job.task_spec.name).key != "classes":
        return ()
    if job.classes == 1 and not job.task_spec.is_built_in:
        return ()
    return class_names(job.classes)


def _takes(job: Job) -> str:
    shape = job.model.input
    if job.table:
        return _row(job.table, shape)
    if job.tokens:
        return f"A window of {shape[0]:,} tokens of text."
    scale = "with values from 0 to 1"
    if window := job.images.window:
        scale = f"in which {window[0]:g} and {window[1]:g} in the file's own units become 0 and 1"
    if job.framing.takes_images:
        colour = "grey" if shape[0] == 1 else "colour"
        return f"A {colour} image that is {shape[1]} pixels high and {shape[2]} wide, {scale}."
    if job.framing.takes_volumes:
        return f"A volume of {_sides(shape[1:])} voxels, {scale}."
    return f"An array of {_sides(shape)} numbers."


def _row(table: Table, shape: tuple[int, ...]) -> str:
    if table.text:
        return f"The text in a table's column “{table.text}”, up to {shape[0]:,} tokens."
    words = f"A row of a table, with the columns {_listed([_column(column) for column in table.columns])}."
    if table.keeps_missing:
        return f"{words} A cell may be missing."
    return f"{words} It was not trained on rows with a missing cell."


def _column(column: Column) -> str:
    if column.range:
        return f"“{column.name}” ({column.range[0]:g} to {column.range[1]:g})"
    return f"“{column.name}” ({_names(column.values or ())})"


def _answers(job: Job) -> str:
    spec = job.task_spec
    match labels := task_traits(spec.name).labels:
        case "name" if job.tokens:
            return f"The token that comes next, of a vocabulary of {job.class_count:,}."
        case "name":
            return f"One of {job.class_count:,} classes: {_names(_classes(job))}."
        case "marks":
            return f"Any number of {job.class_count:,} classes, each with its own probability: {_names(_classes(job))}."
        case "mask":
            return f"A class for each pixel or voxel, of which the first is the background: {_names(_classes(job))}."
        case "number":
            return _regression_answers(job)
        case "outcome":
            return _survival_answers(job)
        case "any":
            return _installed_answers(job)
        case _:
            assert_never(labels)


def _regression_answers(job: Job) -> str:
    if job.regression is None:
        raise InputError("A regression needs regression.range.")
    low, high = job.regression.range
    words = f"A number. It was trained on labels from {low:g} to {high:g}"
    if job.table:
        return f"{words}, in the column “{job.table.label}”."
    return f"{words}."


def _survival_answers(job: Job) -> str:
    if job.survival is None:
        raise InputError("task: survival needs survival.horizon.")
    return (
        f"The chance of the event in each of {job.survival.intervals:,} equal intervals, for someone who has reached "
        f"that interval, up to a time of {job.survival.horizon:g} in the data's own units."
    )


def _installed_answers(job: Job) -> str:
    words = f"What the installed task “{job.task}” defines."
    if job.task_package:
        words += f" Its package is {job.task_package}."
    if classes := _classes(job):
        words += f" The job's classes are {_names(classes)}."
    return words


def _sides(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))


def _names(names: tuple[str, ...]) -> str:
    return _listed([f"“{name}”" for name in names])


def _listed(items: list[str]) -> str:
    """The job file, which the card also holds, has them all."""
    listed = ", ".join(items[:_MOST_LISTED])
    if len(items) > _MOST_LISTED:
        return f"{listed} and {len(items) - _MOST_LISTED:,} more"
    return listed
