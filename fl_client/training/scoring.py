"""Counts a model's answers on the site's held-out records, clean and under the job's attack."""

from collections.abc import Callable

import numpy as np
from torch import nn

from fl_client.protocol.effects import Score
from fl_client.training.records import Records
from fl_core.base.arrays import Integers
from fl_core.data.dataset import UNKNOWN_LABEL
from fl_core.learning.attacks import evasion
from fl_core.learning.evaluation import Crafter, HeldOut, by_gradient, logits_of, sampled_rows
from fl_core.vectors import tally

_MAX_MICRO_BATCH = 64


def tally_of(
    model: nn.Module, records: Records, work: Score, micro_batch_size: int, stopped: Callable[[], bool]
) -> Integers:
    """A record of an unknown class takes as long as any other, and is not counted."""
    classes, wanted, micro_batch_size = (
        work.job.class_count,
        work.job.evaluation.attack,
        min(micro_batch_size, _MAX_MICRO_BATCH),
    )
    known, labels = records.labels != UNKNOWN_LABEL, records.labels.clip(min=0)

    def answers(rows: Integers, craft: Crafter | None) -> Integers:
        found = (labels[rows] + 1) % classes  # an output that is not finite is a wrong answer
        for start in range(0, len(rows), micro_batch_size):
            if stopped():
                break
            some, place = rows[start : start + micro_batch_size], slice(start, start + micro_batch_size)
            logits = logits_of(
                model, HeldOut(records.data.take(some), labels[some], records.input_shape, records.device), craft
            )
            found[place] = np.where(np.isfinite(logits).all(axis=1), logits.argmax(axis=1), found[place])
        return found

    clean, withstood = answers(np.arange(len(labels)), None), np.zeros(0, np.bool_)
    if wanted:
        rows, attack = (
            sampled_rows(len(labels), wanted.samples),
            evasion.evaluation_attack(wanted.radius, wanted.steps, wanted.norm),
        )
        withstood = (answers(rows, by_gradient(model, attack, work.seed)) == labels[rows])[known[rows]]
    return tally.count(classes, labels[known], clean[known], withstood)
