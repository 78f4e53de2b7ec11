import numpy as np
import pytest

from fl_core.wire import messages as m
from fl_server.protocol.effects import CloseRound
from fl_server.records.rounds import GroupRecord, RoundRecord
from fl_server.strategy.quarantine import Quarantine
from shieldwall.simulation.network import Network
from testbed.toy import PARAMETERS, FixedLearner, drop, make_clients, make_job, names, run, tamper, zero_model

TRIM = {"rule": "trimmed_mean", "trim": 1}
REGROUPED = {"group_size": 4, "regroup": "every_round"}
JOB = make_job(rounds=25, aggregation=TRIM, secure_aggregation=REGROUPED)


def clients_with(*poisoners, count=20):
    honest = {name: FixedLearner(np.full(PARAMETERS, 0.01)) for name in names(count)}
    return make_clients(count, learners=honest | dict.fromkeys(poisoners, FixedLearner(np.full(PARAMETERS, -0.2))))


def quarantined(result):
    return sorted(name for record in result.rounds for name in record.quarantined)


def watch(job, fails, rounds, seed):
    """Deals 20 clients into fours, and lets `fails` say which groups fail."""
    quarantine, rng = Quarantine(), np.random.default_rng(seed)
    for number in range(1, rounds + 1):
        dealt = rng.permutation(names(20)).reshape(5, 4).tolist()
        groups = [
            GroupRecord(number=0, members=group, survivors=group, screened=fails(number, group, rng)) for group in dealt
        ]
        quarantine.observe(
            RoundRecord(round=number, status="abandoned", selected=[], groups=groups, coordinates=1, bits=8), job
        )
    return quarantine


def test_four_poisoners_among_twenty_are_singled_out_and_take_no_further_part():
    poisoners = ["c02", "c07", "c11", "c19"]
    result = run(JOB, clients_with(*poisoners))
    assert quarantined(result) == poisoners
    assert set(result.rounds[-1].selected) == set(names(20)) - set(poisoners)
    assert result.model.weights == pytest.approx(0.25, rel=0.01)


@pytest.mark.parametrize("failure_rate", [0.4, 0.7])
def test_groups_that_fail_at_random_quarantine_no_more_than_the_stated_rate(failure_rate):
    job = make_job(aggregation={**TRIM, "quarantine": 0.1}, secure_aggregation=REGROUPED)
    held = [
        len(watch(job, lambda _, group, rng: rng.random() < failure_rate, 50, seed).quarantined) for seed in range(60)
    ]
    assert 0 < np.mean(held) / 20 <= 0.1


def test_two_poisoners_can_seldom_frame_a_client_by_striking_only_beside_it():
    framed = [
        watch(JOB, lambda _, group, rng: "c00" in group and bool({"c01", "c02"} & set(group)), 30, seed)
        for seed in range(100)
    ]
    assert sum("c00" in quarantine.quarantined for quarantine in framed) <= 5


def test_a_client_that_turns_bad_late_is_still_caught():
    quarantine = watch(JOB, lambda number, group, rng: ("c05" in group) if number > 100 else rng.random() < 0.2, 110, 0)
    assert "c05" in quarantine.quarantined


def test_a_client_that_sends_false_shares_is_caught_though_its_peers_complain():
    def garble(shares):
        return m.Shares(
            shares.job_id, shares.round, tuple(m.Parcel(parcel.name, bytes(82)) for parcel in shares.sealed)
        )

    assert quarantined(run(JOB, clients_with(), tamper(m.Shares, "c03", garble), stop_after=10)) == ["c03"]


def test_a_flaky_link_is_no_evidence():
    job = make_job(rounds=12, aggregation=TRIM, secure_aggregation={**REGROUPED, "group_size": 3})
    result = run(job, clients_with(count=15), drop(m.Upload, "c03"))
    assert all(any(group.left_out for group in record.groups) for record in result.rounds)
    assert quarantined(result) == []


def test_quarantine_can_be_switched_off():
    job = make_job(aggregation={**TRIM, "quarantine": None}, secure_aggregation=REGROUPED)
    assert watch(job, lambda _, group, rng: "c03" in group, 600, 0).quarantined == {}


def test_a_fixed_group_is_flagged_and_nobody_is_quarantined():
    network = Network(make_job(rounds=6, aggregation=TRIM), zero_model(), clients_with("c03"))
    assert sum(isinstance(effect, CloseRound) for effect in network.run()) == 6
    (suspicion,) = network.coordinator.progress.quarantine.suspicions
    assert ("c03" in suspicion.clients, len(suspicion.clients), suspicion.quarantined, suspicion.since_round) == (
        True,
        4,
        False,
        3,
    )


def test_graded_suspicions_that_fall_at_random_quarantine_no_more_than_the_stated_rate():
    job = make_job(aggregation={**TRIM, "quarantine": 0.1}, secure_aggregation=REGROUPED)
    held = []
    for seed in range(60):
        quarantine, rng = Quarantine(), np.random.default_rng(seed)
        for number in range(1, 51):
            groups = [
                GroupRecord(number=0, members=group, survivors=group, suspicion=rng.beta(0.5, 0.3))
                for group in rng.permutation(names(20)).reshape(5, 4).tolist()
            ]
            record = RoundRecord(round=number, status="committed", selected=[], groups=groups, coordinates=1, bits=8)
            quarantine.observe(record, job)
        held.append(len(quarantine.quarantined))
    assert 0 < np.mean(held) / 20 <= 0.1


def test_a_replayed_round_keeps_the_verdicts_that_it_was_stored_with():
    groups = [GroupRecord(number=0, members=[name], survivors=[name], screened=name == "a") for name in "abcde"]
    quarantine = Quarantine()
    for number in range(1, 20):
        record = RoundRecord(round=number, status="committed", selected=[], groups=groups, coordinates=1, bits=8)
        record.quarantined = ["b"] if number == 3 else []
        quarantine.observe(record, JOB, is_replayed=True)
    assert {name: own.since_round for name, own in quarantine.quarantined.items()} == {"b": 3}
