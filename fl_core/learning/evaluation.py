"""A model's answers on held-out data, clean and under attack."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fl_core.base.arrays import Floats, Integers
from fl_core.base.metrics import ROBUST_ACCURACY, Metric
from fl_core.data.dataset import Dataset
from fl_core.job.schema import Job
from fl_core.learning.attacks import evasion
from fl_core.learning.attacks.evasion import Attack
from fl_core.learning.devices import suitable_threads
from fl_core.learning.tasks.table import task_for, task_of
from fl_core.learning.tasks.task import AttackGoal, Task
from fl_core.vectors.model_file import ModelFile

Crafter = Callable[[Tensor, Tensor], Tensor]
"""From inputs and their labels to attacked inputs."""


_MAX_MICRO_BATCH = 128
_MAX_MICRO_BATCH_VALUES = 1 << 22


@dataclass(frozen=True)
class HeldOut:
    task: Task
    data: Dataset
    labels: Integers
    input_shape: tuple[int, ...]
    device: str = "cpu"

    @classmethod
    def of_job(cls, data: Dataset, job: Job) -> "HeldOut":
        records = data.framed(job.framing)
        task = task_of(job)
        return cls(task, records, task.answers(records), job.model.input)

    @classmethod
    def of_model(cls, data: Dataset, stored: ModelFile) -> "HeldOut":
        records = data.framed(stored.framing)
        task = task_for(stored.task_spec)
        return cls(task, records, task.answers(records), stored.model.input)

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
    batch = max(1, min(_MAX_MICRO_BATCH, _MAX_MICRO_BATCH_VALUES // math.prod(test.input_shape)))
    answers = []
    model.eval()
    with suitable_threads(sum(parameter.numel() for parameter in model.parameters())):
        for start in range(0, len(test.labels), batch):
            inputs, targets = test.batch(np.arange(start, min(start + batch, len(test.labels))))
            logits = _forward(model, inputs)
            if craft:
                for _ in range(restarts):
                    attacked = _forward(model, craft(inputs, targets))
                    logits = _worse_of(logits, attacked, targets, test.task.attack_goal())
            answers.append(logits.cpu().numpy())
    return np.concatenate(answers)


def by_gradient(model: nn.Module, attack: Attack, seed: int = 0) -> Crafter:
    rng = np.random.default_rng(seed)
    return lambda inputs, targets: evasion.pgd(model, inputs, targets, attack, rng.random)


def metrics_of(model: nn.Module, test: HeldOut, job: Job) -> tuple[Metric, ...]:
    """The task's main metric on every record, and then the robust accuracy on the job's sample."""
    task = test.task
    clean = task.main_metric(logits_of(model, test), test.labels)
    if (wanted := job.evaluation.attack) is None:
        return (clean,)
    goal = task.attack_goal()
    sample = test.sample(wanted.samples)
    craft = by_gradient(model, evasion.evaluation_attack(goal, wanted.radius, wanted.steps, wanted.norm))
    withstood = goal.is_right(logits_of(model, sample, craft), sample.labels)
    return clean, task.metric(ROBUST_ACCURACY, float(withstood.mean()))


def _worse_of(known: Tensor, found: Tensor, targets: Tensor, goal: AttackGoal) -> Tensor:
    is_worse = goal.margins(found, targets) < goal.margins(known, targets)
    return torch.where(is_worse[:, None], found, known)


@torch.no_grad()
def _forward(model: nn.Module, inputs: Tensor) -> Tensor:
    return model(inputs)
