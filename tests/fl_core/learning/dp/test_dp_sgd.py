import copy

import pytest
import torch
from opacus import GradSampleModule
from torch import nn

from fl_core.base.errors import InputError
from fl_core.base.randomness import SecureRandom
from fl_core.job.sections.model import Model
from fl_core.learning.dp.private_gradient import PrivateGradient
from fl_core.learning.dp.record_gradients import formulas_hold, record_gradients
from fl_core.learning.models import factory
from fl_core.learning.tasks.goals import MISCLASSIFICATION
from fl_core.learning.tasks.table import task_of
from fl_core.privacy.events import Gaussian
from fl_core.privacy.gaussian import DpSgd
from testbed.toy import RECORD_DP, make_job


class Scale(nn.Module):
    """A layer that Opacus has no formula for."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(4))

    def forward(self, inputs):
        return inputs * self.gain


OBJECTIVE = task_of(make_job()).objective


def unusual():
    twice = nn.Linear(4, 4)
    return nn.Sequential(Scale(), twice, nn.ReLU(inplace=True), twice, nn.LayerNorm(4), nn.Flatten(), nn.Linear(16, 2))


def released(model, inputs, targets, *, clip, noise=0.0, batch=1):
    dp_sgd = DpSgd(Gaussian.model_construct(noise_multiplier=noise), clip)
    gradient = PrivateGradient(
        model,
        inputs.shape[1:],
        dp_sgd,
        OBJECTIVE,
        example_target=0,
        attack_goal=MISCLASSIFICATION,
    )
    if len(inputs):
        gradient.add(inputs, targets, torch.ones(len(inputs), dtype=torch.bool))
    gradient.release(batch, dp_sgd.draw(gradient.size, SecureRandom(bytes(32))))
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def clipped_by_hand(model, inputs, targets, *, clip):
    total = 0
    for record, label in zip(inputs, targets, strict=True):
        loss = nn.functional.cross_entropy(model(record[None]), label[None])
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])
        total = total + gradient * min(1, clip / gradient.norm())
    return total


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return torch.rand(6, 1, 4, 4), torch.arange(6) % 2


@pytest.fixture
def cnn(batch):
    return factory.build(Model(name="cnn-small", input=(1, 4, 4)), 2)


def test_norms_are_those_of_opacus(cnn, batch):
    hooked = GradSampleModule(copy.deepcopy(cnn), loss_reduction="sum")
    nn.functional.cross_entropy(hooked(batch[0].clone().requires_grad_()), batch[1], reduction="sum").backward()
    found = record_gradients(cnn, *batch, OBJECTIVE)
    for ours, theirs in zip(cnn.parameters(), hooked.parameters(), strict=True):
        torch.testing.assert_close(found[ours].norms().float(), theirs.grad_sample.flatten(1).norm(dim=1))


@pytest.mark.field_report("Fed-BioMed 1443", "Opacus 828")
@pytest.mark.parametrize("usual", [True, False])
def test_the_sum_is_that_of_clipping_each_record_by_hand(cnn, batch, usual):
    model = cnn if usual else unusual()
    expected = clipped_by_hand(model, *batch, clip=0.5)
    assert formulas_hold(model, *batch, OBJECTIVE)
    torch.testing.assert_close(released(model, *batch, clip=0.5), expected, atol=1e-5, rtol=1e-4)


def test_with_no_noise_and_no_clipping_it_is_plain_training(cnn, batch):
    plain = torch.autograd.grad(nn.functional.cross_entropy(cnn(batch[0]), batch[1]), list(cnn.parameters()))
    torch.testing.assert_close(released(cnn, *batch, clip=1e6, batch=6), torch.cat([part.flatten() for part in plain]))


def test_a_record_with_a_non_finite_gradient_counts_as_zero(cnn, batch):
    inputs, targets = batch
    without = released(cnn, inputs[1:], targets[1:], clip=1)
    inputs[0] = torch.nan
    torch.testing.assert_close(released(cnn, inputs, targets, clip=1), without)


def test_weights_chosen_to_cancel_cannot_make_one_record_move_the_others():
    torch.manual_seed(0)
    model, inputs = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 64)), torch.rand(40, 64)
    with torch.no_grad():
        model[0].weight[256:], model[0].bias[256:] = model[0].weight[:256], model[0].bias[:256]
        model[2].weight[:, :256] *= 1e10
        model[2].weight[:, 256:] = -model[2].weight[:, :256]
    for count in (2, 4, 9, 17, 33, 40):
        targets = torch.arange(count)
        with_first, without = (released(model, inputs[start:count], targets[start:], clip=1) for start in (0, 1))
        assert (with_first - without).double().norm() <= 1


@pytest.mark.parametrize("hidden", [9, 33, 64, 127])
def test_sampling_one_record_cannot_move_the_others_by_shifting_their_slots(hidden):
    torch.manual_seed(0)
    model, inputs = factory.build(Model(name="mlp", input=(16,), hidden=hidden), 10), torch.rand(65, 16)
    with torch.no_grad():
        model[2].weight[:], model[2].bias[:] = model[2].weight[0].clone(), 0
        large = 1e9 * torch.randn(10, hidden)
        model[4].weight[:] = large - large.mean(dim=1, keepdim=True)
    with_first, without = (released(model, inputs[start:], torch.arange(start, 65) % 10, clip=1) for start in (0, 1))
    assert (with_first - without).double().norm() <= 1


def test_a_huge_gradient_is_clipped_exactly():
    model = nn.Linear(1, 2, bias=False)
    model.weight.data = torch.tensor([[0.0], [-1e-37]])
    for scale in torch.linspace(0.5, 3, 20):
        assert released(model, 1e38 * scale.view(1, 1), torch.tensor([1]), clip=1e-6).double().norm() <= 1e-6


@pytest.mark.field_report("Fed-BioMed 1443")
def test_an_empty_batch_gets_the_whole_noise(cnn):
    assert released(cnn, torch.zeros(0, 1, 4, 4), [], clip=0.5, noise=3, batch=10).std() == pytest.approx(
        0.15, rel=0.03
    )


class Centring(nn.Module):
    def forward(self, inputs):
        return inputs - inputs.mean(dim=0)


class Bypassing(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(4, 4)

    def forward(self, inputs):
        return self.inner(inputs) @ self.inner.weight


class LookingUp(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.table = nn.Embedding(3, 4, **options)

    def forward(self, inputs):
        return inputs + self.table((inputs[:, 0] > 0).long())


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(2, 1, batch_first=True)

    def forward(self, inputs):
        tokens = inputs.view(-1, 2, 2)
        return self.attention(tokens, tokens, tokens)[0].flatten(1)


@pytest.mark.parametrize("layer", [Bypassing, Attending])
def test_a_layer_that_opacus_cannot_follow_is_trained_a_record_at_a_time(layer):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), layer(), nn.Linear(4, 2))
    factory.build_checked(make_job(privacy=RECORD_DP), lambda *_: copy.deepcopy(model))
    batch = torch.rand(6, 4), torch.arange(6) % 2
    assert not formulas_hold(model, *batch, OBJECTIVE)
    torch.testing.assert_close(released(model, *batch, clip=0.1), clipped_by_hand(model, *batch, clip=0.1))


@pytest.mark.field_report("Opacus 828", "Opacus 31")
@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.BatchNorm1d(4), r"layer '1' \(BatchNorm1d\).*GroupNorm"),
        (Centring(), r"layer '1' \(Centring\) mixes the records"),
        (LookingUp(max_norm=1), r"layer '1.table' \(Embedding\) depends on the rows"),
    ],
)
def test_a_model_that_dp_cannot_train_is_refused_by_its_layer(layer, message):
    model = nn.Sequential(nn.Linear(4, 4), layer, nn.Linear(4, 2))
    with pytest.raises(InputError, match=message):
        factory.build_checked(make_job(privacy=RECORD_DP), lambda *_: copy.deepcopy(model))
    assert factory.build_checked(make_job(), lambda *_: model) is model


def test_dropout_and_frozen_batch_norm_are_accepted():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4).requires_grad_(False), nn.Dropout(), nn.Linear(4, 2))
    assert len(factory.build_checked(make_job(privacy=RECORD_DP), lambda *_: copy.deepcopy(model))) == 4


class Faint(nn.Module):
    """Its layer has a row for each position and not for each record, and adds too little for a trial to see."""

    def __init__(self, positions):
        super().__init__()
        self.positions = nn.Embedding(positions, 4)

    def forward(self, inputs):
        return inputs + 1e-12 * self.positions(torch.arange(self.positions.num_embeddings)).sum(dim=0)


@pytest.mark.parametrize("size", [2, 3, 32])
def test_an_axis_as_long_as_the_batch_is_not_taken_for_the_records(size):
    model = nn.Sequential(Faint(size), nn.Linear(4, 2))
    dp_sgd = DpSgd(Gaussian(noise_multiplier=1), 1)
    assert PrivateGradient(model, (4,), dp_sgd, OBJECTIVE, 0, largest_micro_batch=size).micro_batch_size == 1
