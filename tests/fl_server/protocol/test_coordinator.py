import dataclasses
import math
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fl_core.base.errors import Reason
from fl_core.wire import messages as m
from fl_core.wire.messages import NO_VERSION, Answer, Confirmation, Plan, Ready
from fl_server.protocol.coordinator import GATHER_SECONDS, MAX_FAILURES_RUNNING, Coordinator
from fl_server.protocol.effects import CloseRound, OpenRound, Send
from fl_server.protocol.progress import Progress
from fl_server.strategy.selection import select
from shieldwall.simulation.conditions import Conditions
from shieldwall.simulation.network import Network
from testbed.toy import (
    PARAMETERS,
    RECORD_DP,
    FixedLearner,
    ToyLearner,
    drop,
    make_clients,
    make_job,
    names,
    rewrite,
    run,
    zero_model,
)

TRIM = {"rule": "trimmed_mean", "trim": 1}
MASKED_OR_NOT = pytest.mark.parametrize("masks", [{"group_size": 4}, None])


def mean_update_of(*clients):
    return np.mean([ToyLearner(name).target / 3 for name in clients], axis=0)


@MASKED_OR_NOT
@pytest.mark.parametrize(
    ("learner", "tap", "reason"),
    [
        (FixedLearner([np.nan] + [0] * (PARAMETERS - 1)), None, "non_finite"),
        (FixedLearner([np.inf] * PARAMETERS), None, "non_finite"),
        (FixedLearner([9] * 7, PARAMETERS), None, "wrong_length"),
        (None, rewrite(m.Upload, "c03", packed=bytes(1000)), "wrong_length"),
        (None, rewrite(m.Upload, "c03", round=7), "wrong_round"),
        (None, rewrite(m.Upload, "c03", job_id="another"), "wrong_round"),
    ],
)
def test_a_bad_update_never_reaches_the_model_and_its_sender_is_named(masks, learner, tap, reason):
    result = run(make_job(secure_aggregation=masks), make_clients(4, learners={"c03": learner}), tap)
    if masks and reason == "non_finite":
        # To name it would tell the coordinator something of its records, so it sends zeros.
        assert result.faults() == {}
        assert_allclose(result.model.weights, 0.75 * mean_update_of("c00", "c01", "c02"), atol=1e-5)
        return
    assert (result.rounds[0].faults[0].client, result.rounds[0].faults[0].reason) == ("c03", reason)
    assert_allclose(result.model.weights, mean_update_of("c00", "c01", "c02"), atol=1e-5)


def test_an_upload_after_the_survivors_are_frozen_is_discarded():
    late = []

    def hold_back(name, message):
        if isinstance(message, m.Upload) and name == "c03":
            return late.append(message)
        if isinstance(message, m.Survivors) and late:
            assert network.coordinator.receive("c03", late.pop(), network.now) == []
        return message

    network = Network(make_job(), zero_model(), make_clients(4), hold_back)
    closing = next(network.run())
    assert_allclose(closing.model.weights, mean_update_of("c00", "c01", "c02"), atol=1e-5)


def test_too_few_sums_abandon_the_round_and_its_number_is_not_reused():
    def lose_a_group_once(name, message):
        return None if isinstance(message, m.Upload) and message.round == 1 and name < "c06" else message

    result = run(make_job(aggregation=TRIM), 12, lose_a_group_once)
    outcomes = [(record.round, record.status, record.reason, record.version) for record in result.rounds]
    assert outcomes == [(1, "abandoned", Reason.TOO_FEW_GROUPS, None), (2, "committed", None, 1)]


def test_a_job_whose_rounds_keep_failing_stops_and_says_why():
    result = run(make_job(), 4, drop(m.Ready, "c00", "c01"))
    assert (len(result.rounds), result.ending.status) == (MAX_FAILURES_RUNNING, "failed")
    assert "c00: deadline" in result.ending.detail


def test_a_poisoned_group_is_screened_and_cannot_move_the_grid():
    job = make_job(rounds=3, aggregation=TRIM, compression={"bits": 8})
    clean, poisoned = run(job, 20), run(job, make_clients(20, learners={"c07": FixedLearner([-1e6] * PARAMETERS)}))
    assert all(group.screened == ("c07" in group.members) for record in poisoned.rounds for group in record.groups)
    assert poisoned.model.scale == pytest.approx(clean.model.scale, rel=0.1)
    assert_allclose(poisoned.model.weights, clean.model.weights, atol=0.1)


def test_residuals_make_up_for_what_compression_leaves_out():
    update = np.linspace(0.01, 0.02, PARAMETERS)
    clients = make_clients(4, learners=dict.fromkeys(names(4), FixedLearner(update)))
    assert_allclose(
        run(make_job(rounds=40, compression={"density": 0.34, "bits": 4}), clients).model.weights,
        40 * update,
        rtol=0.15,
    )


def groups_of(record):
    return {tuple(group.members) for group in record.groups}


@pytest.mark.parametrize(("privacy", "dealings"), [(None, 1), (RECORD_DP, 4)])
def test_groups_are_fixed_without_dp_and_dealt_afresh_with_it(privacy, dealings):
    result = run(make_job(rounds=4, privacy=privacy), 12)
    assert len({frozenset(groups_of(record)) for record in result.rounds}) == dealings


def test_downloads_after_the_second_hold_only_changed_values():
    plans = run(make_job(rounds=4, compression={"density": 0.2}), 4).sent(m.Plan, "c00")
    assert [len(plan.values) // 4 for plan in plans] == [PARAMETERS, PARAMETERS, 12, 12]


def test_a_client_whose_copy_is_wrong_asks_for_the_whole_model():
    def corrupt(name, message):
        if isinstance(message, m.Plan) and message.changed and name == "c01":
            return dataclasses.replace(message, values=bytes(len(message.values)))
        return message

    job = make_job(rounds=3, compression={"density": 0.2})
    result = run(job, 4, corrupt)
    assert len(result.sent(m.ModelRequest, "c01")) == 1
    assert_array_equal(result.model.weights, run(job, 4).model.weights)


def members(count):
    return [m.Member(name, name.encode()) for name in names(count)]


def test_fixed_groups_are_selected_whole_and_late_joiners_form_their_own():
    job, rng = make_job(clients={"per_round": 5}), np.random.default_rng(0)
    first = select(job, set(members(12)), Progress(zero_model()), rng, ())
    later = Progress(zero_model(), fixed_groups=first.fixed_groups)
    assert sum(set(group) <= set(first.clients) for group in first.fixed_groups) * 4 == len(first.clients) == 8
    assert select(job, set(members(15)), later, rng, later.fixed_groups).fixed_groups == first.fixed_groups
    assert select(job, set(members(16)), later, rng, later.fixed_groups).fixed_groups[3:] == (tuple(members(16)[12:]),)


def test_under_dp_turns_are_shared_evenly_and_each_spends_the_whole_epsilon():
    clients = make_clients(12)
    result = run(make_job(rounds=6, clients={"per_round": 4}, privacy={"unit": "client", "epsilon": 3}), clients)
    assert (result.ending.status, result.ending.detail) == ("completed", "")
    assert set(Counter(name for record in result.rounds for name in record.selected).values()) == {2}
    assert {client.participant.budget.charges[0].planned_turns for client in clients.values()} <= {1, 2}


def test_a_job_says_what_it_waits_for():
    assert run(make_job(aggregation=TRIM), 5).ending.detail.endswith("for 12 clients; 5 available")


def gathered(present, enrolled):
    coordinator = Coordinator("job", make_job(), Progress(zero_model()), members(enrolled))
    for member in members(present):
        coordinator.connect(member)
        coordinator.receive(member.name, m.Answer("job"), 0)
    return coordinator


def test_a_job_gives_enrolled_clients_a_while_to_arrive():
    coordinator = gathered(4, enrolled=5)
    assert coordinator.tick(0) == []
    assert coordinator.deadline == GATHER_SECONDS
    assert isinstance(coordinator.tick(GATHER_SECONDS)[0], OpenRound)


def test_a_round_is_stored_before_anyone_hears_of_it_and_a_timer_alone_ends_it():
    coordinator = gathered(4, enrolled=4)
    assert [type(effect) for effect in coordinator.tick(0)] == [OpenRound] + [Send] * 4
    assert coordinator.waiting_for == "round 1: c00, c01, c02, c03 still training"
    assert coordinator.tick(599) == []
    assert [type(effect) for effect in coordinator.tick(600)] == [CloseRound] + [Send] * 4


def test_a_disconnection_does_not_wait_for_the_deadline():
    coordinator = gathered(4, enrolled=4)
    coordinator.tick(0)
    effects = [effect for name in names(4) for effect in coordinator.disconnect(name, 1)]
    assert effects[0].record.faults[0].reason is Reason.DISCONNECTED
    assert (coordinator.tick(1), coordinator.deadline) == ([], math.inf)


def test_a_client_cannot_end_a_job_without_dp_by_pleading_a_spent_budget():
    coordinator = gathered(4, enrolled=4)
    coordinator.receive("c00", m.Answer("job", Reason.BUDGET_SPENT, "spent"), 0)
    assert coordinator.tick(0) == []
    assert coordinator.waiting_for == "4 clients; 3 available; refused by c00: spent"


def test_a_revoked_clients_upload_takes_its_group_out_of_the_round():
    def revoke_once_it_has_uploaded(name, message):
        if isinstance(message, Confirmation) and name == "c00":
            assert network.coordinator.expel(name, 0) == []
            return None
        return message

    network = Network(make_job(), zero_model(), make_clients(8), revoke_once_it_has_uploaded, "job")
    record = next(effect.record for effect in network.run() if isinstance(effect, CloseRound))
    assert {"c00" in group.members: group.left_out for group in record.groups} == {True: Reason.REVOKED, False: None}
    assert (record.status, len(record.summed)) == ("committed", 4)


def test_an_answer_that_crosses_the_first_plan_does_not_bring_the_whole_model_again():
    bases = []

    def answer_again(name, message):
        if isinstance(message, Ready):
            network.coordinator.receive(name, Answer("job", None, "", NO_VERSION), 0)
        if isinstance(message, Plan):
            bases.append(message.base_version)
        return message

    network = Network(make_job(rounds=2), zero_model(), make_clients(4), answer_again, "job")
    list(network.run())
    assert bases == [NO_VERSION] * 4 + [0] * 4


@pytest.mark.field_report("Flower 3328")
@pytest.mark.parametrize("masks", [None, {"group_size": 3}])
def test_the_model_does_not_depend_on_the_order_in_which_clients_answer(masks):
    job = make_job(rounds=3, secure_aggregation=masks, compression={"density": 0.3})
    results = [
        run(
            job,
            9,
            conditions={name: Conditions(bytes_per_second=speed) for name, speed in zip(names(9), speeds, strict=True)},
        )
        for speeds in (range(100, 1000, 100), range(900, 0, -100))
    ]
    assert results[0].model.hash == results[1].model.hash


def test_a_masked_job_in_which_every_site_diverges_says_so():
    result = run(make_job(), make_clients(4, learners=dict.fromkeys(names(4), FixedLearner([np.nan] * PARAMETERS))))
    assert "training has diverged" in result.rounds[0].describe()
    assert result.ending.detail.startswith("in its last round every sum was zero")
