"""All that a statistics job counts, laid out as one tally. The tallies of several sites add up.

It follows from the job alone: every range, bin and value is the job's, and none is taken from the records. The parts
share the job's budget equally, so each further column adds noise to all of the others.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np
from typing_extensions import assert_never

from fl_core.base.arrays import Floats, Integers
from fl_core.base.errors import InputError
from fl_core.job.schema import Job
from fl_core.job.tasks import class_names
from fl_core.privacy.tally_noise import TallyNoise
from fl_core.statistics import estimates
from fl_core.statistics.parts import MAX_RECORDS, Cells, Part, Sum
from fl_core.statistics.summary import Summary
from fl_core.statistics.variables import Categories, Numbers, Pixels, Variable
from fl_core.vectors.codec import Codec
from fl_core.vectors.tally import LARGEST_SHARE, TallyPart, TallyShape

MAX_COUNTS = 1_000_000
MAX_CHANNELS = 64
NO_YES = ("no", "yes")
_PLAUSIBLE_DEVIATIONS = 8
# The variance that rounding its noise adds to a site's count.
_ROUNDING = 1 / 12
_RECORDS = Cells(1)

Section = Literal["columns", "labels", "pixels"]


@dataclass(frozen=True)
class Entry:
    section: Section
    name: str
    variable: Variable


@dataclass(frozen=True)
class Census:
    """Its parts are the number of records, and then each entry's."""

    entries: tuple[Entry, ...]

    @functools.cached_property
    def _parts(self) -> list[Part]:
        return [_RECORDS, *(part for entry in self.entries for part in entry.variable.parts)]

    @functools.cached_property
    def shape(self) -> TallyShape:
        share = min(LARGEST_SHARE, Fraction(1, len(self._parts)))
        return TallyShape([TallyPart(part.length, part.bound, 1, share) for part in self._parts])

    @property
    def codec(self) -> Codec:
        return self.shape.codec

    def tally(self, records: int, counted: Sequence[Floats]) -> Integers:
        """`counted` has what a site's records add to each entry, with its parts end to end."""
        return np.rint(np.concatenate([[records], *counted])).astype(np.int64)

    def is_possible(self, total: Integers, noise: TallyNoise | None, sites: int) -> bool:
        """It catches junk, and a sum that wrapped. A site that makes up consistent counts cannot be told apart."""
        sums = self._sums(total, noise, sites)
        records = sums[0]
        if not records.values[0] <= MAX_RECORDS:
            return False
        for part, own in zip(self._parts, sums, strict=True):
            slack = _PLAUSIBLE_DEVIATIONS * math.sqrt(len(own.values) * own.variance + records.variance)
            if isinstance(part, Cells):
                is_sound = abs(own.values.sum() - records.values[0]) <= slack and own.values.min() >= -slack
            else:
                is_sound = np.abs(own.values).max() <= records.values[0] + slack
            if not is_sound:
                return False
        return True

    def read(self, total: Integers, noise: TallyNoise | None, sites: int) -> Summary:
        sums = iter(self._sums(total, noise, sites))
        records = next(sums)
        summary = Summary(records=estimates.counts(records)[0])
        for entry in self.entries:
            own = [next(sums) for _ in entry.variable.parts]
            getattr(summary, entry.section)[entry.name] = entry.variable.read(own, records)
        return summary

    def _sums(self, total: Integers, noise: TallyNoise | None, sites: int) -> list[Sum]:
        laid_out = zip(self._parts, self.shape.parts, self.shape.split(total.astype(np.int64)), strict=True)
        if noise is None:
            return [part.decoded(own, 0.0) for part, _, own in laid_out]
        return [part.decoded(own, sites * (noise.variance(sized) + _ROUNDING)) for part, sized, own in laid_out]


@functools.lru_cache(maxsize=8)
def census_of(job: Job) -> Census:
    """Raises InputError if the job asks for what cannot be counted."""
    census = Census((*_columns(job), *_labels(job), *_pixels(job)))
    if census.shape.length > MAX_COUNTS:
        raise InputError(
            f"the statistics come to {census.shape.length:,} counts, and the limit is {MAX_COUNTS:,}. "
            "List fewer columns, lower statistics.bins, or set statistics.quantiles: []."
        )
    return census


def channels_of(job: Job) -> int:
    """Of the records that are described by their pixels. Rows of numbers count as one channel."""
    if job.table or job.tokens:
        return 0
    return job.model.input[0] if len(job.model.input) >= 3 else 1


def _numbers(job: Job, ends: tuple[float, float]) -> Numbers:
    return Numbers(ends, job.statistics, noised=job.privacy is not None)


def _columns(job: Job) -> Iterator[Entry]:
    for column in job.table.columns if job.table else ():
        variable = _numbers(job, column.range) if column.range else Categories(column.values or ())
        yield Entry("columns", column.name, variable)


def _labels(job: Job) -> Iterator[Entry]:
    """In the order of `fl_client.training.describing`."""
    if not job.has_labels or job.tokens:
        return
    if not job.task_spec.is_built_in:
        raise InputError(f"statistics cannot count the labels of task: {job.task}. Remove task and classes.")
    names = job.framing.label_columns
    match kind := job.framing.labels:
        case "name":
            yield Entry("labels", (*names, "class")[0], Categories(class_names(job.classes)))
        case "number":
            if job.regression:
                yield Entry("labels", (*names, "value")[0], _numbers(job, job.regression.range))
        case "outcome":
            time, event = names or ("time", "event")
            if job.survival:
                yield Entry("labels", time, _numbers(job, (0, job.survival.horizon)))
                yield Entry("labels", event, Categories(NO_YES))
        case "marks" | "mask":
            yield from (Entry("labels", name, Categories(NO_YES)) for name in class_names(job.classes))
        case "any":
            raise ValueError("only an installed task takes any label")
        case _:
            assert_never(kind)


def _pixels(job: Job) -> Iterator[Entry]:
    if (channels := channels_of(job)) > MAX_CHANNELS:
        raise InputError(f"statistics describe at most {MAX_CHANNELS} channels, and model.input has {channels}.")
    variable = Pixels(job.images.window or (0.0, 1.0), job.statistics, noised=job.privacy is not None)
    for channel in range(channels):
        yield Entry("pixels", f"channel {channel + 1}", variable)
