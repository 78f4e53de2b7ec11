"""Trains on the site's data: plain SGD or DP-SGD, on mixed clean and attacked batches."""

import functools
import logging
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from fl_client import contrast
from fl_client.effects import Profile, Train
from fl_core.arrays import Flags, Floats, Integers
from fl_core.errors import InputError
from fl_core.job import Job, Training
from fl_core.learning import attacks, flat, models
from fl_core.learning.dataset import UNKNOWN_LABEL, Dataset
from fl_core.learning.devices import suitable_threads

log = logging.getLogger(__name__)

_RECORDS_AT_ONCE = 1024


class TorchLearner:
    def __init__(
        self,
        data: Dataset,
        *,
        label_map: Mapping[str, str] | None = None,
        device: str = "cpu",
        build: models.Builder = models.build,
    ) -> None:
        self._data, self._label_map, self._device, self._build = data, label_map or {}, device, build
        self.profile = functools.lru_cache(maxsize=8)(self._profile)

    def _profile(self, job: Job) -> Profile:
        self._data.require_shape(job.model.input)
        labels = self._data.labels(job.classes, self._label_map)
        layout = flat.layout_of(models.build_checked(job, self._build))
        # Such records still count, but add nothing. Refusing the job would tell the coordinator
        # that this site holds a record of some class, outside any charge.
        known = np.flatnonzero(labels != UNKNOWN_LABEL)
        if len(known) < len(labels):
            log.warning("%s They are left out of '%s'.", self._data.describe_unknown(labels), job.name)
        sums = np.zeros(2)
        for start in range(0, len(known), _RECORDS_AT_ONCE):
            sums += contrast.moments(self._data.pixels(known[start : start + _RECORDS_AT_ONCE])).sum(axis=0)
        return Profile(len(labels), layout.parameters, layout.size, (float(sums[0]), float(sums[1])))

    def train(self, task: Train, stopped: Callable[[], bool]) -> Floats:
        job = task.job
        labels = self._data.labels(job.classes, self._label_map)
        model = self._build(job.model, job.class_count).to(self._device)
        flat.load_weights(model, task.weights)
        torch.manual_seed(task.seed)
        trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        rate = learning_rate(job.training, task.version, job.rounds)
        optimizer = torch.optim.SGD(trainable, lr=rate, momentum=job.training.momentum)
        gradients = self._private_gradients if job.unit == "record" else self._plain_gradients
        with suitable_threads(len(task.weights)):
            for _ in gradients(model, labels, task):
                if stopped():
                    break
                optimizer.step()
        count = sum(parameter.numel() for parameter in trainable)
        return flat.weights_of(model)[:count] - task.weights[:count]

    def _plain_gradients(self, model: nn.Module, labels: Integers, task: Train) -> Iterator[None]:
        """Leaves each step's gradient on the model's parameters."""
        known = np.flatnonzero(labels != UNKNOWN_LABEL)
        if len(known) == 0:
            raise InputError("No record has a label that the job knows. Map them with the policy's label_map.")
        training, adversarial, rng = task.job.training, task.job.adversarial, np.random.default_rng(task.seed)
        batches = _shuffled_batches(known, training.batch_size, rng)
        for _ in range(training.steps_for(len(known))):
            rows = next(batches)
            clean = round(len(rows) * adversarial.clean_fraction) if adversarial else len(rows)
            inputs, targets = self._mixed_batch(model, rows, labels, np.arange(len(rows)) >= clean, task, rng.random)
            model.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            yield

    def _private_gradients(self, model: nn.Module, labels: Integers, task: Train) -> Iterator[None]:
        """Runs exactly the mechanism that was charged: its sample rate, its noise and its steps."""
        from fl_core.learning.dp_sgd import PrivateGradient  # Opacus takes a second to import

        event, privacy, adversarial, rng = task.dp_sgd, task.job.privacy, task.job.adversarial, task.rng
        if event is None or privacy is None:
            raise ValueError("record-level training without a charge")
        gradient = PrivateGradient(model, clip=privacy.clip)
        # How much the attack draws depends on the batch, so it has a stream of its own.
        uniform = rng.fork().uniform
        for _ in range(event.steps):
            sampled = np.flatnonzero((rng.uniform(len(labels)) < event.sample_rate) & (labels != UNKNOWN_LABEL))
            for start in range(0, len(sampled), gradient.records_at_once):
                rows = sampled[start : start + gradient.records_at_once]
                # A coin for each record. A share of the batch would make one record's fate depend on the others.
                attacked = uniform(len(rows)) >= (adversarial.clean_fraction if adversarial else 1)
                gradient.add(*self._mixed_batch(model, rows, labels, attacked, task, uniform))
            gradient.release(event.noise_multiplier, event.sample_rate * len(labels), rng)
            yield

    def _mixed_batch(
        self,
        model: nn.Module,
        rows: Integers,
        labels: Integers,
        attacked: Flags,
        task: Train,
        uniform: Callable[[int], Floats],
    ) -> tuple[Tensor, Tensor]:
        inputs = torch.from_numpy(self._data.pixels(rows)).reshape(-1, *task.job.model.input).to(self._device)
        targets = torch.from_numpy(labels[rows]).to(self._device)
        if task.job.adversarial and task.radius and attacked.any():
            chosen = torch.from_numpy(attacked).to(self._device)
            attack = attacks.training_attack(task.job.adversarial, task.radius)
            inputs[chosen] = attacks.pgd(model.eval(), inputs[chosen], targets[chosen], attack, uniform)
        models.enter_training(model)
        return inputs, targets


def learning_rate(training: Training, version: int, rounds: int) -> float:
    if training.schedule == "cosine":
        return training.learning_rate * (1 + math.cos(math.pi * version / rounds)) / 2
    return training.learning_rate


def _shuffled_batches(rows: Integers, size: int, rng: np.random.Generator) -> Iterator[Integers]:
    while True:
        order = rng.permutation(rows)
        yield from (order[start : start + size] for start in range(0, len(order), size))
