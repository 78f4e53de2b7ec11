from collections import Counter

import numpy as np
import pytest

from fl_server.strategy.utility import PATIENCE
from shieldwall.simulation.conditions import Conditions, Dropouts
from testbed.toy import FixedLearner, make_clients, make_job, names, run

CLIENTS = {"per_round": 3, "selection": "utility", "deadline_seconds": 100}


def turns(result):
    return Counter(name for record in result.rounds for name in record.selected)


@pytest.mark.parametrize(
    ("poor", "update"),
    [(Conditions(records_per_second=10), 0.01), (Conditions(200, dropout=0.999), 0.01), (Conditions(200), -0.1)],
    ids=["slow", "absent", "harmful"],
)
def test_a_poor_client_is_called_less_but_never_starved(poor, update):
    job = make_job(rounds=48, clients=CLIENTS, secure_aggregation=None)
    conditions = dict.fromkeys(names(6), Conditions(200)) | {"c00": poor}
    learners = dict.fromkeys(names(6), FixedLearner([0.01])) | {"c00": FixedLearner([update])}
    result = run(job, make_clients(6, learners=learners), Dropouts(job, conditions), conditions=conditions)
    called = [record.round for record in result.rounds if "c00" in record.selected]
    assert turns(result)["c00"] < min(count for name, count in turns(result).items() if name != "c00") / 2
    assert np.diff([0, *called, 48]).max() <= PATIENCE * 2


def test_fixed_groups_are_picked_whole_and_go_at_their_slowest_members_pace():
    conditions = dict.fromkeys(names(9), Conditions(200)) | {"c00": Conditions(10)}
    job = make_job(rounds=24, clients=CLIENTS, secure_aggregation={"group_size": 3})
    result = run(job, 9, conditions=conditions)
    groups = Counter(tuple(record.selected) for record in result.rounds)
    assert len(groups) == 3
    assert "c00" in min(groups, key=groups.get)


def test_under_dp_the_turns_stay_equal():
    conditions = dict.fromkeys(names(6), Conditions(200)) | {"c00": Conditions(10)}
    job = make_job(
        rounds=6, clients=CLIENTS, secure_aggregation=None, privacy={"unit": "record", "noise_multiplier": 5}
    )
    assert set(turns(run(job, 6, conditions=conditions)).values()) == {3}
