from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

from fl_core.base.errors import InputError
from fl_core.learning.attacks import evasion
from fl_core.learning.attacks.overfitting_guard import OverfittingGuard
from fl_core.learning.tasks.table import task_of
from testbed.toy import make_job

RADIUS = 0.1
INPUTS, TARGETS = torch.full((200, 1), 0.5), torch.zeros(200, dtype=torch.long)


def attack_with(noise):
    job = make_job(adversarial={"method": "N_FGSM", "radius": RADIUS, "noise": noise})
    return evasion.training_attack(task_of(job).attack_goal(), job.adversarial, RADIUS, 1)


class Curve(nn.Module):
    """The wrong class's logit, as a function of the offset in radii."""

    def __init__(self, logit):
        super().__init__()
        self.logit, self.passes = logit, Counter()

    def forward(self, inputs):
        self.passes[len(inputs)] += 1
        return torch.cat([torch.zeros_like(inputs), self.logit((inputs - 0.5) / RADIUS)], dim=1)


def honest():
    return Curve(lambda offset: offset - 0.9)


def misleading():
    """Wrong only within the ball, so that a whole step jumps over its weak spot."""
    return Curve(lambda offset: 0.3 - (offset - 0.5).abs())


def test_the_step_is_a_whole_radius_from_the_noise_and_is_not_brought_back():
    crafted = evasion.crafted_by(attack_with(2), honest(), INPUTS, TARGETS, np.random.default_rng(0).random)
    noise = 2 * RADIUS * (2 * np.random.default_rng(0).random((200, 1)) - 1)
    np.testing.assert_allclose(crafted, 0.5 + noise + RADIUS, atol=1e-6)


def guarded(model, batches, sizes=(200,)):
    guard, uniform = OverfittingGuard(attack_with(0.01)), np.random.default_rng(0).random
    crafted = [guard.craft(model, INPUTS[:size], TARGETS[:size], uniform) for size in np.resize(sizes, batches)]
    guard.finish(model)
    return model.passes, [float((model(own).argmax(dim=1) == 1).float().mean()) for own in crafted]


def test_a_model_that_misleads_one_step_is_attacked_with_pgd():
    _, fooled = guarded(misleading(), 7)
    assert [share > 0.4 for share in fooled] == [True, False, False, True, False, False, True]
    assert guarded(honest(), 7)[1][1:] == [1] * 6


@pytest.mark.parametrize("batches", [1, 2, 3, 4, 48])
@pytest.mark.parametrize("sizes", [(200,), (64, 64, 1), (64, 63)])
def test_the_work_does_not_show_whether_the_guard_has_tripped(batches, sizes):
    assert guarded(misleading(), batches, sizes)[0] == guarded(honest(), batches, sizes)[0]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"method": "n_fgsm", "steps": 2}, "only to method: pgd"),
        ({"noise": 1}, "only to method: n_fgsm"),
        ({"method": "n_fgsm", "norm": "l2"}, "is for norm: linf"),
    ],
)
def test_keys_of_the_other_method_are_refused(keys, words):
    with pytest.raises(InputError, match=words):
        make_job(adversarial={"radius": 0.1, **keys})
