"""How much each group of a round looks spoilt, by its norm and its direction. Quarantine adds that up by member.

A poisoner that flips its update at three times the size hardly lengthens its group's mean, since it cancels what the
others share. But it shows in the direction. Honest groups go on pushing the model the way that they have pushed it so
far, which is the *heading*, and the way in which the loss on the coordinator's data falls, which is the *descent*. A
group *lags* by as much as its cosine with either is under the best group's.

Direction alone keeps no group out of a round. Otherwise an attacker that lined itself up with the heading could have
the honest groups screened out, and so get the only say. A group is left out only if the one that points best is also
shorter, which leaves that one little room for poison.

The weights below are those of a logistic regression on validation runs with known poisoners, rounded. The
false-positive rate of quarantine does not rest on them.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fl_core.base.arrays import Floats
from fl_core.job.schema import Job
from fl_core.vectors.codec import Codec, norm
from fl_core.vectors.weights import Layout
from fl_server.strategy.rules.averages import weighted_mean
from fl_server.strategy.screening import TINY_SHARE, Screening, screen

HEADING = "heading"
"""It is kept under this name among the optimiser's moments, and so is in every checkpoint."""

_DESCENT_WEIGHT = 0.6
_LAG_WEIGHT = 1.45
_SHARPNESS = 6.0
# Even honest groups differ in how well they follow the descent.
_USUAL_DESCENT_LAG = 0.25
_LAGGING = 0.5
_HEADING_SHARPNESS = 8
_LEAST_COSINE = 0.1
_CHANCE_DEVIATIONS = 2
_LEAST_SUSPICION = 0.1
_DAMNING_SUSPICION = 0.9
_CLEARLY_LONGER = 1.1


@dataclass(frozen=True)
class Verdict:
    screening: Screening
    suspicions: Mapping[int, float]
    """From 0 to 1, for each group. It is empty where the job weighs no evidence."""


def wants_descent(job: Job, layout: Layout) -> bool:
    """Not for a model that is mostly frozen. The sites cache its features, so a round is quicker than this."""
    return job.trains and job.weighs_evidence and not job.evaluates_at_clients and 2 * layout.parameters > layout.size


def judged(
    norms: Mapping[int, float],
    means: Mapping[int, Floats],
    job: Job,
    last_reference: float,
    *,
    heading: Floats | None,
    descent: Floats | None,
) -> Verdict:
    """All vectors are over the same coordinates. Under shared noise, `norms` leave the noise out."""
    factor = job.aggregation.screen_factor
    if not (job.weighs_evidence and factor):
        return Verdict(screen(norms, job, last_reference), {})
    # Neither a huge group nor a tiny one sets the standard, however well it points.
    passed = sorted(norms.keys() - screen(norms, job, last_reference).screened)
    sizable = [number for number in passed if norms[number] >= TINY_SHARE * last_reference] or sorted(norms)
    lags = _lags(means, sizable, heading, descent)
    lagging = {number for number in means if lags[number] > _LAGGING or _opposes(means[number], heading)}
    screening = screen(norms, job, last_reference, lagging)
    suspicions = {number: _suspicion(screening, number, factor, lags[number]) for number in norms}
    leader = min(sizable, key=lambda number: (lags[number], norms[number]))
    outdone = {
        number
        for number in norms
        if suspicions[number] >= _DAMNING_SUSPICION and norms[number] > _CLEARLY_LONGER * norms[leader]
    }
    return Verdict(dataclasses.replace(screening, screened=screening.screened | outdone), suspicions)


def _lags(
    means: Mapping[int, Floats], sizable: Collection[int], heading: Floats | None, descent: Floats | None
) -> dict[int, float]:
    """About 0 for a group that does as well as any, and 1 for one that is of no help."""
    lags = dict.fromkeys(means, 0.0)
    if heading is not None:
        behind, best = _behind_the_best(means, sizable, heading)
        lags = {number: behind[number] / max(best, _LEAST_COSINE) for number in means}
    if descent is not None:
        behind, _ = _behind_the_best(means, sizable, descent)
        lags = {number: lags[number] + _DESCENT_WEIGHT * (behind[number] - _USUAL_DESCENT_LAG) for number in means}
    return lags


def _behind_the_best(
    means: Mapping[int, Floats], sizable: Collection[int], direction: Floats
) -> tuple[dict[int, float], float]:
    """How far each group's cosine with the direction is under the best one, beyond chance; and that best one."""
    unit = direction / (norm(direction) or 1)
    cosines = {number: float(mean @ unit) / (norm(mean) or 1) for number, mean in means.items()}
    best = max(cosines[number] for number in sizable)
    chance = _chance(direction)
    return {number: max(0, best - cosine - chance) for number, cosine in cosines.items()}, best


def _opposes(mean: Floats, heading: Floats | None) -> bool:
    """Where every group is spoilt, none lags behind another."""
    return heading is not None and float(mean @ heading) < -_chance(heading) * norm(mean) * norm(heading)


def _chance(direction: Floats) -> float:
    """Two random vectors' cosines with a third differ by about √(2 / d)."""
    return _CHANCE_DEVIATIONS * math.sqrt(2 / len(direction))


def _suspicion(screening: Screening, number: int, factor: float, lag: float) -> float:
    """It is a half for a group that is just within the screen's limit and does not lag."""
    if number in screening.screened:
        return 1
    reference = screening.limit / factor
    length = min(screening.norms[number], screening.limit)
    excess = math.log(length / reference, factor) if length > reference else 0
    suspicion = float(expit(_SHARPNESS * (excess + _LAG_WEIGHT * lag - 1)))
    return suspicion if suspicion >= _LEAST_SUSPICION else 0


def next_heading(heading: Floats | None, used: Codec, means: Mapping[int, Floats], screening: Screening) -> Floats:
    """It adds the round's groups, of which the shortest count by far the most, as the likeliest to be clean.

    Direction has no part in that choice. If it had, poison that once got into the heading would keep itself there.
    """
    norms = screening.norms
    shortest = max(min(norms.values()), TINY_SHARE * screening.next_reference)
    weights = {number: (shortest / max(norms[number], shortest)) ** _HEADING_SHARPNESS for number in sorted(means)}
    following = np.zeros(len(used.chosen), np.float32) if heading is None else heading.copy()
    bounded = [screening.bounded(number, means[number]) for number in weights]
    following[used.where] += used.expanded(weighted_mean(bounded, list(weights.values())))
    return following
