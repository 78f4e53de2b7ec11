"""Nesterov's step, selection by rotation, and contribution by progress."""

import numpy as np
import pytest
import torch

from fl_core.vectors.codec import Codec
from fl_server.strategy.server_optimizer import server_step
from testbed.toy import FixedLearner, make_clients, make_job, names, run


def test_nesterovs_step_is_torchs():
    rule, moments = make_job(aggregation={"server_optimizer": "nesterov"}).aggregation, {}
    weights = torch.zeros(5, requires_grad=True)
    optimizer, ours = torch.optim.SGD([weights], lr=1, momentum=0.9, nesterov=True), 0
    for update in np.random.default_rng(0).standard_normal((4, 5), np.float32):
        step, moments = server_step(update, Codec(np.ones(5, bool), 8, 1), moments, rule)
        ours += step
        weights.grad = -torch.from_numpy(update)
        optimizer.step()
    np.testing.assert_allclose(ours, weights.detach(), rtol=1e-5)


@pytest.mark.parametrize("masks", [None, {"group_size": 4}])
def test_rotation_calls_everyone_once_before_anyone_twice(masks):
    job = make_job(rounds=6, clients={"per_round": 4, "selection": "rotation"}, secure_aggregation=masks)
    called = [name for record in run(job, 12).rounds for name in record.selected]
    assert sorted(called[:12]) == sorted(called[12:]) == names(12)


def last_marks(contribution):
    """Three sites share a task, one has a rare class of its own, and one undoes what has been learnt."""
    updates = [[1, 0, 0]] * 3 + [[0, 1, 0], [-0.5, -0.5, 0.3]]
    learners = {name: FixedLearner(np.array(update) / 10) for name, update in zip(names(5), updates, strict=True)}
    job = make_job(
        rounds=3, secure_aggregation=None, aggregation={"weighting": "dynamic", "contribution": contribution}
    )
    return [group.marks.contribution for group in run(job, make_clients(5, learners=learners)).rounds[-1].groups]


def test_agreement_marks_a_rare_class_down_and_progress_marks_only_what_pulls_back():
    common, _, _, rare, _ = last_marks("agreement")
    assert rare < common - 0.5
    common, _, _, rare, wrong = last_marks("progress")
    assert (common, rare > wrong, wrong) == (0, True, -1)
