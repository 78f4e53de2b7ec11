"""A model's answers on held-out data, clean and under attack."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fl_core.base.arrays import Floats, Integers
from fl_core.data.dataset import Dataset
from fl_core.data.readers import Source
from fl_core.job.schema import Job
from fl_core.learning.attacks import evasion
from fl_core.learning.attacks.evasion import Attack
from fl_core.learning.devices import suitable_threads

Crafter = Callable[[Tensor, Tensor], Tensor]
"""From inputs and their labels to attacked inputs."""

Scores = tuple[float | None, float | None, float | None]
"""Clean accuracy, robust accuracy and mean squared error."""

_MAX_MICRO_BATCH, _MAX_MICRO_BATCH_VALUES = 128, 1 << 22


@dataclass(frozen=True)
class HeldOut:
    data: Dataset
    labels: Integers
    input_shape: tuple[int, ...]
    device: str = "cpu"

    @classmethod
    def of_job(cls, data: Source, job: Job) -> "HeldOut":
        records = data.framed(job.framing)
        return cls(records, records.labels_of_job(job), job.model.input)

    def sample(self, count: int) -> "HeldOut":
        """The same records each time, and at random, since files are often sorted by class."""
        rows = sampled_rows(len(self.labels), count)
        return dataclasses.replace(self, data=self.data.take(rows), labels=self.labels[rows])

    def batch(self, rows: Integers) -> tuple[Tensor, Tensor]:
        inputs = torch.from_numpy(self.data.pixels(rows)).reshape(-1, *self.input_shape)
        return inputs.to(self.device), torch.from_numpy(self.labels[rows]).to(self.device)


def sampled_rows(records: int, count: int) -> Integers:
    return np.random.default_rng(0).permutation(records)[:count]


def logits_of(model: nn.Module, test: HeldOut, craft: Crafter | None = None, restarts: int = 1) -> Floats:
    """Under attack, a record keeps its worst answer: the clean one, or that of any restart."""
    answers, batch = [], max(1, min(_MAX_MICRO_BATCH, _MAX_MICRO_BATCH_VALUES // math.prod(test.input_shape)))
    model.eval()
    with suitable_threads(sum(parameter.numel() for parameter in model.parameters())):
        for start in range(0, len(test.labels), batch):
            inputs, targets = test.batch(np.arange(start, min(start + batch, len(test.labels))))
            logits = _forward(model, inputs)
            for attacked in (_forward(model, craft(inputs, targets)) for _ in range(restarts) if craft):
                logits = torch.where(_margins(attacked, targets) < _margins(logits, targets), attacked, logits)
            answers.append(logits.cpu().numpy())
    return np.concatenate(answers)


def by_gradient(model: nn.Module, attack: Attack, seed: int = 0) -> Crafter:
    rng = np.random.default_rng(seed)
    return lambda inputs, targets: evasion.pgd(model, inputs, targets, attack, rng.random)


def accuracy(logits: Floats, labels: Integers) -> float:
    return float(np.mean((logits.argmax(axis=1) == labels) & np.isfinite(logits).all(axis=1)))


def mean_squared_error(model: nn.Module, test: HeldOut) -> float:
    """An answer that is not finite counts as the largest that a float32 can be."""
    worst = float(np.finfo(np.float32).max)
    return float(
        np.mean((np.nan_to_num(logits_of(model, test)[:, 0], nan=worst).astype(np.float64) - test.labels) ** 2)
    )


def scores_of(model: nn.Module, test: HeldOut, job: Job) -> Scores:
    """Clean on every record, and robust on the job's sample."""
    if job.regression:
        return None, None, mean_squared_error(model, test)
    clean = accuracy(logits_of(model, test), test.labels)
    if (wanted := job.evaluation.attack) is None:
        return clean, None, None
    test, craft = (
        test.sample(wanted.samples),
        by_gradient(model, evasion.evaluation_attack(wanted.radius, wanted.steps, wanted.norm)),
    )
    return clean, accuracy(logits_of(model, test, craft), test.labels), None


def _margins(logits: Tensor, targets: Tensor) -> Tensor:
    """By how much the true class leads the best of the others."""
    true = targets[:, None]
    return logits.gather(1, true) - logits.scatter(1, true, -torch.inf).amax(dim=1, keepdim=True)


@torch.no_grad()
def _forward(model: nn.Module, inputs: Tensor) -> Tensor:
    return model(inputs)
