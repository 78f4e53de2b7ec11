"""Trains a job's model on one holder's records with the daemon's own learner, and with no federation around it.

Noise, clipping, masks, compression and an algorithm's pull towards the other sites all exist for the sake of a
federation, so they are left out. What shapes the model stays: the optimiser, class weights, augmentation, adversarial
training, PIRF and NGPA.
"""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from fl_client.protocol.effects import Train
from fl_client.training import learner
from fl_client.training.learner import Carried, TorchLearner
from fl_client.training.records import Records
from fl_core.base.arrays import Floats
from fl_core.base.randomness import SecureRandom, derive_seed
from fl_core.data.dataset import Dataset
from fl_core.data.holdings import Holdings
from fl_core.job.schema import Job
from fl_core.job.sections.aggregation import Aggregation
from fl_core.job.sections.attacks import Evaluation
from fl_core.learning.evaluation import HeldOut, all_of, answered
from fl_core.learning.features.cut import cut_of
from fl_core.learning.models import factory, flat
from fl_core.learning.tasks.table import task_of
from fl_core.privacy import contrast
from fl_core.vectors import batch_statistics
from shieldwall.trained.at_home.schedules import Schedule

_NO_FEDERATION = {"privacy": None, "compression": None, "secure_aggregation": None, "aggregation": Aggregation()}


def without_federation(job: Job) -> Job:
    return job.model_copy(update=_NO_FEDERATION)


@dataclass(frozen=True)
class Setting:
    """All that stays the same from one trial to the next."""

    job: Job
    first_weights: Floats = field(repr=False)
    schedule: Schedule
    seed: int
    build: factory.Builder = factory.build
    unlabelled: Dataset | None = None
    label_map: Mapping[str, str] = field(default_factory=dict)
    device: str = "cpu"


@dataclass(frozen=True)
class Validation:
    """A model's figures on records that it was not trained on."""

    loss: float
    main_metric: float | None
    """None if those records cannot give it."""


class Solo:
    """For one set of records. Their tokens and features are worked out once, whatever the learning rate."""

    def __init__(self, setting: Setting, train: Dataset, validation: Dataset | None = None) -> None:
        self._setting = setting
        holdings = Holdings(train, validation, setting.unlabelled, label_map=setting.label_map)
        self._learner = TorchLearner(holdings, device=setting.device, build=setting.build, clock=None)
        # With no validation records of its own, the learner would otherwise set a tenth aside.
        self._evaluation = Evaluation(where="clients" if validation else "coordinator", attack=None)
        self._job = self._job_at(setting.job.training.learning_rate)
        with torch.random.fork_rng(devices=[]):
            self._layout = flat.layout_of(factory.of_job(self._job, setting.build))

    def _job_at(self, learning_rate: float) -> Job:
        job = self._setting.job
        schedule = self._setting.schedule
        changes = {
            "algorithm": "fedavg",
            "epochs": None,
            "steps": schedule.steps_a_round,
            "sample_rate": None,
            "batch_size": schedule.batch_size,
            "learning_rate": learning_rate,
            "schedule": "cosine",
        }
        training = job.training.model_copy(update=changes)
        sections = {"rounds": schedule.rounds, "training": training, "evaluation": self._evaluation}
        return without_federation(job).model_copy(update=sections)

    def rounds(self, learning_rate: float) -> Iterator[Floats]:
        """The weights after each round. It ends early if training diverges."""
        job = self._job = self._job_at(learning_rate)
        derived = self._learner.carried.derived
        self._learner.carried = Carried(derived=dataclasses.replace(derived, job=job) if derived else None)
        radius = self._radius()
        weights = self._setting.first_weights
        for version in range(job.rounds):
            seed = derive_seed(self._setting.seed, "alone", version)
            work = Train(job, version + 1, version, weights, seed, radius, dp_sgd=None, rng=SecureRandom())
            with _without_divergence_warnings(), torch.random.fork_rng(devices=[]), np.errstate(all="ignore"):
                weights = self._moved(weights, self._learner.train(work, lambda: False))
            if not np.isfinite(weights[: self._layout.moving]).all():
                return
            yield weights

    def _radius(self) -> float | None:
        if self._job.adversarial is None:
            return None
        prepared = self._learner.prepared(self._job)
        deviation = contrast.pixel_std(prepared.pixel_moments(), len(prepared.train))
        return contrast.attack_radius(self._job.adversarial, deviation)

    def _moved(self, weights: Floats, update: Floats) -> Floats:
        trained = slice(self._layout.parameters)
        shared = slice(self._layout.parameters, self._layout.moving)
        moved = weights.copy()
        moved[trained] += update[trained]
        moved[shared] = batch_statistics.changed(weights[shared], update[shared])
        return moved

    def validated(self, weights: Floats) -> Validation:
        """Of weights that `rounds` gave. A regression's metric is in the units of training."""
        task = task_of(self._job)
        with torch.random.fork_rng(devices=[]):
            model, records = self._model_and_validation_records(weights)
        test = HeldOut(task, records.data, records.targets.values, records.input_shape, records.device)
        losses = []
        batches = []
        for outputs, targets in answered(model.to(records.device), test):
            losses.append(task.losses(outputs, targets).float().cpu().numpy())
            batches.append(task.assess(outputs, targets))
        loss = np.average(np.concatenate(losses), weights=task.record_weights(records.targets, self._job.training))
        return Validation(float(loss), task.figures(all_of(batches)).get(task.main_metric))

    def _model_and_validation_records(self, weights: Floats) -> tuple[nn.Module, Records]:
        """Where the learner has kept the features of a frozen front, only the back is run."""
        prepared = self._learner.prepared(self._job)
        derived = self._learner.carried.derived
        if derived and derived.features and (cut := cut_of(self._job, self._setting.build)):
            return cut.back.loaded(self._layout.split(weights)), prepared.with_inputs(*derived.features).held_out
        model = factory.of_job(self._job, self._setting.build)
        flat.load_weights(model, weights)
        return model, prepared.held_out


@contextmanager
def _without_divergence_warnings() -> Iterator[None]:
    """The learner advises a lower learning rate, and here the rates that are too high are tried on purpose."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return "diverged" not in record.getMessage()

    learner.log.addFilter(is_wanted)
    try:
        yield
    finally:
        learner.log.removeFilter(is_wanted)
