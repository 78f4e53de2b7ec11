import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shieldwall
from fl_client.protocol.effects import Train
from fl_core.data.dataset import Dataset
from shieldwall.simulation.poisoners import KINDS, Poisoner, Poisoning, Spy, assign_poisoners, poisoned_data
from testbed.toy import FixedLearner, make_job

OWN, HONEST = np.array([3.0, 4.0]), np.array([[1.0, 0.0], [3.0, 4.0]])


def update_of(kind, round_number=1, rounds=range(1, 9)):
    task, spy = Train(make_job(), round_number, 0, np.zeros(2), 0, None, None, None), Spy()
    for update in HONEST:
        Poisoner(FixedLearner(update), None, spy).train(task, None)
    return Poisoner(FixedLearner(OWN), Poisoning(kind, rounds), spy).train(task, None)


@pytest.mark.parametrize(
    ("kind", "expected"), [("sign-flip", [-30, -40]), ("ipm", [-6, -6]), ("alie", [0.5, -1]), ("nan", [np.nan] * 2)]
)
def test_each_update_is_as_documented(kind, expected):
    assert_allclose(update_of(kind), expected)


def test_noise_has_ten_times_the_norm():
    assert np.linalg.norm(update_of("noise")) == pytest.approx(50)


def test_outside_its_rounds_a_poisoner_is_honest():
    assert_array_equal(update_of("sign-flip", 9), OWN)


def test_requests_take_distinct_clients_and_their_own_rounds():
    found = list(assign_poisoners(["IPM:2@3-5", "noise:1@7-", "nan:1@2"], 4, 0).values())
    assert [(own.kind, list(own.rounds[:4])) for own in found] == [("ipm", [3, 4, 5])] * 2 + [
        ("noise", [7, 8, 9, 10]),
        ("nan", [2]),
    ]


def test_poisoned_data_is_as_documented():
    data, job = (
        Dataset.from_arrays(np.zeros((10, 5, 5), np.uint8), [1, 2] * 5, source=""),
        make_job(classes=4, model={"name": "mlp", "input": [25]}),
    )
    assert poisoned_data("label-flip", data, job).y.tolist() == [2, 1] * 5
    backdoored = poisoned_data("backdoor", data, job)
    assert_array_equal(backdoored.x.sum(axis=(1, 2, 3)), 9 * 255 * (backdoored.y == 0))
    assert ((backdoored.y == 0).sum(), data.x.max(), data.y.min()) == (5, 0, 1)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_acts_in_a_masked_simulation_from_its_first_round(job_file, tmp_path, kind):
    groups = []
    for poison in ([], [f"{kind}:1@2"]):
        shieldwall.simulate(
            job_file, data="builtin:digits", clients=4, limit=100, poison=poison, overrides=["rounds=2"], out=tmp_path
        )
        groups.append([json.loads(line)["groups"] for line in (tmp_path / "rounds.jsonl").read_text().splitlines()])
    assert (groups[0][0] == groups[1][0], groups[0][1] == groups[1][1]) == (True, False)


def test_the_backdoors_success_is_measured(job_file):
    idle, active = (
        shieldwall.simulate(job_file, data="builtin:digits", clients=3, poison=poison)["backdoor_success_rate"]
        for poison in ("backdoor:2@99", "backdoor:2")
    )
    assert idle < 0.1 < 0.9 < active
