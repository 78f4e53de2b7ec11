import dataclasses

import numpy as np
import pytest

from fl_core.vectors.weights import chained_hash, is_chained
from fl_core.wire.messages import Answer, Assignment, ModelRequest, Plan
from testbed.toy import PARAMETERS, make_clients, make_job, rewrite, run, tamper

JOB = make_job(rounds=4, compression={"density": 0.5})


def chained(result):
    return [is_chained(plan.model_hash) for plan in result.sent(Plan, "c07")]


def test_sites_that_hold_the_same_model_chain_its_hash_and_end_with_the_coordinators():
    clients = make_clients(8)
    result = run(JOB, clients, stop_after=3)
    assert (chained(result), result.sent(ModelRequest), result.faults(2)) == ([False, True, True], [], {})
    before = run(JOB, 8, stop_after=2).model.weights
    np.testing.assert_array_equal(clients["c00"].participant.held_of("job").weights, before)


def test_one_daemon_that_cannot_chain_keeps_everyone_on_the_full_hash():
    result = run(JOB, 8, rewrite(Answer, "c00", chains_hashes=False))
    assert (chained(result), result.model.hash) == ([False] * 4, run(JOB, 8).model.hash)


@pytest.mark.parametrize("scheme", ["masks", "homomorphic"])
def test_a_site_that_lost_its_hash_gets_the_whole_model_and_its_group_signs_that(scheme):
    job = make_job(rounds=4, compression={"density": 0.5}, secure_aggregation={"group_size": 4, "scheme": scheme})
    clients = make_clients(8)

    def forget(plan):
        if plan.round == 2 and is_chained(plan.model_hash):
            clients["c00"].participant.held_of("job").hash = b""
        return plan

    result = run(job, clients, tamper(Plan, "c00", forget))
    assert [len(record.summed) for record in result.rounds] == [8] * 4
    assert sum(sent.full_hash for sent in result.sent(Assignment)) == 4
    assert (chained(result), result.model.hash) == ([False, True, False, True], run(job, 8).model.hash)


def test_a_site_that_is_given_other_changes_under_a_true_chain_is_not_summed():
    clients = make_clients(4)

    def single_out(plan):
        if plan.round != 2:
            return plan
        values = bytes(len(plan.values))
        held = clients["c00"].participant.held_of("job").hash
        name = chained_hash(held, plan.base_version, 0, plan.changed, values, b"")
        return dataclasses.replace(plan, values=values, model_hash=name)

    result = run(JOB, clients, tamper(Plan, "c00", single_out), stop_after=2)
    assert (result.faults(1), result.rounds[1].summed) == ({"c00": "bad_signature"}, ["c01", "c02", "c03"])


def test_a_chain_from_no_hash_is_refused_since_it_would_name_any_model():
    clients = make_clients(4)
    plan = run(JOB, clients, stop_after=2).sent(Plan, "c00")[-1]
    participant = clients["c00"].participant
    participant.held_of("job").hash = b""
    name = chained_hash(b"", plan.base_version, 0, plan.changed, plan.values, b"")
    effects = participant.receive(dataclasses.replace(plan, round=3, model_hash=name), 0)
    assert effects[-1].message == ModelRequest("job", 3)


def test_a_whole_model_cannot_come_under_a_chained_hash():
    name = chained_hash(b"", -1, 0, b"", bytes(4 * PARAMETERS), b"")
    result = run(JOB, 4, rewrite(Plan, "c00", model_hash=name), stop_after=1)
    assert result.faults() == {"c00": "wrong_model"}
