"""What a regulariser is given."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from fl_core.arrays import Flags, Integers
from fl_core.learning.additions import Reading


@dataclass(frozen=True)
class Batch:
    """Labelled records, augmented and attacked, that have been through the model."""

    rows: Integers
    images: Tensor
    targets: Tensor
    reading: Reading
    inputs: Tensor
    """What the model was given, to differentiate by. It may hold other records too."""

    @classmethod
    def of(cls, known: Flags, rows: Integers, inputs: Tensor, targets: Tensor, reading: Reading) -> "Batch":
        kept = torch.from_numpy(known)
        reading = Reading(reading.features[kept], reading.code[kept], reading.logits[kept])
        return cls(rows[known], inputs.detach()[kept], targets[kept], reading, inputs)


class Regulariser(Protocol):
    @property
    def differentiates_inputs(self) -> bool: ...

    def loss(self, batch: Batch) -> Tensor: ...

    def step(self) -> None:
        """After the backward passes of a step."""
