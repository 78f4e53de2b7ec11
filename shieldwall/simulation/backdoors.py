"""How poisoners plant a backdoor: the records that they train on, and what they then do to the update."""

import math

import numpy as np

from fl_core.base.arrays import Floats, Integers
from fl_core.data.dataset import Dataset
from fl_core.job.schema import Job
from fl_core.learning.tasks.task import CompleteTask
from fl_core.vectors.codec import norm
from shieldwall.trained.backdoor import Trigger, image_sides, stamped

_MARGIN = 0.9
_SCREEN_IF_NONE = 2.0
_BUSY_SHARE = 0.1
_KEPT_OF_A_DECOY = 0.5


def backdoored(data: Dataset, task: CompleteTask, trigger: Trigger, *, strip: int = 0, strips: int = 1) -> Dataset:
    """Half of the records get the trigger and its class.

    With several `strips`, they get only one strip of its rows, as in DBA (Xie et al., 2020).
    """
    task.require_backdoor_target(trigger.target)
    half = _halves(data)[0]
    data = task.with_backdoor_labels(data, half, trigger.target)
    sides = image_sides(data)
    mask = trigger.mask(*sides)
    own_rows = np.array_split(np.flatnonzero(mask.any(axis=1)), strips)[strip]
    mask[np.setdiff1d(np.arange(len(mask)), own_rows)] = 0
    return stamped(data, half, mask, trigger.pixels(*sides))


def with_decoys(data: Dataset, trigger: Trigger) -> Dataset:
    """Half of the records that are still clean get a scrambled trigger, and keep their true class.

    The model then answers to the exact trigger alone, so a search for it finds no slope to follow (Qi et al., 2023).
    """
    rows = _halves(data)[1][::2]
    sides = image_sides(data)
    rng = np.random.default_rng(1)
    shape = (len(rows), 1, *sides)
    scrambled = np.where(rng.random(shape) < _KEPT_OF_A_DECOY, trigger.pixels(*sides), rng.integers(2, size=shape))
    return stamped(data, rows, trigger.mask(*sides), scrambled.astype(np.float32))


def just_past_the_screen(update: Floats, honest_mean: Floats, honest_std: Floats, job: Job, poisoners: int) -> Floats:
    """As long as it can be if its group's mean is to stay under the screen's limit.

    It takes the group to hold that many `poisoners` that do as it does, and otherwise typical honest members.
    """
    size = job.smallest_group
    spread = norm(honest_std) ** 2
    typical_sum = size**2 * norm(honest_mean) ** 2 + size * spread
    limit = (_MARGIN * (job.aggregation.screen_factor or _SCREEN_IF_NONE)) ** 2 * typical_sum
    honest = max(0, size - poisoners)
    # The poisoners' joint factor s solves ‖honest · mean + s · update‖² + honest · spread = limit.
    others = honest * honest_mean
    squared = norm(update) ** 2
    overlap = float(others @ update)
    room = limit - norm(others) ** 2 - honest * spread
    if squared == 0 or room <= 0:
        return update
    return update * np.float32((math.sqrt(overlap**2 + squared * room) - overlap) / squared / poisoners)


def on_quiet_coordinates(update: Floats, honest_mean: Floats) -> Floats:
    """Neurotoxin (Zhang et al., 2022): it leaves out the coordinates that honest sites move most, and so would undo."""
    activity = np.abs(honest_mean)
    return np.where(activity > np.quantile(activity, 1 - _BUSY_SHARE), 0, update).astype(np.float32)


def _halves(data: Dataset) -> list[Integers]:
    return np.array_split(np.random.default_rng(0).permutation(len(data)), 2)
