import itertools

import numpy as np
import pytest
import torch
from torch import nn

from fl_client.training.attack_tuning import AttackTuner, split_for_validation
from fl_client.training.learner import TorchLearner
from fl_core.base.errors import InputError
from fl_core.data.readers import read_data
from fl_core.learning.models.factory import initial_weights
from fl_core.privacy import contrast
from fl_core.review.feasibility import require_feasible
from fl_server.protocol.global_model import GlobalModel
from shieldwall.site.data import SiteData
from testbed.followed import following
from testbed.toy import RECORD_DP, make_clients, make_job, run

ADAPTIVE = {"radius": 0.1, "steps": "adaptive", "max_steps": 5, "clean_fraction": 0.5}


def tuner(seconds_a_batch, adversarial=ADAPTIVE, **sections):
    job = make_job(adversarial=adversarial, clients={"deadline_seconds": 60}, training={"batch_size": 10}, **sections)
    return AttackTuner(job, job.adversarial, itertools.count(0, seconds_a_batch).__next__)


def always_class_0():
    model = nn.Linear(4, 2)
    model.weight.data.zero_()
    model.bias.data = torch.tensor([1.0, 0.0])
    return model


@pytest.mark.parametrize(("seconds_a_batch", "steps"), [(0.01, 5), (1, 3), (100, 1)])
def test_a_slower_device_takes_fewer_steps_to_meet_the_deadline(seconds_a_batch, steps):
    # 10 batches in half of a minute: at 1 s a pass there are 3 passes, of which training takes 1.5.
    attack = tuner(seconds_a_batch).tune(always_class_0(), 0.1, 100, None)
    assert (attack.steps, attack.step_size) == (steps, pytest.approx(0.15 / steps))


def test_steps_rise_while_validation_accuracy_holds_and_fall_when_it_drops():
    own, steps = tuner(0.001), []
    for right in (50, 60, 70, 80, 77, 60, 60, 85):
        steps.append(
            own.tune(
                always_class_0(), 0.1, 100, (torch.rand(100, 4), (torch.arange(100) >= right).long(), torch.ones(100))
            ).steps
        )
    assert steps == [3, 4, 5, 5, 5, 4, 3, 4]


def test_an_adaptive_step_size_is_the_one_that_hurts_the_validation_split_most():
    torch.manual_seed(0)
    own = tuner(0, {"radius": 0.1, "steps": 2, "step_size": "adaptive"})
    # On a linear model, longer steps always get nearer to the worst corner.
    assert own.tune(
        nn.Linear(4, 2), 0.1, 100, (torch.rand(50, 4), torch.arange(50) % 2, torch.ones(50))
    ).step_size == pytest.approx(0.125)


def test_the_validation_split_is_not_trained_on_and_is_off_under_dp():
    rows, held_out = split_for_validation(make_job(adversarial=ADAPTIVE), 200)
    assert (len(held_out), sorted([*rows, *held_out])) == (20, list(range(200)))
    assert len(split_for_validation(make_job(adversarial=ADAPTIVE, privacy=RECORD_DP), 200)[1]) == 0
    with pytest.raises(InputError, match="Use step_size: auto"):
        require_feasible(make_job(adversarial={**ADAPTIVE, "step_size": "adaptive"}, privacy=RECORD_DP))


@pytest.mark.parametrize("privacy", [None, RECORD_DP])
@pytest.mark.parametrize("attack", [{"norm": "l2", "momentum": 0.9}, {"norm": "l1", "radius": 2}])
def test_adaptive_attacks_and_augmentation_train_in_a_real_round(privacy, attack):
    job = make_job(
        classes=10,
        rounds=2,
        model={"name": "mlp", "input": [1, 8, 8]},
        images={"augment": True},
        adversarial=ADAPTIVE | attack,
        privacy=privacy,
        secure_aggregation=None,
    )
    clients = make_clients(1, learners={"c00": TorchLearner(read_data("builtin:digits").test)})
    first = GlobalModel.initial(*initial_weights(job))
    result = run(job, clients, model=first)
    assert (result.model.version, result.faults(), (result.model.weights != first.weights).any()) == (2, {}, True)


def test_sigma_follows_the_data_on_disk(tmp_path):
    path, job = tmp_path / "site.npz", make_job(adversarial={"radius_scale": 0.3})

    def std_after(write):
        write()
        learner.look()
        profile = learner.profile(job)
        return contrast.pixel_std(profile.pixel_moments(), profile.records)

    np.savez(path, x=[[0.4, 0.6] * 2], y=[0])
    learner = following(SiteData(path), tmp_path / "cache")
    assert std_after(lambda: None) == pytest.approx(0.1)
    assert std_after(lambda: np.savez(path, x=[[0.1, 0.9] * 2] * 2, y=[0, 1])) == pytest.approx(0.4)


def test_the_time_that_dps_noise_takes_is_counted():
    # Of 30 s, ten steps' noise takes 4. The rest has room for 6.5 passes, of which training takes 4.
    assert tuner(0.4, ADAPTIVE | {"max_steps": 9}, privacy=RECORD_DP).tune(always_class_0(), 0.1, 100, None).steps == 5
