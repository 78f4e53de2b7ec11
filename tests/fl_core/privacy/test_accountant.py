import itertools
import math

import numpy as np
import pytest
from scipy import optimize, stats

from fl_core.privacy import accountant
from fl_core.privacy.events import Gaussian, Skellam
from testbed.oracles.accounting import oracle_epsilon

# The oracle is itself an upper bound. This is how far above the truth its grid may put it.
DISCRETISATION = 1e-3


def gaussian(noise, rate=1.0, steps=1):
    return Gaussian(noise_multiplier=noise, sample_rate=rate, steps=steps)


def exact_gaussian_epsilon(noise, delta):
    def excess(epsilon):
        shift = 1 / (2 * noise)
        return (
            stats.norm.cdf(shift - epsilon * noise)
            - math.exp(epsilon + stats.norm.logcdf(-shift - epsilon * noise))
            - delta
        )

    return optimize.brentq(excess, 0, 1e4)


@pytest.mark.parametrize(
    ("rate", "noise", "steps"), list(itertools.product([0.003, 0.05, 0.5], [0.8, 3], [1, 40, 500]))
)
def test_epsilon_is_never_below_the_oracle_and_close_to_it(rate, noise, steps):
    events = [gaussian(noise, rate, steps)]
    expected = oracle_epsilon(events, 1e-5, interval=1e-4 if rate < 0.01 else 1e-3)
    assert expected * (1 - DISCRETISATION) <= accountant.epsilon(events, 1e-5) <= expected * 1.03


@pytest.mark.parametrize("delta", [1e-3, 1e-8])
def test_several_jobs_compose_as_the_oracle_says(delta):
    events = [
        gaussian(0.9, 0.04, 360),
        gaussian(6.25),
        gaussian(2.5, 0.3, 50),
        gaussian(25),
        gaussian(1.1, 0.002, 5000),
    ]
    expected = oracle_epsilon(events, delta)
    assert expected * (1 - DISCRETISATION) <= accountant.epsilon(events, delta) <= expected * 1.03


@pytest.mark.parametrize(("noise", "steps", "delta"), list(itertools.product([0.2, 1, 30], [1, 100], [1e-5, 1e-10])))
def test_without_sampling_it_is_just_above_the_closed_form(noise, steps, delta):
    exact = exact_gaussian_epsilon(noise / math.sqrt(steps), delta)
    assert exact <= accountant.epsilon([gaussian(noise, steps=steps)], delta) <= exact * 1.02


def test_nothing_costs_nothing_and_anything_costs_something():
    assert accountant.epsilon([], 1e-5) == 0
    assert accountant.epsilon([gaussian(1e6, 1e-12)], 1e-5) > 0


def test_a_loss_too_large_to_compute_is_unbounded_and_not_zero():
    assert accountant.epsilon([gaussian(0.1, 1, 10**12)], 1e-5) == math.inf


@pytest.mark.parametrize(("shift", "variance"), [(1, 4), (3, 30), (10, 400)])
def test_the_skellam_bound_is_above_the_divergence_summed_directly(shift, variance):
    outputs = np.arange(-15 * shift - 20, 15 * shift + 20)
    noise = stats.skellam(variance / 2, variance / 2)
    bound = accountant.skellam_rdp(Skellam(l1_bound=shift, l2_bound=shift, variance=variance))
    for order, claimed in zip(accountant.ORDERS[:4], bound, strict=False):
        direct = np.log(np.exp(order * noise.logpmf(outputs - shift) + (1 - order) * noise.logpmf(outputs)).sum()) / (
            order - 1
        )
        assert direct <= claimed <= 2 * direct


def test_fine_grained_skellam_noise_costs_a_little_more_than_gaussian_alone_or_mixed():
    skellam = Skellam(l1_bound=1e6, l2_bound=1e4, variance=(4 * 1e4) ** 2)
    alone, mixed = exact_gaussian_epsilon(4 / math.sqrt(10), 1e-5), exact_gaussian_epsilon(4 / math.sqrt(20), 1e-5)
    assert alone < accountant.epsilon([skellam] * 10, 1e-5) < 1.12 * alone
    assert mixed < accountant.epsilon([skellam] * 10 + [gaussian(4, steps=10)], 1e-5) < 1.12 * mixed
