"""The site's data and torch, as the participant sees them.

Its profile of a job comes from the card alone. Its work takes a time, and raises errors, that do not depend on any
record: see `preparation`, `local_training` and `_on_records_or_blanks`.
"""

import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from fl_client.protocol.effects import Profile, Score, Train, Work
from fl_client.training import derivation, objectives
from fl_client.training.attack_tuning import AttackTuner, split_for_validation
from fl_client.training.derivation import Derived
from fl_client.training.describing import described
from fl_client.training.features import StoppedError
from fl_client.training.fixed_time import REAL_CLOCK, Clock
from fl_client.training.local_training import LocalTraining
from fl_client.training.preparation import Prepared, in_fixed_time, prepare, prepare_in_fixed_time, trained_on
from fl_client.training.records import Records, largest_micro_batch
from fl_client.training.regularisers.batch import Regulariser
from fl_client.training.regularisers.factorisation import Factorisation
from fl_client.training.regularisers.graph_propagation import GraphPropagation
from fl_client.training.regularisers.propagation import Propagation
from fl_client.training.scoring import tally_of
from fl_core.base.arrays import Floats, Integers
from fl_core.base.errors import InputError, ShieldwallError, StorageError, printable
from fl_core.data.holdings import Holdings
from fl_core.data.sources import Source
from fl_core.job.schema import Job
from fl_core.learning import kernels
from fl_core.learning.algorithms.table import algorithm_of
from fl_core.learning.attacks.evasion import Attack
from fl_core.learning.cudnn import reproducible
from fl_core.learning.devices import is_out_of_memory, suitable_threads, without_subnormals
from fl_core.learning.features.cut import Cut, cut_of
from fl_core.learning.models import buffers, factory, flat, own_check
from fl_core.learning.models.architectures import BUILT_IN
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.privacy.shared_step import SharedStep
from fl_core.review.vetting import vet
from fl_core.vectors import batch_statistics
from fl_core.vectors.weights import NO_WEIGHTS, Layout

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Carried:
    """All that a learner takes from one round of a job to the next. A restart loses it."""

    job: Job | None = None
    tuner: AttackTuner | None = None
    private_heads: Floats | None = dataclasses.field(default=None, repr=False)
    derived: Derived | None = None
    trials: dict[Hashable, int] = dataclasses.field(default_factory=dict)


class TorchLearner:
    def __init__(
        self,
        data: Holdings | Source,
        *,
        device: str = "cpu",
        build: factory.Builder = factory.build,
        clock: Clock | None = REAL_CLOCK,
    ) -> None:
        """Without a clock, it does none of the work whose only use is to fix its time. That is for a simulation."""
        self.holdings = data if isinstance(data, Holdings) else Holdings(data)
        self.carried = Carried()
        self._device = device
        self._build = build
        self._clock = clock
        self._micro_batch_sizes: dict[Job, int] = {}
        self.profile = functools.lru_cache(maxsize=8)(self._profile)
        self.prepared = functools.lru_cache(maxsize=2)(self._prepare)
        self._described = functools.lru_cache(maxsize=2)(self._describe)

    def _profile(self, job: Job) -> Profile:
        card = self.holdings.card
        if problem := vet(job, card).misfit:
            raise InputError(problem)
        if not job.has_model:
            return self._profile_of_statistics(job)
        layout = self._checked_layout(job)
        count = trained_on(card, job)
        validating = len(split_for_validation(job, count)[1])

        def pixel_moments() -> tuple[float, float]:
            return self.prepared(job).pixel_moments()

        return Profile(
            count,
            layout.parameters,
            layout.size,
            pixel_moments,
            layout.statistics,
            layout.digest,
            validating,
            derives=self._derives(job),
            max_records_per_person=card.max_records_per_person,
            shapes=layout.shapes,
        )

    def _profile_of_statistics(self, job: Job) -> Profile:
        def ready_records() -> tuple[float, float]:
            self._described(job)
            return 0.0, 0.0

        card = self.holdings.card
        most = card.max_records_per_person
        return Profile(
            trained_on(card, job), 0, 0, ready_records, layout_digest=NO_WEIGHTS.digest, max_records_per_person=most
        )

    def _derives(self, job: Job) -> bool:
        return job.framing.takes_texts or self._cut(job) is not None

    def _cut(self, job: Job) -> Cut | None:
        # A site's own reader may give something new each time. A model that is run once gains nothing.
        return None if self.holdings.has_reader or not job.trains else cut_of(job, self._build)

    def _checked_layout(self, job: Job) -> Layout:
        try:
            model = factory.build_checked(job, self._build)
            if algorithm_of(job).reads_representation:
                objectives.require_representation(model, job)
        except InputError as error:
            is_own_task = not job.task_spec.is_built_in and self._clock is not None
            if self._build is not factory.build or not (factory.is_installed(job.model) or is_own_task):
                raise
            # It may quote the site's own code, and whatever paths that has in it.
            log.error("The model of '%s' cannot be used: %s", printable(job.name), error)
            own = f"'{job.model.name}'" + f" and '{job.task}'" * is_own_task
            raise InputError(f"model: the site's {own} cannot do the job; its log has the cause.") from None
        return flat.layout_of(model)

    def _prepare(self, job: Job) -> Prepared:
        if self._clock is None:
            return prepare(self.holdings, job, self._device)
        with _as_a_fault_of_the_machine():
            return prepare_in_fixed_time(self.holdings, job, self._device, self._clock)

    def _describe(self, job: Job) -> Integers:
        if self._clock is None:
            return described(self.holdings, job)
        with _as_a_fault_of_the_machine():
            return in_fixed_time(lambda some, _: described(some, job), self.holdings, job, self._clock)

    def derive(self, job: Job, weights: Floats, stopped: Callable[[], bool]) -> None:
        """Ahead of a round, which would otherwise do it before its first step."""
        with contextlib.suppress(StoppedError):
            self._derived(job, weights, stopped)

    def _derived(self, job: Job, weights: Floats, stopped: Callable[[], bool]) -> Derived | None:
        """None for a job that derives nothing. Frozen values that have changed are a new front."""
        derived = self.carried.derived
        if not self._derives(job):
            derived = None
        elif derived and derived.serves(job, weights):
            return derived
        else:
            prepared = self.prepared(job)
            with suitable_threads(len(weights)), without_subnormals(), reproducible(self._device):
                model = self._whole_model(job, weights)
                derived = Derived.of(job, flat.layout_of(model), weights)
                derived = derivation.with_tokens(derived, prepared, model, self._clock)
                if cut := self._cut(job):
                    derived = derivation.with_features(derived, prepared, model, cut, self.holdings, stopped)
        derivation.drop_withdrawn(self.holdings)
        self.carried = dataclasses.replace(self.carried, derived=derived)
        return derived

    def _inputs_and_model(
        self, work: Work, stopped: Callable[[], bool], *, is_attacked: bool
    ) -> tuple[Prepared, Callable[[], nn.Module]]:
        """The records and the whole model, or their features and its back."""
        job = work.job
        self._require_as_charged(work)
        prepared = self.prepared(job)
        derived = self._derived(job, work.weights, stopped)
        if derived and derived.features and not is_attacked and (cut := self._cut(job)):
            tensors = derived.layout.split(work.weights)
            return prepared.with_inputs(*derived.features), lambda: cut.back.loaded(tensors).to(self._device)
        if derived and derived.tokens:
            prepared = prepared.with_inputs(*derived.tokens)
        return prepared, lambda: self._whole_model(job, work.weights)

    def _require_as_charged(self, work: Work) -> None:
        """The files may have been read again since the round was priced."""
        charged = work.max_records_per_person
        if charged and not (self.holdings.max_records_per_person or math.inf) <= charged:
            raise InputError("max_records_per_person has been raised or removed since the round was paid for.")

    def train(self, work: Train, stopped: Callable[[], bool]) -> Floats:
        job = work.job
        if self.carried.job != job:
            tuner = AttackTuner(job, job.adversarial) if job.adversarial else None
            self.carried = Carried(job, tuner, derived=self.carried.derived)
        try:
            prepared, make_model = self._inputs_and_model(work, stopped, is_attacked=bool(job.adversarial))
        except StoppedError:
            return np.zeros(0, np.float32)
        update = self._on_records_or_blanks(work, prepared, make_model, functools.partial(self._update, work, stopped))
        # One line either way, since writing it takes time.
        if np.isfinite(update).all():
            log.log(logging.INFO if self._clock else logging.DEBUG, "Round %d has been trained.", work.round)
        else:
            log.warning(
                "Round %d has diverged, and this site adds nothing. The job needs a lower learning rate.", work.round
            )
        return update

    def score(self, work: Score, stopped: Callable[[], bool]) -> Integers:
        if not work.job.has_model:
            self._require_as_charged(work)
            return self._described(work.job)

        def attempt(prepared: Prepared, model: nn.Module, micro_batch_size: int) -> Integers:
            return tally_of(model, prepared, work, micro_batch_size, stopped)

        try:
            prepared, make_model = self._inputs_and_model(work, stopped, is_attacked=bool(work.job.evaluation.attack))
        except StoppedError:
            return np.zeros(0, np.int64)
        return self._on_records_or_blanks(work, prepared, make_model, attempt)

    def _on_records_or_blanks(
        self,
        work: Work,
        prepared: Prepared,
        make_model: Callable[[], nn.Module],
        attempt: Callable[[Prepared, nn.Module, int], T],
    ) -> T:
        """An error is passed on only if blank records meet one too, since it then says nothing of the real ones.

        Otherwise the blanks' result stands in, with any noise that it would have had. No charge covers the loss of the
        other records, or the longer time. No built-in model raises such an error.
        """
        try:
            return self._within_memory(work, make_model, functools.partial(attempt, prepared))
        except StorageError:
            raise
        except Exception as error:  # a site's own model can fail in any way
            if self._clock is None:
                raise
            log.error("The work failed, and is done again on blank records: %s", error, exc_info=True)
        return self._within_memory(work, make_model, functools.partial(attempt, prepared.blank(work.job)))

    def _update(
        self, work: Train, stopped: Callable[[], bool], prepared: Prepared, model: nn.Module, micro_batch_size: int
    ) -> Floats:
        job = work.job
        prepared = prepared.for_round(job, work.seed)
        records = prepared.train
        rows, validating = split_for_validation(job, len(records))
        count = len(np.unique(np.asarray(records.data.people))) if mechanism_of(job).counts_people else len(rows)
        attack = self._attack(model.eval(), records, work, count, validating[:micro_batch_size])
        labelled = (records, rows)
        terms: list[Regulariser] = []
        pirf = None
        if job.pirf:
            kept = self.carried.private_heads if work.version else None
            pirf = Factorisation(job, job.pirf, model, labelled, prepared.attribute, kept, micro_batch_size)
            terms.append(pirf)
        if job.ngpa and job.ngpa.graph and prepared.unlabelled:
            terms.append(GraphPropagation(work, job.ngpa.graph, model, labelled, prepared.unlabelled, micro_batch_size))
        elif job.ngpa and not job.ngpa.graph:
            terms.append(Propagation(work, job.ngpa, model, labelled, prepared.unlabelled, micro_batch_size))
        # The same draws each time: a retry with new ones would favour the samples that fit in memory.
        again = dataclasses.replace(work, rng=work.rng.twin())
        pads = self._clock is not None
        training = LocalTraining(model, records, again, attack, micro_batch_size, terms, pads, self.carried.trials)
        if isinstance(work.dp_sgd, SharedStep):
            return -training.gradient_sum(work.dp_sgd, stopped)
        snapshot = buffers.Snapshot(model)
        training.run(rows, stopped)
        # A site may not tell what its records did, so there a change that the trials missed is just dropped.
        if self._clock is None and (changed := snapshot.changed()):
            raise own_check.changes_in_use(model, changed[0])
        self.carried = dataclasses.replace(self.carried, private_heads=pirf.finish() if pirf else None)
        layout = flat.layout_of(model)
        weights = flat.weights_of(model)
        trained = slice(layout.parameters)
        shared = slice(layout.parameters, layout.moving)
        change = batch_statistics.change_between(work.weights[shared], weights[shared])
        return np.concatenate([weights[trained] - work.weights[trained], change])

    def _within_memory(
        self, work: Work, make_model: Callable[[], nn.Module], attempt: Callable[[nn.Module, int], T]
    ) -> T:
        """After running out of memory it starts again, with half as many records at a time for the rest of the job."""
        job = work.job
        while True:
            micro_batch_size = self._micro_batch_sizes.get(job, largest_micro_batch(job))
            try:
                with suitable_threads(len(work.weights)), without_subnormals():
                    return attempt(_seeded(make_model(), work.seed), micro_batch_size)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if micro_batch_size == 1:
                    raise InputError("The device runs out of memory on one record. Free some.") from None
            # Outside the handler, whose traceback holds the tensors.
            torch.cuda.empty_cache()
            if job.training.sample_rate is None:
                micro_batch_size = min(micro_batch_size, job.training.batch_size)
            self._micro_batch_sizes = {job: max(1, micro_batch_size // 2)}
            log.warning("Out of memory. Starting the round again, %d records at a time.", self._micro_batch_sizes[job])

    def _whole_model(self, job: Job, weights: Floats) -> nn.Module:
        model = factory.of_job(job, self._build)
        flat.load_weights(model, weights)
        if buffers.not_floating(model):
            factory.require_records_apart(job, model)
        model.to(self._device)
        built_in = self._build is factory.build and job.model.name in BUILT_IN
        if built_in and not mechanism_of(job).clips_records and kernels.gains_from_channels_last(model):
            kernels.channels_last(model)
        return model

    def _attack(self, model: nn.Module, records: Records, work: Train, count: int, held_out: Integers) -> Attack | None:
        if (tuner := self.carried.tuner) is None or work.radius is None:
            return None
        validation = None
        if len(held_out):
            validation = (*records.batch(held_out), torch.from_numpy(records.known[held_out]).to(self._device))
        attack = tuner.tune(model, work.radius, count, validation, self._micro_batch_sizes.get(work.job))
        log.debug("Round %d is attacked with %s.", work.round, attack)
        return attack if self._clock else dataclasses.replace(attack, idle_steps=0)


@contextlib.contextmanager
def _as_a_fault_of_the_machine() -> Iterator[None]:
    try:
        yield
    except (ShieldwallError, OSError) as error:
        log.error("The data cannot be prepared: %s", error)
        raise StorageError(str(error)) from None


def _seeded(model: nn.Module, seed: int) -> nn.Module:
    """After the model is made, since that draws numbers too."""
    if next(model.parameters()).is_cpu:
        # Seeding every device takes as long as a small round.
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
    return model
