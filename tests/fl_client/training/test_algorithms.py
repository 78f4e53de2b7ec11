"""Each baseline against a case worked by hand, through real training and a masked round."""

import dataclasses
import math

import numpy as np
import pytest
import torch

from fl_client.protocol.effects import Train
from fl_client.store import kept_model
from fl_client.training import objectives
from fl_client.training.learner import TorchLearner
from fl_core.base.errors import InputError
from fl_core.base.randomness import SecureRandom
from fl_core.data.dataset import Dataset
from fl_core.job.files import load_job
from fl_core.learning.algorithms.algorithm import SiteState
from fl_core.learning.algorithms.table import algorithm_of
from fl_core.learning.models import factory, flat
from fl_core.review.feasibility import require_feasible
from fl_core.wire.messages import RoundClosed, Upload
from fl_server.protocol.global_model import GlobalModel
from testbed.toy import RECORD_DP, FixedLearner, dp_sgd_of, make_clients, make_job, names, run

RNG = np.random.default_rng(0)
DATA = Dataset.from_arrays(RNG.random((12, 4)), np.arange(12) % 2, source="test")


def line_job(rounds=1, sections=None, **training):
    """With an input of 1 the model is w + b. Both start at 0 and get the gradient 2(w + b − target)."""
    return load_job(
        {
            "regression": {"range": [0, 1]},
            "model": {"name": "mlp", "input": [1], "layers": 1},
            "rounds": rounds,
            "secure_aggregation": {"group_size": 3},
            "training": {"learning_rate": 0.1, "batch_size": 1, **training},
            **(sections or {}),
        }
    )


def site(target, records=1):
    return TorchLearner(Dataset(np.ones((records, 1), np.float32), np.full(records, float(target))))


def federate(job, *learners):
    layout = flat.layout_of(factory.build_checked(job))
    clients = make_clients(len(learners), learners=dict(zip(names(len(learners)), learners, strict=True)))
    start = np.zeros(2, np.float32) if job.regression else factory.initial_weights(job)[1]
    return run(job, clients, model=GlobalModel.initial(layout, start))


def w_after(job, *learners):
    return pytest.approx(federate(job, *learners).model.weights[0], abs=2e-5)


@pytest.mark.parametrize(
    ("training", "expected"),
    [
        # The first step gives 0.2. The second's gradient is 2(0.4 − 1) = −1.2, and then the extra term.
        ({}, 0.2 + 0.12),
        ({"algorithm": "fedprox", "mu": 1}, 0.2 + 0.1 * (1.2 - 1 * 0.2)),
        ({"algorithm": "fedprox", "mu": 0}, 0.2 + 0.12),
        ({"weight_decay": 0.5}, 0.2 + 0.1 * (1.2 - 0.5 * 0.2)),
    ],
)
def test_fedprox_and_weight_decay(training, expected):
    assert w_after(line_job(steps=2, **training), site(1), site(1), site(1)) == expected


def test_the_step_schedule_falls_by_its_factor():
    job = line_job(3, steps=1, schedule="step", decay_every=2, decay_factor=0.5)
    # 0 → 0.2 → 0.32 at a rate of 0.1, and then a gradient of −0.72 at 0.05.
    assert w_after(job, site(1), site(1), site(1)) == 0.32 + 0.05 * 0.72


def test_fedproxs_term_is_not_clipped_away_under_dp():
    def update(**training):
        job = line_job(1, {"privacy": {**RECORD_DP, "clip": 0.01}}, steps=2, **training)
        task = Train(
            job,
            1,
            0,
            np.zeros(2, np.float32),
            0,
            None,
            dp_sgd_of(job, noise_multiplier=1e-6, steps=2),
            SecureRandom(bytes(32)),
            algorithm_of(job).terms(SiteState(), 2),
        )
        return site(1).train(task, lambda: False)[0]

    first = 0.1 * 0.01 / math.sqrt(2)
    assert update() == pytest.approx(2 * first, rel=0.01)
    assert update(algorithm="fedprox", mu=5) == pytest.approx(2 * first - 0.1 * 5 * first, rel=0.01)


def test_fednova_averages_the_updates_of_one_step():
    # 1, 2 and 3 records, and so steps, towards 1 give 0.2, 0.32 and 0.392.
    job = line_job(1, {"aggregation": {"weighting": "samples"}}, algorithm="fednova")
    one_step, steps = (1 * 0.2 / 1 + 2 * 0.32 / 2 + 3 * 0.392 / 3) / 6, (1 * 1 + 2 * 2 + 3 * 3) / 6
    assert w_after(job, site(1, 1), site(1, 2), site(1, 3)) == steps * one_step


def test_fednova_is_fedavg_when_all_take_the_same_steps():
    sites = [site(0.2, 3), site(0.5, 3), site(1, 3)]
    plain = federate(line_job(2, momentum=0.5), *sites).model.weights[0]
    assert w_after(line_job(2, momentum=0.5, algorithm="fednova"), *sites) == plain


def test_effective_steps_are_how_far_torchs_momentum_carries_a_steady_gradient():
    weight = torch.zeros(1, requires_grad=True)
    optimizer, weight.grad = torch.optim.SGD([weight], lr=1, momentum=0.9), -torch.ones(1)
    for _ in range(7):
        optimizer.step()
    assert line_job(steps=7, momentum=0.9).training.effective_steps(1) == pytest.approx(weight.item())


def test_scaffold_follows_option_two_with_some_clients_in_each_round():
    targets = dict(zip(names(6), [0, 0.1, 0.3, 0.6, 0.8, 1], strict=True))
    job = line_job(5, {"clients": {"per_round": 3}}, algorithm="scaffold", steps=3)
    result = federate(job, *map(site, targets.values()))
    x, c, own = 0.0, 0.0, dict.fromkeys(targets, 0.0)
    for record in result.rounds:
        moves, changes = [], []
        for name in record.selected:
            y = x
            for _ in range(3):
                y -= 0.1 * (2 * (2 * y - targets[name]) - own[name] + c)
            new = own[name] - c + (x - y) / (3 * 0.1)
            moves.append(y - x)
            changes.append(new - own[name])
            own[name] = new
        x, c = x + np.mean(moves), c + 3 / 6 * np.mean(changes)
    assert len({tuple(record.selected) for record in result.rounds}) == 2
    assert (result.model.weights[0], result.model.control[0]) == pytest.approx((x, c), abs=1e-3)
    assert w_after(line_job(5, {"clients": {"per_round": 3}}, steps=3), *map(site, targets.values())) != x


def test_scaffold_is_fedavg_when_the_clients_are_alike():
    plain = federate(line_job(3, steps=2), site(0.5), site(0.5), site(0.5)).model.weights[0]
    found = federate(line_job(3, algorithm="scaffold", steps=2), site(0.5), site(0.5), site(0.5)).model.weights[0]
    assert found == pytest.approx(plain, abs=1e-3)


def test_the_control_variate_stays_the_mean_of_the_clients_own_through_losses_and_screening():
    job = make_job(
        rounds=6, training={"algorithm": "scaffold"}, compression={"density": 0.3}, aggregation={"screen": 3}
    )
    clients = make_clients(16)

    def lossy(name, message):
        if isinstance(message, Upload) and (name, message.round) == ("c00", 1):
            return dataclasses.replace(message, packed=RNG.bytes(len(message.packed)))
        lost = isinstance(message, Upload) and (name == "c05" or (message.round == 3 and name > "c03"))
        return None if lost else message

    result = run(job, clients, lossy)
    own = [client.participant._held.controls(58)[1] for client in clients.values()]
    assert any(group.screened for group in result.rounds[0].groups)
    assert result.rounds[2].status == "abandoned"
    assert np.abs(result.model.control).max() > 0.01
    np.testing.assert_allclose(result.model.control, np.mean(own, axis=0), atol=1e-5)


def test_scaffolds_two_sums_are_one_combination_of_the_members():
    """Two different ones could be solved for the one member whose count of steps differs."""
    learners = dict(zip(names(4), map(FixedLearner, np.eye(4) / 10), strict=True))
    learners["c00"].records = 400
    model = run(make_job(training={"algorithm": "scaffold"}), make_clients(4, learners=learners)).model
    ratios = model.control / model.weights
    assert ratios == pytest.approx([ratios[0]] * 4, rel=1e-3)
    with pytest.raises(InputError, match="solved"):
        require_feasible(make_job(training={"algorithm": "scaffold"}, aggregation={"weighting": "samples"}))


def test_the_cap_on_weights_does_not_shorten_fednovas_step():
    job = make_job(training={"algorithm": "fednova"}, aggregation={"weighting": "samples", "max_samples": 5})
    clients = make_clients(4, learners=dict.fromkeys(names(4), FixedLearner([0.5])))
    assert run(job, clients).model.weights[0] == pytest.approx(0.5, rel=1e-3)


def test_only_scaffold_tells_a_client_that_it_was_counted():
    assert not any(news.counted for news in run(make_job(), 4).sent(RoundClosed))


def test_a_clients_control_variate_outlasts_a_restart(tmp_path):
    clients = make_clients(4)
    run(make_job(rounds=2, training={"algorithm": "scaffold"}), clients)
    held = clients["c00"].participant._held
    kept_model.keep(tmp_path, held.stored())
    for before, after in zip(held.controls(58), kept_model.kept(tmp_path).controls(58), strict=True):
        assert before.any()
        np.testing.assert_array_equal(before, after)


def test_scaffold_is_refused_only_with_the_dp_that_it_would_break():
    require_feasible(make_job(training={"algorithm": "scaffold"}, privacy=RECORD_DP))
    with pytest.raises(InputError, match="second vector"):
        require_feasible(make_job(training={"algorithm": "scaffold"}, privacy={"unit": "client", "epsilon": 2}))


def test_moons_term_is_its_equation_three():
    own, shared, previous = torch.tensor([[[2.0, 0]], [[3.0, 4]], [[0.0, 1]]])
    expected = -math.log(math.exp(0.6 / 0.5) / (math.exp(0.6 / 0.5) + math.exp(0 / 0.5)))
    assert objectives.contrastive(own, shared, previous, 0.5).item() == pytest.approx(expected)


@pytest.mark.parametrize("private", [False, True])
def test_moons_step_is_the_gradient_of_both_terms(private):
    privacy = {**RECORD_DP, "clip": 30} if private else None
    job = make_job(training={"algorithm": "moon", "mu": 3, "steps": 1, "learning_rate": 1}, privacy=privacy)
    weights, previous = (factory.initial_weights(job.model_copy(update={"seed": seed}))[1] for seed in (0, 1))
    now, before = (factory.finished(factory.build(job.model, 2), own, None) for own in (weights, previous))
    inputs = torch.from_numpy(DATA.x)
    own = now[:-1](inputs)
    likeness = torch.stack([torch.cosine_similarity(own, other.detach()) for other in (own, before[:-1](inputs))], 1)
    loss = torch.nn.functional.cross_entropy(now(inputs), torch.from_numpy(DATA.y))
    (loss + 3 * torch.nn.functional.cross_entropy(likeness / 0.5, torch.zeros(12, dtype=torch.long))).backward()
    dp_sgd = dp_sgd_of(job, noise_multiplier=1e-6)
    terms = algorithm_of(job).terms(SiteState(previous=previous), len(weights))
    task = Train(job, 2, 1, weights, 0, None, dp_sgd, SecureRandom(bytes(32)), terms)
    expected = -torch.cat([parameter.grad.flatten() for parameter in now.parameters()]).numpy()
    np.testing.assert_allclose(TorchLearner(DATA).train(task, lambda: False), expected, atol=0.01 if private else 1e-5)
    without = TorchLearner(DATA).train(dataclasses.replace(task, terms=()), lambda: False)
    assert np.abs(without - expected).max() > 0.1


def test_moon_is_fedavg_without_its_term_and_differs_with_it():
    def weights(**training):
        return federate(
            make_job(rounds=2, training=training), *(TorchLearner(DATA.take(slice(start, 12, 4))) for start in range(4))
        ).model.weights

    np.testing.assert_array_equal(weights(algorithm="moon", mu=0), weights())
    assert np.abs(weights(algorithm="moon", mu=5) - weights()).max() > 1e-5


def test_moon_is_refused_where_it_could_shape_nothing():
    with pytest.raises(InputError, match="no layer before"):
        site(1).profile(line_job(algorithm="moon"))
