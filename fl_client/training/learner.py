"""The site's data and torch, as the participant sees them."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from fl_client.protocol.effects import Profile, Score, Train, Work
from fl_client.training import objectives
from fl_client.training.attack_tuning import AttackTuner, split_for_validation
from fl_client.training.local_training import LocalTraining
from fl_client.training.records import Records
from fl_client.training.regularisers.batch import Regulariser
from fl_client.training.regularisers.factorisation import Factorisation
from fl_client.training.regularisers.propagation import Propagation
from fl_client.training.scoring import tally_of
from fl_core.base.arrays import Floats, Integers
from fl_core.base.errors import InputError
from fl_core.data import sensitive
from fl_core.data.dataset import UNKNOWN_LABEL, Dataset
from fl_core.data.readers import Source
from fl_core.data.tables.sheets import Sheet
from fl_core.job.schema import Job
from fl_core.learning import kernels
from fl_core.learning.algorithms.table import algorithm_of
from fl_core.learning.attacks.evasion import Attack
from fl_core.learning.devices import suitable_threads, without_subnormals
from fl_core.learning.models import factory, flat
from fl_core.learning.models.architectures import BUILT_IN
from fl_core.learning.tasks.table import task_of
from fl_core.privacy import contrast
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.vectors import batch_statistics

log = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_MICRO_BATCH = 1024
_MAX_MICRO_BATCH_VALUES = 1 << 24


@dataclasses.dataclass(frozen=True)
class Carried:
    """All that a learner takes from one round of a job to the next. A restart loses it."""

    job: Job | None = None
    tuner: AttackTuner | None = None
    private_heads: Floats | None = dataclasses.field(default=None, repr=False)


class TorchLearner:
    """Without `held_out`, a job that evaluates at the sites takes a tenth of `data` for that."""

    def __init__(
        self,
        data: Source,
        *,
        held_out: Source | None = None,
        unlabelled: Source | None = None,
        label_map: Mapping[str, str] | None = None,
        device: str = "cpu",
        build: factory.Builder = factory.build,
    ) -> None:
        self._data, self._held_out, self._label_map = data, held_out, label_map or {}
        self._unlabelled_data, self._device, self._build = unlabelled, device, build
        self.carried = Carried()
        self._micro_batch_sizes: dict[Job, int] = {}
        self.profile = functools.lru_cache(maxsize=8)(self._profile)
        self._records = functools.lru_cache(maxsize=2)(self._fit)
        self._unlabelled = functools.lru_cache(maxsize=2)(self._fit_unlabelled)
        self._attribute = functools.lru_cache(maxsize=2)(self._fit_attribute)

    def _fit(self, job: Job) -> tuple[Records, Records]:
        """The records to train on, and those to evaluate on."""
        data = _framed(self._data, job)
        if not job.evaluates_at_clients:
            held_out = data.take(slice(0))
        elif self._held_out:
            held_out = _framed(self._held_out, job)
        else:
            data, held_out = data.with_a_tenth_held_out()
        return self._labelled(data, job), self._labelled(held_out, job)

    def _fit_unlabelled(self, job: Job) -> Records | None:
        if job.ngpa is None or not self._unlabelled_data:
            return None
        try:
            data = self._unlabelled_data.framed(job.framing)
        except InputError as error:
            log.warning("--aux-data does not fit '%s': %s", job.name, error)
            return None
        return Records(data, np.full(len(data), UNKNOWN_LABEL), job.model.input, self._device)

    def _fit_attribute(self, job: Job) -> Integers:
        records = self._records(job)[0]
        if not (job.pirf and job.pirf.reads_attribute):
            return np.full(len(records.labels), UNKNOWN_LABEL)
        return np.where(records.labels == UNKNOWN_LABEL, UNKNOWN_LABEL, sensitive.categories(records.data, "pirf"))

    def _labelled(self, data: Dataset, job: Job) -> Records:
        # A record of an unknown class is worked on like any other, and given no weight. A refusal, or a
        # quicker answer, would tell the coordinator what classes this site holds, outside any charge.
        labels = task_of(job).targets(data, self._label_map) if len(data) else np.zeros(0, np.int64)
        if (labels == UNKNOWN_LABEL).any():
            log.warning("%s They add nothing to '%s'.", data.describe_unknown(labels), job.name)
        return Records(data, labels, job.model.input, self._device)

    def _profile(self, job: Job) -> Profile:
        layout = flat.layout_of(model := factory.build_checked(job, self._build))
        if algorithm_of(job).reads_representation:
            objectives.require_representation(model, job)
        # Warnings and no refusals: the coordinator would learn from those what the site holds.
        if job.ngpa and self._unlabelled(job) is None:
            log.warning("'%s' uses unlabelled images, and this site has none. Give them with --aux-data.", job.name)
        if job.pirf and job.pirf.reads_attribute and len(set(self._attribute(job)) - {UNKNOWN_LABEL}) < 2:
            log.warning("The sensitive attribute does not vary here, so this site does nothing to hide it.")
        records, sums = self._records(job)[0], np.zeros(2)
        if job.adversarial and job.adversarial.radius_scale:
            for rows in records.chunks(_largest_micro_batch(job)):
                sums += (records.labels[rows] != UNKNOWN_LABEL) @ contrast.moments(records.data.pixels(rows))
        moments = (float(sums[0]), float(sums[1]))
        count = len(records.labels)
        validating = len(split_for_validation(job, count)[1])
        return Profile(count, layout.parameters, layout.size, moments, layout.statistics, layout.digest, validating)

    def train(self, work: Train, stopped: Callable[[], bool]) -> Floats:
        job, records = work.job, self._records(work.job)[0]
        if job.privacy is None and (records.labels == UNKNOWN_LABEL).all():
            raise InputError("No record has a label that the job knows. Map them with the policy's label_map.")
        rows, held_out = split_for_validation(job, len(records.labels))
        if self.carried.job != job:
            self.carried = Carried(job, AttackTuner(job, job.adversarial) if job.adversarial else None)

        def attempt(model: nn.Module, micro_batch_size: int) -> Floats:
            attack = self._attack(model.eval(), records, work, len(rows), held_out[:micro_batch_size])
            # The same draws each time: a retry with new ones would favour the samples that fit in memory.
            again = dataclasses.replace(work, rng=work.rng.twin())
            labelled, kept = (records, rows), self.carried.private_heads if work.version else None
            pirf = (
                Factorisation(job, job.pirf, model, labelled, self._attribute(job), kept, micro_batch_size)
                if job.pirf
                else None
            )
            terms: list[Regulariser] = [pirf] if pirf else []
            if job.ngpa:
                terms.append(Propagation(work, job.ngpa, model, labelled, self._unlabelled(job), micro_batch_size))
            LocalTraining(model, records, again, attack, micro_batch_size, terms).run(rows, stopped)
            self.carried = dataclasses.replace(self.carried, private_heads=pirf.finish() if pirf else None)
            layout, weights = flat.layout_of(model), flat.weights_of(model)
            trained, shared = slice(layout.parameters), slice(layout.parameters, layout.moving)
            change = batch_statistics.change_between(work.weights[shared], weights[shared])
            return np.concatenate([weights[trained] - work.weights[trained], change])

        return self._within_memory(work, attempt)

    def score(self, work: Score, stopped: Callable[[], bool]) -> Integers:
        records = self._records(work.job)[1]
        return self._within_memory(
            work, lambda model, micro_batch_size: tally_of(model, records, work, micro_batch_size, stopped)
        )

    def _within_memory(self, work: Work, attempt: Callable[[nn.Module, int], T]) -> T:
        """After running out of memory it starts again, with half as many records at a time for the rest of the job."""
        job = work.job
        while True:
            micro_batch_size = self._micro_batch_sizes.get(job, _largest_micro_batch(job))
            try:
                with suitable_threads(len(work.weights)), without_subnormals():
                    return attempt(self._model(work), micro_batch_size)
            except torch.cuda.OutOfMemoryError:
                if micro_batch_size == 1:
                    raise InputError("The GPU runs out of memory on one record. Free some, or use the CPU.") from None
            # Outside the handler, whose traceback holds the tensors.
            torch.cuda.empty_cache()
            self._micro_batch_sizes = {job: max(1, min(micro_batch_size, job.training.batch_size) // 2)}
            log.warning("Out of memory. Starting the round again, %d records at a time.", self._micro_batch_sizes[job])

    def _model(self, work: Work) -> nn.Module:
        model = factory.of_job(work.job, self._build).to(self._device)
        flat.load_weights(model, work.weights)
        built_in = self._build is factory.build and work.job.model.name in BUILT_IN
        if built_in and not mechanism_of(work.job).clips_records and kernels.gains_from_channels_last(model):
            kernels.channels_last(model)
        torch.manual_seed(work.seed)
        return model

    def _attack(self, model: nn.Module, records: Records, work: Train, count: int, held_out: Integers) -> Attack | None:
        if (tuner := self.carried.tuner) is None or work.radius is None:
            return None
        held_out = held_out[records.labels[held_out] != UNKNOWN_LABEL]
        validation = records.batch(held_out) if len(held_out) else None
        attack = tuner.tune(model, work.radius, count, validation, self._micro_batch_sizes.get(work.job))
        log.debug("Round %d is attacked with %s.", work.round, attack)
        return attack


def _framed(source: Source, job: Job) -> Dataset:
    return source.framed_at_site(job.framing) if isinstance(source, Sheet) else source.framed(job.framing)


def _largest_micro_batch(job: Job) -> int:
    """The most records to hold at a time, until memory says otherwise."""
    return max(1, min(_MAX_MICRO_BATCH, _MAX_MICRO_BATCH_VALUES // int(np.prod(job.model.input))))
