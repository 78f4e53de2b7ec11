"""The same job, run twice without DP, must not give away the site by which the two runs differ."""

import numpy as np
import pytest

from fl_client.protocol.policy import Policy
from fl_core.base.identity import fingerprint
from fl_core.wire import messages as m
from fl_server.strategy.cohorts import with_cohorts
from testbed.toy import ToyLearner, drop, make_clients, make_job, names, run

JOB = make_job(secure_aggregation={"group_size": 4})


def fleet(**policy):
    clients = make_clients(7, policies=dict.fromkeys(names(7), Policy(**policy)))
    return clients, {name: clients[name] for name in names(6)}


def test_without_the_safeguard_two_runs_give_the_newcomers_update():
    seven, six = fleet()
    first, second = run(JOB, six, job_id="six"), run(JOB, seven, job_id="seven")
    np.testing.assert_allclose(
        7 * second.model.weights - 6 * first.model.weights, ToyLearner("c06").target / 3, atol=1e-4
    )


def test_a_cohort_is_dealt_again_and_the_newcomer_is_in_no_sum():
    seven, six = fleet(fixed_cohort=True)
    run(JOB, six, job_id="six")
    assert run(JOB, seven, job_id="seven").rounds[0].summed == names(6)


def test_a_coordinator_that_ignores_the_cohort_gets_no_upload():
    seven, six = fleet(fixed_cohort=True)
    run(JOB, six, job_id="six")

    def deaf(name, message):
        return m.Answer(message.job_id) if isinstance(message, m.Answer) else message

    second = run(JOB, seven, deaf, job_id="seven", stop_after=1)
    assert (second.sent(m.Upload), second.faults()["c00"]) == ([], "policy")


@pytest.mark.parametrize("lost", [m.Ready, m.Shares, m.Upload])
def test_a_cohort_is_never_summed_without_one_of_its_members(lost):
    seven, _ = fleet(fixed_cohort=True)
    assert run(JOB, seven, job_id="seven").rounds[0].summed == names(7)
    second = run(JOB, seven, drop(lost, "c06"), job_id="six", stop_after=1)
    assert (second.sent(m.UnmaskReply), second.rounds[0].summed) == ([], [])


def test_a_job_waits_for_a_member_of_a_cohort_and_says_so():
    seven, six = fleet(fixed_cohort=True)
    run(JOB, seven, job_id="seven")
    assert "lacking a peer of their fixed cohort: c00" in run(JOB, six, job_id="six").ending.detail


def test_a_job_with_dp_may_group_the_site_with_anyone():
    seven, six = fleet(fixed_cohort=True)
    run(JOB, six, job_id="six")
    assert run(make_job(privacy={"unit": "record", "epsilon": 2}), seven, job_id="seven").rounds[0].summed == names(7)


@pytest.mark.parametrize(("secret", "different"), [(False, 1), (True, 2)])
def test_a_secret_seed_is_new_each_time_that_a_job_is_run(secret, different):
    seeds = set()

    class Noting(ToyLearner):
        def train(self, work, stopped):
            seeds.add(work.seed)
            return super().train(work, stopped)

    clients = make_clients(4, learners={"c00": Noting("c00")}, policies={"c00": Policy(secret_seed=secret)})
    for job_id in ("first", "second"):
        run(JOB, clients, job_id=job_id)
    assert len(seeds) == different


def test_a_cohort_refuses_to_have_its_members_weighted():
    seven, _ = fleet(fixed_cohort=True)
    result = run(make_job(aggregation={"weighting": "samples"}), seven)
    assert (result.rounds, "weighted its members differently" in result.ending.detail) == ([], True)


def test_shared_noise_from_strangers_does_not_lift_a_cohort():
    seven, _ = fleet(fixed_cohort=True)
    run(make_job(privacy={"unit": "client", "epsilon": 2}), seven)
    assert seven["c00"].participant.budget.charges[0].noise_from == "site"


def test_one_clients_word_cannot_have_a_group_dealt_that_is_too_small_or_never_was():
    members = [m.Member(name, name.encode()) for name in names(6)]
    wishes = {members[0]: [fingerprint(member.public_key) for member in members[:3]]}
    for earlier, smallest in (({frozenset(members[:3])}, 4), (set(), 3)):
        assert with_cohorts(set(members), wishes, (), earlier, smallest) == (set(members[1:]), ())
