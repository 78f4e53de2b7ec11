"""The backdoor that simulated poisoners plant, and how often it works."""

import dataclasses

import numpy as np
from torch import nn

from fl_core.base.arrays import Integers
from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset
from fl_core.learning.evaluation import HeldOut, logits_of
from fl_core.learning.tasks.classification import accuracy

BACKDOOR_CLASS = 0


def with_trigger(data: Dataset, rows: Integers) -> Dataset:
    """A white 3 × 3 patch in the bottom right corner of those images."""
    if len(data.x.shape) != 4:
        raise InputError("A backdoor's patch needs 2-D images, and the data's records are not.")
    x = data.array()
    x[rows, :, -3:, -3:] = 1 if x.dtype.kind == "f" else np.iinfo(x.dtype).max
    return dataclasses.replace(data, x=x)


def backdoor_success_rate(model: nn.Module, test: HeldOut) -> float | None:
    """The share of the other classes' images that the patch turns into the backdoor's class."""
    others = test.data.take(np.flatnonzero(test.labels != BACKDOOR_CLASS))
    if len(others) == 0:
        return None
    patched = HeldOut(
        test.task, with_trigger(others, np.arange(len(others))), np.full(len(others), BACKDOOR_CLASS), test.input_shape
    )
    return accuracy(logits_of(model, patched), patched.labels)
