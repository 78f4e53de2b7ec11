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
from fl_core.arrays import Floats, Integers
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
        # A record of an unknown class is worked on like any other, and given no weight. A refusal, or a
        # quicker answer, would tell the coordinator what classes this site holds, outside any charge.
        known = labels != UNKNOWN_LABEL
        if not known.all():
            log.warning("%s They add nothing to '%s'.", self._data.describe_unknown(labels), job.name)
        sums = np.zeros(2)
        for rows in np.array_split(np.arange(len(labels)), -(-len(labels) // _RECORDS_AT_ONCE)):
            sums += known[rows] @ contrast.moments(self._data.pixels(rows))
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
        if task.job.privacy is None and (labels == UNKNOWN_LABEL).all():
            raise InputError("No record has a label that the job knows. Map them with the policy's label_map.")
        training, adversarial, rng = task.job.training, task.job.adversarial, np.random.default_rng(task.seed)
        batches = _shuffled_batches(np.arange(len(labels)), training.batch_size, rng)
        for _ in range(training.steps_for(len(labels))):
            inputs, targets, counted = self._batch(next(batches), labels, task)
            clean = round(len(inputs) * adversarial.clean_fraction) if adversarial else len(inputs)
            if clean < len(inputs):
                inputs[clean:] = _craft(model, inputs[clean:], targets[clean:], task, rng.random)
            models.enter_training(model).zero_grad()
            losses = nn.functional.cross_entropy(model(inputs), targets, reduction="none")
            ((losses * counted).sum() / counted.sum().clamp(min=1)).backward()
            yield

    def _private_gradients(self, model: nn.Module, labels: Integers, task: Train) -> Iterator[None]:
        """Runs exactly the mechanism that was charged: its sample rate, its noise and its steps."""
        from fl_core.learning.dp_sgd import PrivateGradient, even_chunks  # Opacus takes a second to import

        event, privacy, adversarial, rng = task.dp_sgd, task.job.privacy, task.job.adversarial, task.rng
        if event is None or privacy is None:
            raise ValueError("record-level training without a charge")
        gradient = PrivateGradient(model, clip=privacy.clip)
        # How much the attack draws depends on the batch, so it has a stream of its own.
        uniform = rng.fork().uniform
        for _ in range(event.steps):
            sampled = np.flatnonzero(rng.uniform(len(labels)) < event.sample_rate)
            for start in range(0, len(sampled), _RECORDS_AT_ONCE):
                inputs, targets, counted = self._batch(sampled[start : start + _RECORDS_AT_ONCE], labels, task)
                # A coin for each record. A share of the batch would make one record's fate depend on the others.
                attacked = torch.from_numpy(uniform(len(inputs)) >= (adversarial.clean_fraction if adversarial else 1))
                chunks = even_chunks(gradient.records_at_once, inputs[attacked], targets[attacked])
                if crafted := [_craft(model, chunk[0], chunk[1], task, uniform)[:count] for count, chunk in chunks]:
                    inputs[attacked] = torch.cat(crafted)
                models.enter_training(model)
                gradient.add(inputs, targets, counted)
            gradient.release(event.noise_multiplier, event.sample_rate * len(labels), rng)
            yield

    def _batch(self, rows: Integers, labels: Integers, task: Train) -> tuple[Tensor, Tensor, Tensor]:
        inputs = torch.from_numpy(self._data.pixels(rows)).reshape(-1, *task.job.model.input).to(self._device)
        targets = torch.from_numpy(labels[rows]).to(self._device)
        return inputs, targets.clamp(min=0), targets != UNKNOWN_LABEL


def _craft(model: nn.Module, inputs: Tensor, targets: Tensor, task: Train, uniform: Callable[[int], Floats]) -> Tensor:
    if task.job.adversarial is None or task.radius is None:
        return inputs
    attack = attacks.training_attack(task.job.adversarial, task.radius)
    return attacks.pgd(model.eval(), inputs, targets, attack, uniform)


def learning_rate(training: Training, version: int, rounds: int) -> float:
    if training.schedule == "cosine":
        return training.learning_rate * (1 + math.cos(math.pi * version / rounds)) / 2
    return training.learning_rate


def _shuffled_batches(rows: Integers, size: int, rng: np.random.Generator) -> Iterator[Integers]:
    while True:
        order = rng.permutation(rows)
        yield from (order[start : start + size] for start in range(0, len(order), size))
