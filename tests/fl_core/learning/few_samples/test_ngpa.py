"""Each of NGPA's equations, against a case worked by hand or an independent formula."""

import math

import numpy as np
import pytest
import torch
from scipy import spatial, stats
from torch import tensor

from fl_core.learning.few_samples import ngpa
from fl_core.learning.few_samples.attention import ChannelAndSpatialAttention

# One unlabelled image, whose two neighbours are of the classes 2 and 0.
NEAR, LABELS = ngpa.Neighbours(tensor([[0, 1]]), tensor([[0.8, 0.2]]).log()), tensor([[2, 0]])
SHARES, SOFT = tensor([[0.8, 0.2]]), tensor([[0.2, 0.0, 0.8]])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_eq_21_is_a_gaussian_of_the_distance():
    kernel = ngpa.log_kernel(tensor([[0.0, 0]]), tensor([[3.0, 4], [0, 0]]), 5).exp()
    np.testing.assert_allclose(kernel, [[1 / math.e, 1]], rtol=1e-6)


def test_eq_22_shares_the_labels_out_by_the_kernel():
    np.testing.assert_allclose(ngpa.propagated(ngpa.influence(NEAR, 1), LABELS, 3), SOFT, rtol=1e-6)


def test_eq_23_mixes_in_the_uniform_distribution():
    np.testing.assert_allclose(ngpa.smoothed(SOFT, 0.3), [[0.24, 0.1, 0.66]], rtol=1e-6)


def test_eq_24_is_the_divergence_of_the_model_from_the_soft_labels():
    answers = [0.5, 0.2, 0.3]
    assert ngpa.propagation_loss(tensor([answers]).log(), SOFT) == pytest.approx(stats.entropy(SOFT[0], answers))


def test_eq_25_compares_the_kernel_with_the_labels_cosines():
    cosines = [1 - spatial.distance.cosine(np.eye(3)[label], SOFT[0]) for label in (2, 0)]
    expected = (0.8 - cosines[0]) ** 2 + (0.2 - cosines[1]) ** 2
    assert ngpa.alignment(NEAR, LABELS, SOFT) == pytest.approx(expected, rel=1e-4)


def test_eq_27_and_28_weigh_each_neighbours_squared_distance():
    answers = tensor([[[0.0, 0, 1], [1, 0, 0]]])
    assert ngpa.leakage(SHARES, answers, SOFT) == pytest.approx((0.8 * 0.08 + 0.2 * 1.28) / 2)


def test_eq_29_follows_the_teacher_only_where_it_is_sure():
    teacher, own = tensor([[0.05, 0.95], [0.6, 0.4]]).log(), tensor([[0.75, 0.25], [0.1, 0.9]]).log()
    assert ngpa.teacher_loss(own, teacher, 0.9) == pytest.approx(math.log(4) / 2)


def test_eq_31_is_unbiased():
    inputs, weights = torch.rand(40_000, 2, requires_grad=True), tensor([[1.0, 2], [3, 4]])
    assert ngpa.gradient_penalty(inputs @ weights, inputs).item() == pytest.approx(30, rel=0.02)


def test_eq_32_is_the_entropy():
    assert ngpa.entropy(SOFT) == pytest.approx(stats.entropy(SOFT[0]))


def test_eq_34_finds_the_nearest_without_holding_the_whole_kernel(monkeypatch):
    unlabelled, labelled, widths, whole = torch.randn(7, 4), torch.randn(5000, 4), [], ngpa.log_kernel
    monkeypatch.setattr(ngpa, "log_kernel", lambda *given: widths.append(len(given[1])) or whole(*given))
    distances, places = spatial.KDTree(labelled).query(unlabelled, 3)
    found = ngpa.nearest(unlabelled, labelled, 3, 2)
    np.testing.assert_array_equal(found.places, places)
    np.testing.assert_allclose(found.log_kernel, -(distances**2) / 4, atol=1e-5)
    assert max(widths) <= 1024
    assert ngpa.nearest(unlabelled, labelled[:2], 3, 2).places.shape == (7, 2)


def test_eq_34_takes_no_step_whose_time_depends_on_the_values_and_keeps_the_gradient():
    labelled = tensor([[3.0], [math.nan], [0.0], [1.0], [math.inf]], requires_grad=True)
    with torch.profiler.profile() as profile:
        found = ngpa.nearest(tensor([[0.0]]), labelled, 3, 1)
    assert not {"aten::topk", "aten::sort", "aten::kthvalue"} & {event.name for event in profile.events()}
    assert (found.places.tolist(), found.log_kernel.tolist()) == ([[2, 3, 0]], [[0, -1, -9]])
    assert torch.autograd.grad(found.log_kernel.sum(), labelled)[0][[0, 3], 0].tolist() == [-6, -2]


@pytest.mark.parametrize(("cap", "first"), [(0.7, 0.8), (0.58, 0.7), (0.5, 0.5)])
def test_eq_35_evens_the_shares_just_enough(cap, first):
    np.testing.assert_allclose(ngpa.influence(NEAR, cap), [[first, 1 - first]], atol=1e-5)


def test_eq_36_adds_noise_that_decays():
    noised = ngpa.embedding(tensor([[3.0, 4]]).expand(40_000, 2), ngpa.noise_at(0.4, 0.5, 2))
    assert stats.kstest(noised[:, 0], stats.norm(0.6, 0.1).cdf).pvalue > 0.01


@torch.no_grad()
def test_figure_3_starts_as_the_identity_and_gates_channels_and_positions():
    attention, maps = ChannelAndSpatialAttention(2), torch.rand(1, 2, 3, 3)
    assert torch.equal(attention(maps), maps)
    attention.channel[-1].bias[0], attention.spatial[-1].bias[:] = math.log(3) / 2, -math.log(3)
    np.testing.assert_allclose((attention(maps) / maps).mean((0, 2, 3)), [0.75, 0.5], rtol=1e-6)
