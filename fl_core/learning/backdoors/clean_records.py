"""The clean records that a scan or a repair works on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fl_core.base.errors import InputError
from fl_core.job.sections.backdoor_defence import FEWEST_RECORDS
from fl_core.learning.evaluation import HeldOut

_MICRO_BATCH = 64


@dataclass(frozen=True)
class CleanRecords:
    images: Tensor
    labels: Tensor
    class_names: tuple[str, ...]

    @classmethod
    def of(cls, records: HeldOut) -> "CleanRecords":
        require_enough(records)
        return cls(*records.batch(np.arange(len(records.data))), tuple(records.task.output_names))


def require_enough(records: HeldOut) -> None:
    count = len(records.data)
    if count < FEWEST_RECORDS or len(np.unique(np.asarray(records.labels))) < 2:
        raise InputError(
            f"To look for a backdoor takes at least {FEWEST_RECORDS} clean records, of two classes or more, "
            f"and {count} could be used. Give more."
        )


@torch.no_grad()
def logits_of(model: nn.Module, images: Tensor) -> Tensor:
    return torch.cat([model(batch) for batch in images.split(_MICRO_BATCH)])
