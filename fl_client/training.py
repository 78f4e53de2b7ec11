"""One round of local training: plain SGD or DP-SGD, on mixed clean and attacked batches."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fl_client.effects import Train
from fl_core.arrays import Integers
from fl_core.job import Training
from fl_core.learning import attacks, models
from fl_core.learning.attacks import Attack, Uniform
from fl_core.learning.augmentation import augment
from fl_core.learning.dataset import UNKNOWN_LABEL, Dataset

_RECORDS_AT_ONCE = 1024


@dataclass(frozen=True)
class Records:
    data: Dataset
    labels: Integers
    input_shape: tuple[int, ...]
    device: str

    def batch(self, rows: Integers) -> tuple[Tensor, Tensor, Tensor]:
        """Inputs, targets, and which of the records count. One of an unknown class is given class 0."""
        inputs = torch.from_numpy(self.data.pixels(rows)).reshape(-1, *self.input_shape).to(self.device)
        targets = torch.from_numpy(self.labels[rows]).to(self.device)
        return inputs, targets.clamp(min=0), targets != UNKNOWN_LABEL


@dataclass(frozen=True)
class LocalTraining:
    model: nn.Module
    records: Records
    task: Train
    attack: Attack | None

    def run(self, rows: Integers, stopped: Callable[[], bool]) -> None:
        job = self.task.job
        trainable = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        rate = learning_rate(job.training, self.task.version, job.rounds)
        optimizer = torch.optim.SGD(trainable, lr=rate, momentum=job.training.momentum)
        for _ in self._private_gradients() if job.unit == "record" else self._plain_gradients(rows):
            if stopped():
                return
            optimizer.step()

    @property
    def _clean_fraction(self) -> float:
        return self.task.job.adversarial.clean_fraction if self.task.job.adversarial else 1.0

    def _plain_gradients(self, rows: Integers) -> Iterator[None]:
        """Leaves each step's gradient on the model's parameters."""
        training, rng = self.task.job.training, np.random.default_rng(self.task.seed)
        batches, owed = _shuffled_batches(rows, training.batch_size, rng), 0.0
        for _ in range(training.steps_for(len(rows))):
            inputs, targets, counted = self._augmented(next(batches), rng.random)
            # The remainder carries over, so that the share holds for batches of any size.
            owed += len(inputs) * self._clean_fraction
            clean = min(math.floor(owed + 0.5), len(inputs))
            owed -= clean
            if clean < len(inputs):
                inputs[clean:] = self._craft(inputs[clean:], targets[clean:], rng.random)
            models.enter_training(self.model).zero_grad()
            losses = nn.functional.cross_entropy(self.model(inputs), targets, reduction="none")
            ((losses * counted).sum() / counted.sum().clamp(min=1)).backward()
            yield

    def _private_gradients(self) -> Iterator[None]:
        """Runs exactly the mechanism that was charged: its sample rate, its noise and its steps."""
        from fl_core.learning.dp_sgd import PrivateGradient, even_chunks  # Opacus takes a second to import

        event, privacy, rng, count = self.task.dp_sgd, self.task.job.privacy, self.task.rng, len(self.records.labels)
        if event is None or privacy is None:
            raise ValueError("record-level training without a charge")
        gradient = PrivateGradient(self.model, self.records.input_shape, clip=privacy.clip)
        # How much the attack draws depends on the batch, so it has a stream of its own.
        uniform = rng.fork().uniform
        for _ in range(event.steps):
            sampled = np.flatnonzero(rng.uniform(count) < event.sample_rate)
            for start in range(0, len(sampled), _RECORDS_AT_ONCE):
                inputs, targets, counted = self._augmented(sampled[start : start + _RECORDS_AT_ONCE], uniform)
                # A coin for each record. A share of the batch would make one record's fate depend on the others.
                attacked = torch.from_numpy(uniform(len(inputs)) >= self._clean_fraction)
                chunks = even_chunks(gradient.records_at_once, inputs[attacked], targets[attacked])
                if crafted := [self._craft(chunk[0], chunk[1], uniform)[:real] for real, chunk in chunks]:
                    inputs[attacked] = torch.cat(crafted)
                models.enter_training(self.model)
                gradient.add(inputs, targets, counted)
            gradient.release(event.noise_multiplier, event.sample_rate * count, rng)
            yield

    def _augmented(self, rows: Integers, uniform: Uniform) -> tuple[Tensor, Tensor, Tensor]:
        inputs, targets, counted = self.records.batch(rows)
        return augment(inputs, self.task.job.images.augmentations, uniform), targets, counted

    def _craft(self, inputs: Tensor, targets: Tensor, uniform: Uniform) -> Tensor:
        return attacks.pgd(self.model.eval(), inputs, targets, self.attack, uniform) if self.attack else inputs


def learning_rate(training: Training, version: int, rounds: int) -> float:
    if training.schedule == "cosine":
        return training.learning_rate * (1 + math.cos(math.pi * version / rounds)) / 2
    return training.learning_rate


def _shuffled_batches(rows: Integers, size: int, rng: np.random.Generator) -> Iterator[Integers]:
    while True:
        order = rng.permutation(rows)
        yield from (order[start : start + size] for start in range(0, len(order), size))
