"""Counts a model's answers on the site's held-out records, clean and under the job's attack, and its training loss."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

from fl_client.protocol.effects import Score
from fl_client.training.preparation import Prepared, one_for_each_unit
from fl_client.training.records import Records
from fl_core.base.arrays import Integers
from fl_core.learning.attacks import evasion
from fl_core.learning.evaluation import Crafter, HeldOut, all_of, answered, by_gradient
from fl_core.learning.models.buffers import Snapshot
from fl_core.learning.tallies.gauge import Assessed
from fl_core.learning.tasks.outputs import as_arrays, rows_of
from fl_core.learning.tasks.table import task_of

_MAX_MICRO_BATCH = 64
_TRAINING_SAMPLE = 1000


def tally_of(
    model: nn.Module, prepared: Prepared, work: Score, micro_batch_size: int, stopped: Callable[[], bool]
) -> Integers:
    """A record without a target takes as long as any other, and is not counted."""
    task = task_of(work.job)
    tally = task.tally(work.job, full=work.full_tally)
    size = min(micro_batch_size, _MAX_MICRO_BATCH)
    nothing = np.zeros(tally.shape.length, np.int64)
    buffers = Snapshot(model)

    def counted(
        records: Records,
        count: Callable[[Assessed], Integers],
        assess: Callable[[Any, Tensor], Assessed] = task.assess,
        craft: Crafter | None = None,
    ) -> Integers:
        batches: list[Assessed] = []
        for start in range(0, len(records), size):
            if stopped():
                return nothing
            some = records.take(np.arange(start, min(start + size, len(records))))
            held_out = HeldOut(task, some.data, some.targets.values, some.input_shape, some.device)
            for batch in answered(model, held_out, craft):
                batches.append(assess(*batch))
                # A buffer that only some records change would let one record move the counts of all that follow.
                buffers.restore()
        if not batches:
            return nothing
        found = all_of(batches)
        # The others are counted too, and thrown away, so that the time does not show how many there are.
        known, _ = (
            count(Assessed(rows_of(found.outputs, rows), found.targets[rows]))
            for rows in (records.known, ~records.known)
        )
        return known

    def losses(outputs: Any, targets: Tensor) -> Assessed:
        return Assessed(as_arrays(task.losses(outputs, targets)), np.zeros(len(targets)))

    held_out = prepared.held_out
    total = counted(held_out, tally.of_clean)
    if wanted := work.job.evaluation.attack:
        attack = evasion.evaluation_attack(task.attack_goal(), wanted.radius, wanted.steps, wanted.norm)
        sample = held_out.sample(wanted.samples)
        total = total + counted(sample, tally.of_attacked, craft=by_gradient(model, attack, work.seed))
    if tally.highest_loss:
        sample = one_for_each_unit(prepared.for_round(work.job, work.seed).train, work.job).sample(_TRAINING_SAMPLE)
        total = total + counted(sample, lambda found: tally.of_training(found.outputs), losses)
    return total
