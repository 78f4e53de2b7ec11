"""A group's marks for one round, from which dynamic weights and selection by utility are made.

*Reliability* is the inverse of the variance that a norm over the typical one implies. *Contribution* is either of:

- `agreement` is the cosine between the group's mean and the sum of the other groups' directions. Where the sites'
  classes differ, it mostly marks down the groups that hold rare ones.
- `progress` goes by the cosine with the way that the model has come since the job began. Sound labels of any class
  push it further, and wrong labels pull it back.
"""

from collections.abc import Mapping

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.base.errors import refuse_unknown
from fl_core.job.sections.aggregation import Aggregation
from fl_core.vectors.codec import Codec, norm
from fl_server.records.rounds import Marks
from fl_server.strategy.screening import Screening

TRAVELLED = "travelled"
"""The sum of the job's combined updates is kept under this name among the optimiser's moments."""

_LEAST_COSINE = 0.1


def marks_of(
    means: Mapping[int, Floats], screening: Screening, rule: Aggregation, travelled: Floats | None = None
) -> dict[int, Marks]:
    """All vectors are over the same coordinates."""
    norms = screening.norms
    passed = [number for number in sorted(means) if number not in screening.screened and norms[number]]
    # Under shared noise, the screen's norms leave the noise out.
    directions = {number: means[number].astype(np.float64) / (norm(means[number]) or 1) for number in passed}
    match rule.contribution:
        case "agreement":
            scores = _agreement(directions)
        case "progress":
            scores = _progress(directions, travelled)
        case _:
            refuse_unknown("aggregation.contribution", rule.contribution)
    marks = dict.fromkeys(means, Marks(reliability=0, contribution=0))
    for number in passed:
        reliability = min(1, screening.typical_norm / norms[number]) ** 2
        marks[number] = Marks(reliability=reliability, contribution=scores[number])
    return marks


def _agreement(directions: Mapping[int, Floats]) -> dict[int, float]:
    total = sum(directions.values())
    return {number: float(own @ (total - own)) / (norm(total - own) or 1) for number, own in directions.items()}


def _progress(directions: Mapping[int, Floats], travelled: Floats | None) -> dict[int, float]:
    """From −1 to 0. The median group and all better ones get 0, so that none gains by repeating the past."""
    if travelled is None or not directions:
        return dict.fromkeys(directions, 0.0)
    cosines = {number: float(own @ travelled) / (norm(travelled) or 1) for number, own in directions.items()}
    usual = float(np.median(list(cosines.values())))
    return {number: float(np.clip((own - usual) / max(usual, _LEAST_COSINE), -1, 0)) for number, own in cosines.items()}


def next_travelled(travelled: Floats | None, used: Codec, update: Floats) -> Floats:
    following = np.zeros(len(used.chosen), np.float32) if travelled is None else travelled.copy()
    following[used.where] += used.expanded(update)
    return following
