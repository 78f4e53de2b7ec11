"""What a job does at a site and what leaves it, in words for the person who decides whether to take part."""

from collections.abc import Iterator

from fl_core.base.errors import refuse_unknown
from fl_core.base.plurals import counted
from fl_core.job.schema import Job
from fl_core.job.tasks import class_names
from fl_core.statistics.census import census_of, channels_of

_MOST_NAMED = 50


def purpose(job: Job) -> str:
    model = f"{job.model.name}, for {job.task_spec.name.replace('_', ' ')}"
    match job.kind:
        case "train":
            return f"It trains the model {model}, in {counted(job.rounds, 'round')}."
        case "evaluate":
            records = "held-out" if job.reads_held_out else "training"
            source = f"The coordinator says that the weights are from {job.model.init}, and the site cannot check that."
            return f"It scores the model {model}, on this site's {records} records. {source}"
        case "statistics":
            return "It describes the records of all of the sites together."
        case _:
            refuse_unknown("kind", job.kind)


def what_is_read(job: Job) -> str:
    data = f"The data set '{job.dataset}'" if job.dataset else "The site's data"
    if job.table:
        words = f"{data}, in the columns {_named([*job.table.input_columns, *job.framing.label_columns])}."
    elif job.tokens:
        words = f"{data}, as text."
    else:
        words = f"{data}, as records of {list(job.model.input)}."
    if isinstance(job.classes, tuple):
        words += f" The classes are {_named(list(class_names(job.classes)))}."
    return words


def what_leaves(job: Job) -> str:
    match job.kind:
        case "train":
            sent = "gradients summed over a sample of the records" if job.sums_gradients else "a change to the model"
            words = f"In each round, {sent}."
            if job.evaluates_at_clients:
                often = "once" if job.site_evaluations == 1 else f"{job.site_evaluations:,} times"
                words += f" Also counts of the model's answers, and its loss, {often}."
            return words
        case "evaluate":
            return "Once, counts of the model's answers and scores, against the true labels."
        case "statistics":
            return f"Once, {'; '.join(_counted(job))}."
        case _:
            refuse_unknown("kind", job.kind)


def _counted(job: Job) -> Iterator[str]:
    bins = counted(job.statistics.bins, "bin")
    yield "the number of records"
    if any(entry.section != "pixels" for entry in census_of(job).entries):
        yield "for each column and label, how many are missing and how many have each value"
        yield f"for numbers, their sum, the sum of their squares and a histogram of {bins}"
        if job.privacy is None and job.statistics.quantiles:
            yield "for the quantiles, how many records have each number, to three or four digits"
    if channels_of(job):
        yield f"for each channel, the pixels' mean, their mean square and a histogram of {bins}"


def _named(names: list[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + rest
