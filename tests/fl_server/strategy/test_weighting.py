import numpy as np
import pytest

from fl_core.base.errors import InputError
from fl_core.review.feasibility import require_feasible
from fl_core.vectors.codec import member_weight
from fl_core.wire.messages import Assignment, Ready
from fl_server.strategy.rules.averages import trimmed_mean
from testbed.toy import FixedLearner, ToyLearner, make_clients, make_job, names, rewrite, run


def sites(*records):
    """Each moves its own coordinate by 1, so the model shows the weights."""
    learners = dict(zip(names(len(records)), map(FixedLearner, np.eye(len(records))), strict=True))
    for learner, count in zip(learners.values(), records, strict=True):
        learner.records = count
    return make_clients(len(records), learners=learners)


def shares(*values):
    return pytest.approx(np.divide(values, sum(values)), abs=1e-5)


@pytest.mark.parametrize("secure", [None, {"group_size": 3}, {"group_size": 3, "scheme": "homomorphic"}])
def test_samples_weigh_within_groups_and_between_them(secure):
    job, records = make_job(aggregation={"weighting": "samples"}, secure_aggregation=secure), (10, 20, 30, 40, 50, 60)
    assert run(job, sites(*records)).model.weights == shares(*records)


@pytest.mark.parametrize(("cap", "counted"), [({}, 100), ({"max_samples": 50}, 50)])
def test_a_declared_count_is_capped(cap, counted):
    job = make_job(aggregation={"weighting": "samples", **cap})
    assert run(job, sites(20, 20, 30, 2**63)).model.weights == shares(20, 20, 30, counted)


def test_no_coordinator_can_make_one_member_outweigh_another_more_than_tenfold():
    job = make_job(aggregation={"weighting": "samples", "max_samples": 1000})
    assert run(job, sites(1000, 1, 1, 1)).model.weights == shares(10, 1, 1, 1)
    assert [member_weight(50, told) for told in (1, 100, 2**60)] == [1, 0.5, 0.1]


def test_members_that_are_told_different_weightings_make_no_sum():
    tap = rewrite(Assignment, "c01", full_weight_records=1)
    result = run(make_job(aggregation={"weighting": "samples"}), sites(9, 9, 9, 9), tap, stop_after=1)
    assert result.faults() == {"c01": "bad_signature"}


def test_a_job_with_equal_weights_learns_no_counts_and_allows_no_weights():
    result = run(make_job(), 4, rewrite(Assignment, "c01", full_weight_records=1000))
    assert ({ready.records for ready in result.sent(Ready)}, result.faults()) == ({0}, {"c01": "bad_roster"})


def test_weights_act_after_trimming():
    vectors = [np.array(own, np.float32) for own in ([99, 1], [1, 2], [2, 4], [4, 9], [-9, 0])]
    assert trimmed_mean(vectors, 1, [1000, 1, 1, 2, 1]) == pytest.approx([11 / 4, 1006 / 1002])


def test_dynamic_weights_are_reliability_times_the_exponential_of_contribution():
    updates = [[0.1, 0], [0.1, 0], [0, 0.2]]
    clients = make_clients(3, learners=dict(zip(names(3), map(FixedLearner, updates), strict=True)))
    result = run(make_job(secure_aggregation=None, aggregation={"weighting": "dynamic", "sharpness": 1}), clients)
    # The first two are at 45° to the sum of the others' directions. The third is at 90°, and twice as long.
    merits = (np.exp(0.5**0.5), np.exp(0.5**0.5), 1 / 4)
    assert [group.weight for group in result.rounds[0].groups] == shares(*merits)
    assert result.model.weights == pytest.approx(np.average(updates, axis=0, weights=merits), abs=1e-5)


def test_the_group_with_a_noisy_member_loses_its_weight_under_masks():
    class Noisy(ToyLearner):
        def train(self, task, stopped):
            return np.random.default_rng(task.round).normal(0, 1, 58).astype(np.float32)

    job = make_job(rounds=3, aggregation={"weighting": "dynamic"})
    groups = run(job, make_clients(12, learners={"c00": Noisy("")})).rounds[-1].groups
    assert [group.weight < 0.05 for group in groups] == ["c00" in group.members for group in groups]


def test_updates_of_nothing_do_not_break_dynamic_weights():
    clients = make_clients(2, learners=dict.fromkeys(names(2), FixedLearner([0, 0])))
    assert (
        run(make_job(rounds=2, secure_aggregation=None, aggregation={"weighting": "dynamic"}), clients).model.version
        == 2
    )


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        ({"server_learning_rate": 3}, 3 * 0.2),
        ({"server_optimizer": "momentum", "server_momentum": 0.9}, 0.1 + 0.19),
        ({"server_optimizer": "momentum", "server_momentum": 0}, 0.2),
        # m is 0.01 and then 0.019. v starts at 1e-6, and takes a hundredth of 0.01 twice.
        ({"server_optimizer": "adam"}, 0.01 * (0.01 / (1.0099e-4**0.5 + 1e-3) + 0.019 / (1.9998e-4**0.5 + 1e-3))),
    ],
)
def test_the_servers_optimisers(optimizer, expected):
    clients = make_clients(4, learners=dict.fromkeys(names(4), FixedLearner([0.1])))
    assert run(make_job(rounds=2, aggregation=optimizer), clients).model.weights[0] == pytest.approx(expected, rel=1e-3)


def test_server_momentum_moves_only_what_was_sent():
    job = make_job(rounds=2, compression={"density": 0.1}, aggregation={"server_optimizer": "momentum"})
    first, second = (run(job, 4, stop_after=count).model.weights for count in (1, 2))
    assert np.count_nonzero(first != second) == 6


@pytest.mark.parametrize(
    "sections",
    [
        {"aggregation": {"max_samples": 5}},
        {"aggregation": {"sharpness": 1}},
        {"aggregation": {"server_momentum": 0.5}},
        {"training": {"mu": 1}},
        {"training": {"decay_every": 5}},
        {"compression": {"upload_seconds": 5}},
        {"secure_aggregation": {"group_size": 3, "keyholder": "bank"}},
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(sections):
    with pytest.raises(InputError, match="applies only to"):
        require_feasible(make_job(**sections))
