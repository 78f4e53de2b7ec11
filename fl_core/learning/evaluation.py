"""A model's answers on held-out data, clean and under attack."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fl_core.base.arrays import Flags, Floats, Integers
from fl_core.base.errors import InputError
from fl_core.base.metrics import Metric, robust_name
from fl_core.data.dataset import Dataset
from fl_core.data.streamed import in_memory
from fl_core.job.schema import Job
from fl_core.learning.attacks import evasion
from fl_core.learning.attacks.evasion import Attack
from fl_core.learning.devices import suitable_threads
from fl_core.learning.models.text import tokenised
from fl_core.learning.tallies.gauge import Assessed
from fl_core.learning.tasks.goals import AttackGoal
from fl_core.learning.tasks.outputs import each, joined
from fl_core.learning.tasks.table import task_for
from fl_core.learning.tasks.task import CompleteTask, TargetValues
from fl_core.vectors.model_file import ModelFile

Crafter = Callable[[Tensor, Tensor], Tensor]
"""From inputs and their labels to attacked inputs."""


_LOSS_RECORDS = 1000
_MAX_MICRO_BATCH = 128
_MAX_MICRO_BATCH_VALUES = 1 << 22


@dataclass(frozen=True)
class HeldOut:
    task: CompleteTask
    data: Dataset
    labels: TargetValues
    input_shape: tuple[int, ...]
    device: str = "cpu"

    @classmethod
    def of_job(cls, data: Dataset, job: Job) -> "HeldOut":
        """The records on which the job's models are scored. Those that `backdoor_defence` trains on are not."""
        if job.backdoor_defence:
            data = data.take(np.flatnonzero(~set_aside(data, job.backdoor_defence.records)))
        return cls._of(task_for(job.task_spec), data.framed(job.framing), job.model.input)

    @classmethod
    def set_aside_by(cls, data: Dataset, job: Job) -> "HeldOut":
        """The other records."""
        count = job.backdoor_defence.records if job.backdoor_defence else 0
        data = data.take(np.flatnonzero(set_aside(data, count)))
        return cls._of(task_for(job.task_spec), data.framed(job.framing), job.model.input)

    @classmethod
    def of_model(cls, data: Dataset, stored: ModelFile) -> "HeldOut":
        return cls._of(task_for(stored.task_spec), data.framed(stored.framing), stored.model.input)

    @classmethod
    def _of(cls, task: CompleteTask, records: Dataset, input_shape: tuple[int, ...]) -> "HeldOut":
        answers = task.answers(records)
        try:
            task.require_measurable(answers)
        except InputError as error:
            raise InputError(" ".join([str(error), *task.misfits(records)])) from None
        return cls(task, records, answers, input_shape)

    def take(self, rows: Integers) -> "HeldOut":
        return dataclasses.replace(self, data=self.data.take(rows), labels=self.labels[rows])

    def sample(self, count: int) -> "HeldOut":
        """The same records each time, and at random, since files are often sorted by class."""
        return self.take(sampled_rows(len(self.data), count))

    def batch(self, rows: Integers) -> tuple[Tensor, Tensor]:
        inputs = torch.from_numpy(self.data.pixels(rows)).reshape(-1, *self.input_shape)
        return inputs.to(self.device), torch.from_numpy(in_memory(self.labels[rows])).to(self.device)


def sampled_rows(records: int, count: int) -> Integers:
    return np.random.default_rng(0).permutation(records)[:count]


def set_aside(data: Dataset, count: int) -> Flags:
    """At most that many records, and at most half: the same ones each time. A person or a volume is not divided."""
    keys = np.arange(len(data)) if data.kept_together is None else data.kept_together
    _, owners, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    order = sampled_rows(len(sizes), len(sizes))
    return np.isin(owners, order[np.cumsum(sizes[order]) <= min(count, len(data) // 2)])


def answered(
    model: nn.Module, test: HeldOut, craft: Crafter | None = None, restarts: int = 1
) -> Iterator[tuple[Any, Tensor]]:
    """The outputs and the targets, a batch at a time.

    Under attack, a record keeps its worst answer: the clean one, or that of any restart.
    """
    size = max(
        1, min(_MAX_MICRO_BATCH, _MAX_MICRO_BATCH_VALUES // max(math.prod(test.input_shape), test.task.values_a_record))
    )
    count = len(test.data)
    test = dataclasses.replace(test, data=tokenised(test.data, model))
    model.eval()
    for start in range(0, count, size):
        with suitable_threads(sum(parameter.numel() for parameter in model.parameters())):
            inputs, targets = test.batch(np.arange(start, min(start + size, count)))
            outputs = _forward(model, inputs)
            if craft:
                for _ in range(restarts):
                    attacked = _forward(model, craft(inputs, targets))
                    outputs = _worse_of(outputs, attacked, targets, test.task.attack_goal())
        yield outputs, targets


def assessed(model: nn.Module, test: HeldOut, craft: Crafter | None = None, restarts: int = 1) -> Assessed:
    return all_of([test.task.assess(*batch) for batch in answered(model, test, craft, restarts)])


def all_of(batches: Sequence[Assessed]) -> Assessed:
    return Assessed(joined([own.outputs for own in batches]), joined([own.targets for own in batches]))


def logits_of(model: nn.Module, test: HeldOut, craft: Crafter | None = None, restarts: int = 1) -> Floats:
    """Of a classifier."""
    return assessed(model, test, craft, restarts).outputs


def mean_loss(model: nn.Module, test: HeldOut) -> float:
    """Of a classifier, on a sample."""
    return float(torch.cat([test.task.losses(*batch) for batch in answered(model, test.sample(_LOSS_RECORDS))]).mean())


def by_gradient(model: nn.Module, attack: Attack, seed: int = 0) -> Crafter:
    rng = np.random.default_rng(seed)
    return lambda inputs, targets: evasion.pgd(model, inputs, targets, attack, rng.random)


def metrics_of(model: nn.Module, test: HeldOut, job: Job) -> tuple[Metric, ...]:
    """The task's metrics on every record, and its main one under attack on the job's sample."""
    clean = assessed(model, test)
    if (wanted := job.evaluation.attack) is None:
        return metrics_from(test.task, clean)
    attack = evasion.evaluation_attack(test.task.attack_goal(), wanted.radius, wanted.steps, wanted.norm)
    return metrics_from(test.task, clean, assessed(model, test.sample(wanted.samples), by_gradient(model, attack)))


def metrics_from(task: CompleteTask, clean: Assessed, attacked: Assessed | None = None) -> tuple[Metric, ...]:
    """In the task's own order."""
    figures = task.figures(clean)
    if attacked and (robust := task.figures(attacked).get(task.main_metric)) is not None:
        figures[robust_name(task.main_metric)] = robust
    return tuple(task.metric(name, figures[name]) for name in task.metrics if name in figures)


def _worse_of(known: Any, found: Any, targets: Tensor, goal: AttackGoal) -> Any:
    is_worse = goal.margins(found, targets) < goal.margins(known, targets)
    return each(lambda old, new: torch.where(is_worse.view(-1, *[1] * (new.dim() - 1)), new, old), known, found)


@torch.no_grad()
def _forward(model: nn.Module, inputs: Tensor) -> Any:
    return model(inputs)
