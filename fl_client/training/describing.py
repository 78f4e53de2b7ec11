"""Counts a site's records for a statistics job. It reads the training part, and leaves any test part unseen.

All of it runs as the job's preparation, and so keeps that module's rules: no record raises an error, and the time is
fixed beforehand. Where the guarantee is for a person or a volume, one row of each is counted.
"""

import math
from collections.abc import Iterator

import numpy as np
from typing_extensions import assert_never

from fl_client.training.preparation import framed, one_for_each_unit
from fl_client.training.records import Records
from fl_core.base.arrays import Flags, Floats, Integers, in_parts
from fl_core.data.dataset import Dataset
from fl_core.data.holdings import Holdings
from fl_core.data.marks import UNASSESSED
from fl_core.data.streamed import in_memory, one_of
from fl_core.data.tables import observing
from fl_core.data.tables.sheets import Sheet
from fl_core.job.schema import Job
from fl_core.learning.tasks.table import task_of
from fl_core.learning.tasks.task import Targets
from fl_core.statistics.census import census_of, channels_of
from fl_core.statistics.variables import Observed, Variable

_MOST_PIXELS_AT_ONCE = 1 << 20


def described(holdings: Holdings, job: Job) -> Integers:
    """The site's exact tally."""
    census = census_of(job)
    source = holdings.train
    if isinstance(source, Sheet) and job.table:
        data, fits = observing.labels_alone(source, job.table, job.framing, holdings.label_map)
    else:
        data, some_fit = framed(source, job, holdings.label_map, [])
        fits = np.broadcast_to(some_fit, len(data))
    rows = _rows_counted(data, job)

    observed = []
    if isinstance(source, Sheet) and job.table:
        observed += [Observed(*observing.column_values(source, column)) for column in job.table.columns]
    if any(entry.section == "labels" for entry in census.entries):
        observed += _labels(data, fits, job, holdings)
    entries = [entry for entry in census.entries if entry.section != "pixels"]
    counted = [
        np.concatenate(entry.variable.count(Observed(own.values[rows], own.is_missing[rows])))
        for entry, own in zip(entries, observed, strict=True)
    ]
    if channels := channels_of(job):
        counted += _pixels(data, fits, rows, census.entries[-1].variable, channels)
    return census.tally(len(rows), counted)


def _rows_counted(data: Dataset, job: Job) -> Integers:
    places = np.arange(len(data))
    everything = Records(data, Targets(places, np.ones(len(data), np.bool_)), job.model.input, "cpu")
    return np.asarray(one_for_each_unit(everything, job).targets.values)


def _labels(data: Dataset, fits: Flags, job: Job, holdings: Holdings) -> Iterator[Observed]:
    """In the order of the census's entries."""
    targets = task_of(job).targets(data, holdings.label_map)

    def seen(values: Floats, is_assessed: Flags | bool = True) -> Observed:
        return Observed(np.where(fits & targets.known & is_assessed, values, np.nan), ~(fits & is_assessed))

    match kind := job.framing.labels:
        case "name":
            yield seen(np.asarray(targets.values))
        case "number":
            # A target has been clipped to the job's range.
            yield seen(data.values() if data.has_values else np.zeros(len(data)))
        case "outcome":
            yield from map(seen, np.asarray(targets.values).T)
        case "marks":
            yield from (seen(marks, marks != UNASSESSED) for marks in in_memory(targets.values).T)
        case "mask":
            classes = np.arange(job.class_count)
            holds = [np.isin(classes, one_of(targets.values, row)) for row in range(len(data))]
            yield from map(seen, np.array(holds).T)
        case "any":
            raise ValueError("the census has no entry for an installed task's labels")
        case _:
            assert_never(kind)


def _pixels(data: Dataset, fits: Flags, rows: Integers, variable: Variable, channels: int) -> list[Floats]:
    totals: list[Floats] = [np.zeros(sum(part.length for part in variable.parts)) for _ in range(channels)]
    for some in in_parts(rows, max(1, _MOST_PIXELS_AT_ONCE // math.prod(data.x.shape[1:]))):
        pixels = data.pixels(some).astype(np.float64).reshape(len(some), channels, -1)
        pixels = np.where(fits[some, None, None], pixels, np.nan)
        for channel, total in enumerate(totals):
            total += np.concatenate(variable.count(Observed(pixels[:, channel], np.zeros(len(some), np.bool_))))
    return totals
