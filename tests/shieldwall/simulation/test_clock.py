import numpy as np
import pytest

import shieldwall
from fl_core.data.dataset import Dataset
from shieldwall.simulation.conditions import Conditions
from shieldwall.simulation.scenario import Scenario
from testbed.toy import make_job, names, run


def test_a_round_takes_its_slowest_clients_training_and_messages():
    plain = make_job(secure_aggregation=None)
    assert run(plain, 2, conditions={"c00": Conditions(records_per_second=20)}).rounds[0].seconds == 10
    # Plan, Ready, Assignment and Upload; masks add eight more.
    slow = dict.fromkeys(names(4), Conditions(delay_seconds=2))
    assert [run(job, 4, conditions=slow).rounds[0].seconds for job in (plain, make_job())] == [8, 24]
    (*_, record) = run(
        make_job(rounds=2, secure_aggregation=None), 1, conditions={"c00": Conditions(bytes_per_second=10)}
    ).rounds
    assert record.seconds == pytest.approx((record.upload_bytes + record.download_bytes) / 10, rel=0.4)


def test_a_straggler_past_the_deadline_is_left_out():
    result = run(make_job(rounds=2, clients={"deadline_seconds": 5}), 4, conditions={"c00": Conditions(20)})
    assert [(record.seconds, record.summed) for record in result.rounds] == [(5, names(4)[1:])] * 2
    assert result.faults(1) == {"c00": "deadline"}


def test_a_scenario_gives_each_trait_to_its_share_of_the_clients():
    scenario = Scenario(clients=10, stragglers=0.2, unreliable=0.3, noisy=0.1, bandwidth=8, speed=50)
    found = list(scenario.conditions(0).values())
    assert sorted(own.records_per_second for own in found) == [5] * 2 + [50] * 8
    assert sorted(own.dropout for own in found) == [0] * 7 + [0.5] * 3
    assert np.exp(np.mean([np.log(own.bytes_per_second) for own in found])) == pytest.approx(1e6)
    data = Dataset(np.zeros((1000, 1)), np.arange(1000) % 10)
    wrong = sorted(np.mean(own.y != data.y) for own in scenario.with_noisy_labels([data] * 10, 0))
    assert wrong == pytest.approx([0] * 9 + [0.8 * 0.9], abs=0.04)


def test_the_summary_counts_rounds_and_time_to_nine_tenths_of_the_best(job_file):
    overrides = ["evaluation={every: 1, attack: null}", "adversarial=null", "training.learning_rate=0.05"]
    summary = shieldwall.simulate(job_file, data="builtin:digits", clients=3, delay=1, speed=1e6, overrides=overrides)
    accuracies = np.array([point["accuracy"] for point in summary["curve"]])
    reached = 1 + np.argmax(accuracies >= 0.9 * accuracies.max())
    assert 1 < reached == summary["rounds_to_90_percent"]
    assert summary["seconds_to_90_percent"] == pytest.approx(2 + 12 * reached, abs=0.1)
    assert summary["bits_sent"] == 8 * (summary["upload_bytes"] + summary["download_bytes"])
