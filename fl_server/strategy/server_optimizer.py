"""From the round's combined update to the step that the model takes.

Only the coordinates that were sent move, and only their moments. Otherwise every download would be dense.
"""

from collections.abc import Mapping

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.job.sections.aggregation import Aggregation
from fl_core.vectors.codec import Codec

# The learning rate and the momentum, where the job gives none.
_DEFAULTS = {"sgd": (1.0, 0.0), "momentum": (1.0, 0.5), "adam": (0.01, 0.9)}
_SECOND_MEMORY, _ADAPTIVITY = 0.99, 1e-3

Moments = Mapping[str, Floats]


def server_step(update: Floats, used: Codec, moments: Moments, rule: Aggregation) -> tuple[Floats, Moments]:
    """FedAvgM (Hsu et al., 2019), or FedAdam (Reddi et al., 2021), which has no correction for bias."""
    rate, memory = _DEFAULTS[rule.server_optimizer]
    rate = rule.server_learning_rate or rate
    memory = memory if rule.server_momentum is None else rule.server_momentum
    if rule.server_optimizer == "sgd":
        return update if rate == 1 else update * rate, {}
    chosen = used.where

    def running(name: str, start: float, kept: float, added: Floats) -> Floats:
        values = moments[name].copy() if name in moments else np.full(len(used.chosen), start, np.float32)
        values[chosen] = kept * values[chosen] + added
        return values

    if rule.server_optimizer == "momentum":
        first = running("first", 0, memory, update)
        return rate * first[chosen], {"first": first}
    first = running("first", 0, memory, (1 - memory) * update)
    second = running("second", _ADAPTIVITY**2, _SECOND_MEMORY, (1 - _SECOND_MEMORY) * update**2)
    return rate * first[chosen] / (np.sqrt(second[chosen]) + _ADAPTIVITY), {"first": first, "second": second}
