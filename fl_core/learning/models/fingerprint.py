"""A few of a model's answers on fixed inputs. They tell it from another model that has the same tensors.

A file names its model, and holds no code. One that was given to `simulate` as an object may differ from the named one
only in an activation, or from its own class's next instance in an attribute.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from fl_core.base.arrays import Floats
from fl_core.learning.tasks.outputs import named

_RECORDS = 3
_MOST_VALUES = 32
# Of their length. It leaves room for another machine's rounding, even in half precision.
_TOLERANCE = 0.02
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def fingerprint_of(model: nn.Module, input_shape: tuple[int, ...]) -> tuple[float, ...]:
    """Empty for a model whose answers are random, or not finite."""
    with torch.random.fork_rng(devices=[]):
        answers = _answers(model, input_shape)
        if not (np.isfinite(answers).all() and np.array_equal(answers, _answers(model, input_shape))):
            return ()
    return tuple(answers.tolist())


def has_fingerprint(model: nn.Module, input_shape: tuple[int, ...], fingerprint: Sequence[float]) -> bool:
    try:
        answers = _answers(model, input_shape)
    except Exception:  # another model can fail in any way
        return False
    if len(answers) != len(fingerprint):
        return False
    return bool(np.linalg.norm(answers - fingerprint) <= _TOLERANCE * np.linalg.norm(fingerprint))


@torch.no_grad()
def _answers(model: nn.Module, input_shape: tuple[int, ...]) -> Floats:
    # By a formula, since a later torch may draw other numbers from a seed.
    values = np.arange(_RECORDS * math.prod(input_shape)) * _GOLDEN_RATIO % 1
    outputs = model(torch.from_numpy(values).float().view(_RECORDS, *input_shape))
    answers = torch.cat([output.double().flatten() for output in named(outputs).values()]).numpy()
    return answers[np.linspace(0, len(answers) - 1, min(len(answers), _MOST_VALUES)).astype(int)]
