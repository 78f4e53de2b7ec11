"""Divides records so that a person, or else a volume, stays on one side. A unit is whatever is kept together."""

import numpy as np

from fl_core.base.arrays import Integers
from fl_core.data.dataset import Dataset

FOLDS = 5


def units_of(data: Dataset) -> Integers:
    """For each record, its unit's number, from 0 up."""
    if data.kept_together is None:
        return np.arange(len(data))
    return np.unique(data.kept_together, return_inverse=True)[1]


def count_of_units(data: Dataset) -> int:
    return len(np.unique(units_of(data)))


def folds_of(data: Dataset, seed: int) -> Integers:
    """For each record, which of five parts it is in. With fewer than five units, some parts are empty."""
    rng = np.random.default_rng(seed)
    if data.is_text and data.kept_together is None:
        # Neighbouring windows of a text overlap, so each part is one stretch.
        return rng.permutation(FOLDS)[np.arange(len(data)) * FOLDS // len(data)]
    return (rng.permutation(count_of_units(data)) % FOLDS)[units_of(data)]
