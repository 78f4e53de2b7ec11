"""The two distributions that are easiest to tell apart, for one step of a sampled Gaussian mechanism.

Say that a unit has k members, and that each is sampled by itself at rate q and moves the sum by at most 1. With the
unit, the worst case is N(j, σ²), where j is binomial in k and q. With the unit zeroed it is N(0, σ²), and with the unit
replaced it is N(−j, σ²). That these pairs dominate is the theorem on groups of Schuchardt et al.
(arXiv 2403.04867). For a unit that is zeroed, Charles et al. (arXiv 2407.07737) prove it too.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from fl_core.base.arrays import Floats
from fl_core.privacy.events import ConvertedGaussian, Gaussian

_REACH_DEVIATIONS = 12
_POINTS_PER_BEND = 8
_MOST_TERMS = 2_000_000
_RELATIVE_ALLOWANCE = 1e-6
_ROUNDING_ALLOWANCE = 1e-13


@dataclass(frozen=True)
class Pair:
    rate: float
    noise: float
    members: int = 1
    replaced: bool = False

    @classmethod
    def of(cls, cost: Gaussian | ConvertedGaussian, *, replaced: bool = False) -> "Pair":
        if isinstance(cost, Gaussian):
            return cls(cost.sample_rate, cost.noise_multiplier, 1, replaced)
        return cls(cost.event.sample_rate, cost.event.noise_multiplier, cost.members, replaced or cost.replaced)

    def components(self, least_mass: float = 0.0) -> tuple[Floats, Floats]:
        """The values of j that are likelier than that, and the logarithms of their masses."""
        from scipy.stats import binom  # it takes half a second to import

        shifts = np.arange(self.members + 1.0)
        log_masses = binom.logpmf(shifts, self.members, self.rate)
        kept = log_masses > (math.log(least_mass) if least_mass else -math.inf)
        return shifts[kept], log_masses[kept]


def log_ratio(outputs: Floats, shifts: Floats, log_masses: Floats, noise: float) -> Floats:
    """Of the mixture's density to that of N(0, noise²)."""
    return logsumexp(_log_terms(outputs, shifts, log_masses, noise), axis=1)


def log_ratio_slope(outputs: Floats, shifts: Floats, log_masses: Floats, noise: float) -> Floats:
    return softmax(_log_terms(outputs, shifts, log_masses, noise), axis=1) @ shifts / noise**2


def _log_terms(outputs: Floats, shifts: Floats, log_masses: Floats, noise: float) -> Floats:
    return log_masses + (np.outer(outputs, shifts) - shifts**2 / 2) / noise**2


@functools.lru_cache(maxsize=4096)
def divergence(pair: Pair, order: int) -> float:
    """The larger of the pair's two Rényi divergences, by the trapezoid rule.

    That rule converges exponentially for an integrand as smooth as this. Where it would need too many points, the bound
    is that of the mechanism with every member sampled.
    """
    noise = pair.noise
    unsampled = order * (pair.members * (1 + pair.replaced) / noise) ** 2 / 2
    shifts, log_masses = pair.components()
    # A Gaussian bends over a length of σ, and one component gives way to the next over σ².
    spacing = min(noise, noise**2) / _POINTS_PER_BEND
    half = math.ceil((2 * order * pair.members + _REACH_DEVIATIONS * noise) / spacing)
    if pair.rate == 1 or 2 * half * len(shifts) > _MOST_TERMS:
        return unsampled

    outputs = spacing * np.arange(-half, half + 1)
    log_weights = math.log(spacing / (noise * math.sqrt(2 * math.pi))) - (outputs / noise) ** 2 / 2
    with_it = log_ratio(outputs, shifts, log_masses, noise)
    without = with_it[::-1] if pair.replaced else np.zeros(len(outputs))
    log_moment = max(
        float(logsumexp(log_weights + second + order * (first - second)))
        for first, second in ((with_it, without), (without, with_it))
    )
    return min(unsampled, max(0.0, log_moment) / (order - 1) * (1 + _RELATIVE_ALLOWANCE) + _ROUNDING_ALLOWANCE)
