"""What a regulariser is given.

A regulariser does as much work for a record of an unknown class as for any other. The coordinator chooses the classes
and sees the time, so a quicker round would tell it which of them the site holds, outside any charge.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fl_core.base.arrays import Flags, Integers
from fl_core.learning.few_samples.additions import Reading


def with_stand_ins(known: Flags) -> tuple[Integers, int]:
    """As many places as there are records, and how many are real: the known ones first, and then their repeats."""
    return np.resize(np.flatnonzero(known) if known.any() else 0, len(known)), int(known.sum())


@dataclass(frozen=True)
class Batch:
    """Labelled records, augmented and attacked, that have been through the model."""

    rows: Integers
    images: Tensor
    targets: Tensor
    reading: Reading
    inputs: Tensor
    """What the model was given, to differentiate by. It may hold other records too."""
    real: int
    """The records past this many are stand-ins."""

    @classmethod
    def of(cls, known: Flags, rows: Integers, inputs: Tensor, targets: Tensor, reading: Reading) -> "Batch":
        places, real = with_stand_ins(known)
        kept = torch.from_numpy(places)
        reading = Reading(reading.features[kept].float(), reading.code[kept].float(), reading.logits[kept].float())
        return cls(rows[places], inputs.detach()[kept], targets[kept], reading, inputs, real)


class Regulariser(Protocol):
    @property
    def differentiates_inputs(self) -> bool: ...

    def loss(self, batch: Batch) -> Tensor: ...

    def step(self) -> None:
        """After the backward passes of a step."""
