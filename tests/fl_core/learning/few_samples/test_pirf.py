"""Each of PIRF's equations, against a case worked by hand or an independent formula."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch import tensor

from fl_core.learning.few_samples import additions, pirf
from fl_core.learning.few_samples.attention import ChannelAttention


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_eq_6_and_7_draw_from_the_encoders_gaussian_and_only_in_training():
    encoder, features = additions.Encoder(2, 1, stochastic=True), torch.ones(40_000, 2)
    with torch.no_grad():
        encoder.mean.weight[:], encoder.mean.bias[:] = tensor([1.0, 2.0]), 0
        encoder.spread.weight[:], encoder.spread.bias[:] = 0, 4 + math.log(0.25)
        assert stats.kstest(encoder(features)[:, 0], stats.norm(3, 0.5).cdf).pvalue > 0.01
        assert encoder.eval()(features).unique().tolist() == [3]


def test_eq_10_is_the_log_likelihood_of_the_attribute():
    logits = tensor([[0.75, 0.25], [0.5, 0.5]]).log()
    assert pirf.attribute_loss(logits, tensor([0, 1])) == pytest.approx(-(math.log(0.75) + math.log(0.5)) / 2)


def test_eq_11_is_least_for_the_encoder_when_the_adversary_can_only_guess():
    prior = tensor([0.8, 0.2])
    assert pirf.confusion(prior.log()[None], prior) == pytest.approx(0, abs=1e-7)
    assert pirf.confusion(tensor([[0.1, 0.9]]).log(), prior) == pytest.approx(stats.entropy([0.8, 0.2], [0.1, 0.9]))


def test_eq_12_clips_and_then_adds_noise_of_the_stated_size():
    np.testing.assert_allclose(pirf.clipped(tensor([[3.0, 4.0], [0.3, 0.4]]), 1), [[0.6, 0.8], [0.3, 0.4]])
    assert stats.kstest(pirf.noised(torch.ones(40_000), 2), stats.norm(1, 2).cdf).pvalue > 0.01


def test_eq_13_sums_the_squared_covariances():
    task, private = torch.randn(9, 3), torch.randn(9, 2)
    expected = np.square(np.cov(task.T, private.T)[:3, 3:]).sum()
    assert pirf.independence(task, private) == pytest.approx(expected, rel=1e-5)


def test_eq_15_is_unbiased_and_zero_for_orthogonal_codes():
    task, private = tensor([[1.0, 2, 0], [0, 1, 0]]), tensor([[1.0, 0, 3], [2, 1, 0]])
    inputs = torch.rand(40_000, 3, requires_grad=True)
    # The rows' products are 1, 4, 0 and 1.
    assert pirf.jacobian_overlap(inputs @ task.T, inputs @ private.T, inputs).item() == pytest.approx(18, rel=0.02)
    assert pirf.jacobian_overlap(inputs[:, :2], inputs[:, 2:], inputs) == 0


def test_eq_16_is_the_squared_error_of_a_pixel():
    assert pirf.reconstruction(tensor([[0.0, 1], [0.5, 0.5]]), tensor([[1.0, 1], [0.5, 0]])) == 1.25 / 4


def test_eq_17_is_the_divergence_from_a_standard_normal():
    mean, log_variance, normal = torch.randn(5, 3), torch.randn(5, 3), torch.distributions.Normal
    expected = torch.distributions.kl_divergence(normal(mean, (log_variance / 2).exp()), normal(0, 1))
    assert pirf.kl_from_prior(mean, log_variance) == pytest.approx(expected.sum().item() / 5, rel=1e-5)


def test_eq_19_is_the_integral_that_defines_it():
    noised, noise = stats.norm(1.5, 2), stats.norm(0, 2)
    moment = integrate.quad(lambda at: math.exp(3 * noised.logpdf(at) - 2 * noise.logpdf(at)), -40, 40)[0]
    assert pirf.renyi_estimates(tensor([[1.5]]), 2, 3).item() == pytest.approx(math.log(moment) / 2)


def test_eq_20_shrinks_the_codes_only_as_far_as_the_cap():
    codes = tensor([[1.0], [7.0]])  # estimates of 1 and 49
    np.testing.assert_allclose(pirf.within_cap(codes, 1, 2, cap=1), [[0.2], [1.4]])
    assert torch.equal(pirf.within_cap(codes, 1, 2, cap=25), codes)


@torch.no_grad()
def test_figure_2_starts_as_the_identity_and_weighs_channels_by_a_softmax():
    attention, maps = ChannelAttention(2), torch.rand(1, 2, 3, 3)
    assert torch.equal(attention(maps), maps)
    attention.weigh[-1].bias[:], attention.transform[-1].bias[:] = tensor([3.0, 1.0]).log(), 1
    np.testing.assert_allclose((attention(maps) - maps).mean((0, 2, 3)), [1.5, 0.5], rtol=1e-6)
