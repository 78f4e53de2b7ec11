"""Training on real tensors, and what a record can and cannot change."""

import dataclasses

import numpy as np
import pytest
import torch

from fl_client.protocol.effects import Train
from fl_client.training.fixed_time import REAL_CLOCK
from fl_client.training.learner import TorchLearner
from fl_client.training.local_training import LocalTraining
from fl_core.base.randomness import SecureRandom
from fl_core.data.dataset import Dataset
from fl_core.learning.attacks import evasion
from fl_core.learning.dp.private_gradient import PrivateGradient
from fl_core.learning.models import factory
from fl_core.privacy import contrast
from fl_core.privacy.events import Gaussian
from fl_core.wire import messages as m
from fl_server.protocol.global_model import GlobalModel
from testbed.toy import dp_sgd_of, make_clients, make_job, run

CNN = {"name": "cnn-small", "input": [1, 8, 8]}
ATTACKS = {"radius_scale": 0.3, "steps": 2, "clean_fraction": 0.25}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def images(count, seed=0):
    rng = np.random.default_rng(seed)
    return Dataset.from_arrays(rng.random((count, 8, 8)), rng.integers(2, size=count), source="")


def train(data, job, event=None, device="cpu", key=bytes(32)):
    dp_sgd = event and dp_sgd_of(job, **dict(event))
    task = Train(job, 1, 0, factory.initial_weights(job)[1], 0, 0.1, dp_sgd, SecureRandom(key))
    return TorchLearner(data, device=device).train(task, lambda: False)


@pytest.fixture
def attacked_counts(monkeypatch):
    counts, pgd = [], evasion.pgd
    monkeypatch.setattr(
        evasion, "pgd", lambda model, inputs, *rest: (counts.append(len(inputs)), pgd(model, inputs, *rest))[1]
    )
    return counts


def test_the_radius_comes_from_the_clients_own_pixels():
    data, job = images(50), make_job(model=CNN, adversarial=ATTACKS)
    std = contrast.pixel_std(TorchLearner(data).profile(job).pixel_moments(), 50)
    assert contrast.attack_radius(job.adversarial, std) == pytest.approx(0.3 * data.x.std())


def test_no_record_moves_the_moments_by_more_than_their_sensitivity():
    extremes = np.array([[0, 0], [1, 1], [0, 1], [0.5, 0.5]])
    assert np.linalg.norm(contrast.moments(extremes), axis=1).max() == pytest.approx(contrast.SENSITIVITY)


@pytest.mark.parametrize("device", DEVICES)
def test_each_batch_mixes_clean_and_attacked_records(attacked_counts, device):
    update = train(
        images(40), make_job(model=CNN, adversarial=ATTACKS, training={"batch_size": 16, "epochs": 2}), device=device
    )
    assert attacked_counts == [12, 12, 6] * 2
    assert 0 < np.linalg.norm(update) < np.inf


def test_the_clean_share_holds_for_batches_of_one(attacked_counts):
    train(images(20), make_job(model=CNN, adversarial={**ATTACKS, "clean_fraction": 0.6}, training={"batch_size": 1}))
    assert sum(attacked_counts) == 8


@pytest.mark.field_report("Opacus 31")
@pytest.mark.parametrize("device", DEVICES)
def test_with_attacks_on_no_record_moves_a_step_by_more_than_the_clip(attacked_counts, device):
    privacy = {"unit": "record", "noise_multiplier": 0.1, "clip": 0.05}
    job = make_job(model=CNN, adversarial=ATTACKS, privacy=privacy, training={"learning_rate": 1})
    moves = []
    for seed in range(20):
        data, key = images(1, seed), bytes([seed] * 32)
        zeroed = Dataset(data.x, data.y + 2)
        with_it, without = (train(own, job, Gaussian(noise_multiplier=0.1), device, key) for own in (data, zeroed))
        moves.append(np.linalg.norm(with_it.astype(float) - without))
    assert 0.0499 < min(moves) <= max(moves) <= 0.05
    assert len(attacked_counts) == 40


def test_sampling_is_poisson_at_the_charged_rate_for_the_charged_steps(monkeypatch):
    sizes, add, release = [0], PrivateGradient.add, PrivateGradient.release

    def count(self, inputs, targets, counted):
        sizes[-1] += int(counted.sum())
        add(self, inputs, targets, counted)

    monkeypatch.setattr(PrivateGradient, "add", count)
    monkeypatch.setattr(PrivateGradient, "release", lambda *arguments: (sizes.append(0), release(*arguments)))
    job = make_job(model={"name": "mlp", "input": [64], "hidden": 2}, privacy={"unit": "record", "epsilon": 1})
    train(images(100), job, Gaussian(noise_multiplier=1, sample_rate=0.2, steps=600))
    assert len(sizes[:-1]) == 600
    assert (np.mean(sizes[:-1]), np.var(sizes[:-1])) == (pytest.approx(20, abs=0.6), pytest.approx(16, rel=0.2))


def test_the_noise_in_the_decoded_sum_is_what_the_fewest_survivors_were_charged_for():
    privacy, training = (
        {"unit": "record", "epsilon": 1, "clip": 0.01},
        {"batch_size": 10, "steps": 4, "learning_rate": 1},
    )
    job = make_job(model=CNN, privacy=privacy, training=training)
    nothing = Dataset(images(50).x, np.full(50, 9))
    clients = make_clients(4, learners={f"c0{index}": TorchLearner(nothing) for index in range(4)})
    start = GlobalModel.initial(*factory.initial_weights(job))
    result = run(
        job,
        clients,
        lambda name, message: None if isinstance(message, m.Upload) and name == "c03" else message,
        model=start,
    )
    (event,) = clients["c00"].participant.budget.charges[0].events
    promised = 3 * event.steps * (event.noise_multiplier * 0.01 / 10) ** 2
    assert np.var(3 * (result.model.weights - start.weights)) == pytest.approx(promised, rel=0.04)


@pytest.mark.parametrize("unit", ["record", "client"])
def test_the_work_done_does_not_show_which_classes_a_site_holds(attacked_counts, unit):
    job = make_job(model=CNN, adversarial=ATTACKS, privacy={"unit": unit, "epsilon": 1})
    work = []
    for labels in (images(70).y, np.full(70, 9)):
        train(Dataset(images(70).x, labels), job, Gaussian(noise_multiplier=1, sample_rate=0.5, steps=3))
        work.append(attacked_counts.copy())
        attacked_counts.clear()
    assert work[0] == work[1] != []


def all_that_leaves(data, job):
    clients = make_clients(1, learners={"c00": TorchLearner(data)})
    result = run(job, clients, model=GlobalModel.initial(*factory.initial_weights(job)))
    return result.sent((m.Answer, m.LedgerCopy, m.Ready, m.Refusal, m.Upload))


@pytest.mark.parametrize("unit", ["record", "client"])
@pytest.mark.parametrize("label", [1, 77])
def test_a_changed_record_changes_nothing_that_leaves_but_through_a_charged_mechanism(monkeypatch, unit, label):
    privacy = {"unit": unit, "epsilon": 4}
    job = make_job(
        model=CNN, rounds=3, privacy=privacy, adversarial=ATTACKS, secure_aggregation=None, compression={"density": 0.3}
    )
    data = images(40)
    changed = dataclasses.replace(data, x=data.x.copy(), y=data.y.copy())
    changed.x[0], changed.y[0] = 1, label
    assert all_that_leaves(data, job) != all_that_leaves(changed, job)

    # With the charged mechanisms deaf to their inputs, no other path from the data may remain.
    if unit == "record":
        noised = contrast.noised_pixel_std
        monkeypatch.setattr(PrivateGradient, "add", lambda *_: None)
        monkeypatch.setattr(contrast, "noised_pixel_std", lambda _, *rest: noised((0, 5), *rest))
    else:
        monkeypatch.setattr("fl_core.privacy.skellam.bounded_round", lambda values, *_: np.zeros(len(values), np.int64))
    assert all_that_leaves(data, job) == all_that_leaves(changed, job)


@pytest.mark.parametrize("device", DEVICES)
def test_the_padding_changes_no_result(device):
    job = make_job(model=CNN, adversarial=ATTACKS, privacy={"unit": "record", "epsilon": 1})
    dp_sgd, weights = dp_sgd_of(job, noise_multiplier=1, sample_rate=0.3, steps=3), factory.initial_weights(job)[1]
    padded, plain = (
        TorchLearner(images(100), device=device, clock=clock).train(
            Train(job, 1, 0, weights, 0, 0.1, dp_sgd, SecureRandom(bytes(32))), lambda: False
        )
        for clock in (REAL_CLOCK, None)
    )
    np.testing.assert_allclose(padded, plain, atol=0 if device == "cpu" else 1e-4, rtol=0)


@pytest.mark.parametrize("privacy", [None, {"unit": "record", "epsilon": 1}])
def test_an_error_that_a_record_causes_is_not_passed_on_and_one_that_none_does_is(privacy, monkeypatch):
    job, data = make_job(privacy=privacy), Dataset(np.full((9, 4), 0.5, np.float32), np.zeros(9, int))
    learner, craft = TorchLearner(data), LocalTraining._augmented
    work = Train(
        job, 1, 0, factory.initial_weights(job)[1], 0, None, dp_sgd_of(job, noise_multiplier=1), SecureRandom()
    )

    def touchy(self, rows, uniform):
        if self.records.batch(rows)[0].any():
            raise RuntimeError("a record that I cannot take")
        return craft(self, rows, uniform)

    monkeypatch.setattr(LocalTraining, "_augmented", touchy)
    assert learner.train(work, lambda: False).any() == bool(privacy)
    monkeypatch.setattr(LocalTraining, "_augmented", None)
    with pytest.raises(TypeError):
        learner.train(work, lambda: False)
