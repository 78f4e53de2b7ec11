"""Counts a model's answers on the site's held-out records, clean and under the job's attack."""

from collections.abc import Callable, Iterator

import numpy as np
from torch import nn

from fl_client.protocol.effects import Score
from fl_client.training.records import Records
from fl_core.base.arrays import Floats, Integers
from fl_core.data.dataset import UNKNOWN_LABEL
from fl_core.learning.attacks import evasion
from fl_core.learning.evaluation import Crafter, HeldOut, by_gradient, logits_of, sampled_rows
from fl_core.learning.tasks.table import task_of

_MAX_MICRO_BATCH = 64


def tally_of(
    model: nn.Module, records: Records, work: Score, micro_batch_size: int, stopped: Callable[[], bool]
) -> Integers:
    """A record of an unknown class takes as long as any other, and is not counted."""
    task = task_of(work.job)
    tally = task.tally()
    size = min(micro_batch_size, _MAX_MICRO_BATCH)
    total = np.zeros(tally.codec.length, np.int64)

    def answers(rows: Integers, craft: Crafter | None) -> Iterator[tuple[Floats, Integers]]:
        """The outputs and the targets of the records that count, a micro-batch at a time."""
        for start in range(0, len(rows), size):
            if stopped():
                return
            some = rows[start : start + size]
            targets = records.labels[some]
            held_out = HeldOut(task, records.data.take(some), targets.clip(min=0), records.input_shape, records.device)
            known = targets != UNKNOWN_LABEL
            yield logits_of(model, held_out, craft)[known], targets[known]

    count = len(records.labels)
    for outputs, targets in answers(np.arange(count), None):
        total += tally.of_clean(outputs, targets)
    if wanted := work.job.evaluation.attack:
        attack = evasion.evaluation_attack(task.attack_goal(), wanted.radius, wanted.steps, wanted.norm)
        for outputs, targets in answers(sampled_rows(count, wanted.samples), by_gradient(model, attack, work.seed)):
            total += tally.of_attacked(outputs, targets)
    return total
