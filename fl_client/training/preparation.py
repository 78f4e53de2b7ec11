"""Readies a site's records for one job: parsing a table, resizing photos, and matching labels to the job's classes.

The coordinator writes the job, so it can make this work ask any question of the records, such as "has a row these
values?". Nothing that it can see may hold the answer. So:

- No record raises an error. One that does not fit stays, with no weight, and is trained on like any other.
- The work takes a fixed time, which is set beforehand by doing the same to a few records made up from the card.
- What did not fit is told only to the site's own log, within that time.
"""

import dataclasses
import functools
import logging
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import assert_never

from fl_client.training.fixed_time import Clock, fixed_time, timed
from fl_client.training.records import Records, largest_micro_batch, no_targets
from fl_core.base.arrays import Flags, Integers
from fl_core.base.errors import InputError, printable
from fl_core.data import sensitive
from fl_core.data.card import Card, roughly
from fl_core.data.dataset import UNKNOWN_LABEL, Dataset
from fl_core.data.fitting import misfit
from fl_core.data.holdings import Holdings
from fl_core.data.images import framing as image_framing
from fl_core.data.images.cache import ImageCache
from fl_core.data.images.photos import Photos
from fl_core.data.made_up import made_up
from fl_core.data.sources import Source, part_of
from fl_core.data.tables import framing as table_framing
from fl_core.data.tables.sheets import Sheet
from fl_core.job.schema import Job
from fl_core.learning.tasks.table import task_of
from fl_core.learning.tasks.task import Targets
from fl_core.privacy import contrast
from fl_core.privacy.mechanisms.table import mechanism_of

log = logging.getLogger(__name__)

T = TypeVar("T")

_MARGIN = 2
# Noise is far slower to decode than a photo is, and the card has rounded the size up.
_PHOTO_MARGIN = 1.25
_SPARE_SECONDS = 0.1


@dataclass(frozen=True)
class Prepared:
    train: Records
    held_out: Records
    unlabelled: Records | None
    attribute: Integers = field(repr=False)
    """PIRF's sensitive attribute, for each training record."""
    pixel_moments: Callable[[], tuple[float, float]] = field(repr=False)
    """They are worked out once. A simulation's workers never ask for them."""

    def blank(self, job: Job) -> "Prepared":
        """As many records, of which nothing is left."""
        task = task_of(job)
        unlabelled = self.unlabelled.blank(task) if self.unlabelled else None
        attribute = np.full(len(self.attribute), UNKNOWN_LABEL)
        return Prepared(self.train.blank(task), self.held_out.blank(task), unlabelled, attribute, lambda: (0.0, 0.0))

    def with_inputs(
        self, train: NDArray[Any], held_out: NDArray[Any], unlabelled: NDArray[Any] | None = None
    ) -> "Prepared":
        """The same records, as tokens or as features."""
        return dataclasses.replace(
            self,
            train=self.train.with_inputs(train),
            held_out=self.held_out.with_inputs(held_out),
            unlabelled=self.unlabelled.with_inputs(unlabelled) if self.unlabelled and unlabelled is not None else None,
        )

    def for_round(self, job: Job, seed: int) -> "Prepared":
        """Where the guarantee is for a record, a round sees one slice of each volume, so that it covers the volume."""
        if not (mechanism_of(job).clips_records and self.train.data.has_slices):
            return self
        rows = self.train.data.one_slice_of_each(np.random.default_rng([seed, 1]).integers)
        return dataclasses.replace(self, train=self.train.take(rows), attribute=self.attribute[rows])


def prepare_in_fixed_time(holdings: Holdings, job: Job, device: str, clock: Clock) -> Prepared:
    def work(some: Holdings, quietly: bool) -> Prepared:
        prepared = prepare(some, job, "cpu" if quietly else device, quietly=quietly)
        prepared.pixel_moments()
        return prepared

    return in_fixed_time(work, holdings, job, clock)


def in_fixed_time(work: Callable[[Holdings, bool], T], holdings: Holdings, job: Job, clock: Clock) -> T:
    """The work is also told whether its records are made up, in which case it logs nothing."""
    with ExitStack() as stack:
        seconds = _SPARE_SECONDS
        rehearsals = []
        for source in _sources_used(holdings, job):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            rehearsal = _Rehearsal(work, source, job, folder, clock)
            seconds += rehearsal.allowed_seconds()
            rehearsals.append(rehearsal)
        log.info("Preparing the data for '%s', which will take %.3g s.", printable(job.name), seconds)
        first = rehearsals[0]
        with fixed_time(seconds, clock, first.from_scratch, longest_busywork=first.seconds):
            return work(holdings, False)


def prepare(holdings: Holdings, job: Job, device: str, *, quietly: bool = False) -> Prepared:
    """The job has been vetted against the card."""
    notes: list[str] = []
    train = _records(holdings.train, job, holdings.label_map, device, notes)
    if not job.evaluates_at_clients:
        held_out = train.take(np.arange(0))
    elif not job.reads_held_out:
        held_out = train
    elif holdings.held_out:
        held_out = _records(holdings.held_out, job, holdings.label_map, device, notes)
    else:
        is_held_out = train.data.held_out_tenth(holdings.secret)
        held_out = train.take(np.flatnonzero(is_held_out))
        train = train.take(np.flatnonzero(~is_held_out))
    if not job.trains:
        train = train.take(np.arange(0))
    prepared = Prepared(
        train,
        one_for_each_unit(held_out, job),
        _unlabelled(holdings, job, device, notes),
        _attribute(train, job, notes),
        functools.cache(functools.partial(_pixel_moments, one_for_each_unit(train, job), job)),
    )
    if not quietly:
        for note in notes:
            log.warning("In '%s': %s", printable(job.name), printable(note))
    return prepared


def trained_on(card: Card, job: Job) -> int:
    """How many rows a round has to train on, or how many people, from the card alone."""
    if mechanism_of(job).counts_people:
        return (card.people or 0) - card.tenth_people * job.reads_held_out
    are_stacked = card.kind == "scans" and job.framing.takes_volumes
    if card.slices and not (are_stacked or mechanism_of(job).clips_records):
        return card.slices - card.tenth_slices * job.reads_held_out
    if card.rough_records and job.privacy:
        return card.rough_records[job.reads_held_out]
    return card.records - card.tenth * job.reads_held_out


def one_for_each_unit(records: Records, job: Job) -> Records:
    """A tally and the moments are noised for what one row can add, so a volume or a person may have only one."""
    mechanism = mechanism_of(job)
    if mechanism.counts_people:
        if records.data.people is None:
            raise InputError("The data no longer says whose each record is.")
        return records.take(records.data.representatives())
    if mechanism.clips_records and records.data.has_slices:
        return records.take(records.data.middle_slices())
    return records


class _Rehearsal:
    """Prepares a few made-up records in place of one source."""

    def __init__(
        self, work: Callable[[Holdings, bool], object], source: Source, job: Job, folder: Path, clock: Clock
    ) -> None:
        self._work = work
        self._source = source
        self._job = job
        self._clock = clock
        self._made_up = made_up(part_of(source), job.framing, folder)
        if part_of(source).people is not None:
            self._made_up = _each_a_person(self._made_up)
        self._run()  # the first time, Python loads and compiles what it needs
        self.seconds = timed(self.from_scratch, clock)

    def allowed_seconds(self) -> float:
        """For the real source. Photos that an earlier job has resized take less."""
        if not (isinstance(self._source, Photos) and isinstance(self._made_up, Photos)):
            part = part_of(self._source)
            count = len(self._source) if part.people is None else roughly(len(self._source))
            return _MARGIN * self.seconds * count / len(self._made_up)
        new = image_framing.undecoded_slices(self._source, self._job.framing)
        seconds = self.seconds * new + timed(self._run, self._clock) * (self._source.slices - new)
        return _PHOTO_MARGIN * seconds / self._made_up.slices

    def from_scratch(self) -> None:
        if isinstance(self._made_up, Photos):
            ImageCache(self._made_up.cache_path).keep_only((), self._job.framing)
        self._run()

    def _run(self) -> None:
        self._work(Holdings(self._made_up, secret=bytes(32)), True)


def _each_a_person(source: Source) -> Source:
    if isinstance(source, Photos):
        return dataclasses.replace(source, people={record.key: record.key for record in source.records()})
    return dataclasses.replace(source, people=np.arange(len(source)))


def _sources_used(holdings: Holdings, job: Job) -> list[Source]:
    sources = [holdings.train]
    if job.reads_held_out and holdings.held_out:
        sources.append(holdings.held_out)
    if holdings.unlabelled and _uses_unlabelled(holdings, job):
        sources.append(holdings.unlabelled)
    return sources


def _uses_unlabelled(holdings: Holdings, job: Job) -> bool:
    part = holdings.card.unlabelled
    return job.trains and job.ngpa is not None and part is not None and misfit(part, job.framing) is None


def framed(source: Source, job: Job, mapped: Iterable[str], notes: list[str]) -> tuple[Dataset, Flags | bool]:
    """Every record, and which of them fit, whatever their labels. `mapped` has the labels that the policy maps."""
    match source:
        case Dataset():
            return source.framed(job.framing), True
        case Sheet():
            return table_framing.framed_at_site(source, job.framing, also=mapped)
        case Photos():
            data, fits, damaged = image_framing.framed_at_site(source, job.framing)
            if damaged:
                notes.append(f"{len(damaged)} images cannot be used, such as {damaged[0].file}.")
            return data, fits
        case _:
            assert_never(source)


def _records(source: Source, job: Job, label_map: Mapping[str, str], device: str, notes: list[str]) -> Records:
    data, fits = framed(source, job, label_map, notes)
    # Every label is matched, so that this work too is the same whichever rows fit.
    targets = task_of(job).targets(data, label_map)
    targets = Targets(targets.values, targets.known & fits)
    if strays := np.count_nonzero(~targets.known):
        notes.append(f"{strays} of {len(data)} records add nothing. `shieldwall data check --job` says why.")
    return Records(data, targets, job.model.input, device, _places(source, data))


def _places(source: Source, data: Dataset) -> Integers:
    rows = np.arange(len(data))
    if not isinstance(source, Photos) or data.keys is None:
        return rows
    _, first_rows, photos = np.unique(data.keys, return_index=True, return_inverse=True)
    return rows - first_rows[photos]


def _unlabelled(holdings: Holdings, job: Job, device: str, notes: list[str]) -> Records | None:
    if holdings.unlabelled and _uses_unlabelled(holdings, job):
        data, _ = framed(holdings.unlabelled, job, (), notes)
        places = _places(holdings.unlabelled, data)
        return Records(data, no_targets(task_of(job), len(data)), job.model.input, device, places)
    if job.trains and job.ngpa:
        notes.append("It uses unlabelled images, and this site has none that fit. Give them with --aux-data.")
    return None


def _attribute(records: Records, job: Job, notes: list[str]) -> Integers:
    attribute = np.full(len(records), UNKNOWN_LABEL)
    if not (job.trains and job.pirf and job.pirf.reads_attribute):
        return attribute
    attribute = np.where(records.known, sensitive.categories(records.data, "pirf"), attribute)
    if len(set(attribute.tolist()) - {UNKNOWN_LABEL}) < 2:
        notes.append("The sensitive attribute does not vary here, so this site does nothing to hide it.")
    return attribute


def _pixel_moments(records: Records, job: Job) -> tuple[float, float]:
    sums = np.zeros(2)
    if job.adversarial and job.adversarial.radius_scale:
        for rows in records.chunks(largest_micro_batch(job)):
            sums += records.known[rows] @ contrast.moments(records.data.pixels(rows))
    return float(sums[0]), float(sums[1])
