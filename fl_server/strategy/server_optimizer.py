"""From the round's combined update to the step that the model takes.

Only the coordinates that were sent move, and only their moments. Otherwise every download would be dense.
"""

from collections.abc import Callable, Mapping

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.base.errors import refuse_unknown
from fl_core.job.sections.aggregation import Aggregation
from fl_core.vectors.codec import Codec

_SECOND_MEMORY = 0.99
_ADAPTIVITY = 1e-3

Moments = Mapping[str, Floats]
"""Each has a value for every parameter."""
ServerOptimizer = Callable[[Floats, Codec, Moments, Aggregation], tuple[Floats, Moments]]
"""From an update to a step and the new moments. Those two vectors have a value for each coordinate that was sent."""


def server_optimizer_of(rule: Aggregation) -> ServerOptimizer:
    match rule.server_optimizer:
        case "sgd":
            return _sgd
        case "momentum":
            return _momentum
        case "nesterov":
            return _nesterov
        case "adam":
            return _adam
        case _:
            refuse_unknown("aggregation.server_optimizer", rule.server_optimizer)


def server_step(update: Floats, used: Codec, moments: Moments, rule: Aggregation) -> tuple[Floats, Moments]:
    return server_optimizer_of(rule)(update, used, moments, rule)


def _sgd(update: Floats, used: Codec, moments: Moments, rule: Aggregation) -> tuple[Floats, Moments]:
    rate = rule.server_learning_rate or 1.0
    step = update if rate == 1 else update * rate
    return step, {}


def _momentum(update: Floats, used: Codec, moments: Moments, rule: Aggregation) -> tuple[Floats, Moments]:
    """FedAvgM (Hsu et al., 2019)."""
    rate = rule.server_learning_rate or 1.0
    memory = 0.5 if rule.server_momentum is None else rule.server_momentum
    first = _running(moments.get("first"), used, start=0, kept=memory, added=update)
    return rate * first[used.where], {"first": first}


def _nesterov(update: Floats, used: Codec, moments: Moments, rule: Aggregation) -> tuple[Floats, Moments]:
    """The step looks one round ahead, so it bears a longer memory than plain momentum does without overshooting."""
    rate = rule.server_learning_rate or 1.0
    memory = 0.9 if rule.server_momentum is None else rule.server_momentum
    first = _running(moments.get("first"), used, start=0, kept=memory, added=update)
    return rate * (memory * first[used.where] + update), {"first": first}


def _adam(update: Floats, used: Codec, moments: Moments, rule: Aggregation) -> tuple[Floats, Moments]:
    """FedAdam (Reddi et al., 2021), which has no correction for bias."""
    rate = rule.server_learning_rate or 0.01
    memory = 0.9 if rule.server_momentum is None else rule.server_momentum
    first = _running(moments.get("first"), used, start=0, kept=memory, added=(1 - memory) * update)
    squares = (1 - _SECOND_MEMORY) * update**2
    second = _running(moments.get("second"), used, start=_ADAPTIVITY**2, kept=_SECOND_MEMORY, added=squares)
    step = rate * first[used.where] / (np.sqrt(second[used.where]) + _ADAPTIVITY)
    return step, {"first": first, "second": second}


def _running(last: Floats | None, used: Codec, *, start: float, kept: float, added: Floats) -> Floats:
    values = np.full(len(used.chosen), start, np.float32) if last is None else last.copy()
    values[used.where] = kept * values[used.where] + added
    return values
