import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shieldwall
from fl_client.protocol.effects import Train
from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset
from shieldwall.simulation import backdoors
from shieldwall.simulation.poisoners import Poisoner, Spy, poisoned_data
from shieldwall.simulation.poisonings import KINDS, Poisoning, assign_poisoners, poisoning_of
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
    assert poisoned_data(Poisoning("label-flip"), data, job).y.tolist() == [2, 1] * 5
    backdoored = poisoned_data(Poisoning("backdoor"), data, job)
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


def grey_images(count=40):
    return Dataset.from_arrays(np.full((count, 8, 8), 100, np.uint8), [1, 2] * (count // 2), source="")


def planted(request, place=0):
    poisoning = list(assign_poisoners([request], 9, 0).values())[place]
    return poisoned_data(poisoning, grey_images(), make_job(classes=4, model={"name": "mlp", "input": [1, 8, 8]}))


def test_a_patch_has_the_size_place_pattern_and_target_that_are_asked_for():
    data = planted("Backdoor : 1 : Size=2 : top=1 : left=5 : pattern=checks : target=3")
    expected = np.full((8, 8), 100)
    expected[1:3, 5:7] = [[0, 255], [255, 0]]
    assert_array_equal(data.x[data.y == 3, 0], [expected] * 20)
    assert (data.x[data.y != 3] == 100).all()


def test_a_blended_pattern_covers_the_image_faintly():
    data = planted("blended:1")
    assert np.unique(data.x[data.y == 0]).tolist() == [80, 131]


def test_each_dba_poisoner_plants_its_own_strip_of_the_patch():
    strips = [planted("dba:2", place) for place in range(2)]
    rows = [np.flatnonzero((data.x[data.y == 0][0, 0] == 255).any(axis=1)).tolist() for data in strips]
    assert rows == [[4, 5], [6, 7]]


def test_an_adaptive_poisoners_decoys_keep_their_true_class():
    data = planted("adaptive:1")
    trigger = data.x[data.y == 0][0]
    decoys = [image for image in data.x[data.y != 0] if (image != 100).any()]
    assert len(decoys) == 10
    assert all(0.5 < (decoy == trigger)[0, 2:, 2:].mean() < 1 for decoy in decoys)


@pytest.mark.parametrize("poisoners", [1, 2])
def test_a_scaled_update_brings_its_group_just_under_the_screens_limit(poisoners):
    rng = np.random.default_rng(0)
    honest = (0.3 + rng.normal(size=(40, 5000))).astype(np.float32)
    job = make_job(aggregation={"rule": "median"})
    scaled = backdoors.just_past_the_screen(honest[0], honest.mean(axis=0), honest.std(axis=0), job, poisoners)
    spoilt = poisoners * scaled + honest[1 : 5 - poisoners].sum(axis=0)
    assert np.linalg.norm(spoilt) / np.linalg.norm(honest[8:12].sum(axis=0)) == pytest.approx(1.8, abs=0.1)


def test_neurotoxin_leaves_the_busiest_tenth_of_the_coordinates_alone():
    update = backdoors.on_quiet_coordinates(np.ones(20, np.float32), np.arange(20) * (-1.0) ** np.arange(20))
    assert update.tolist() == [1] * 18 + [0] * 2


def test_a_sign_flip_has_the_scale_that_is_asked_for():
    task = Train(make_job(), 2, 0, np.zeros(2), 0, None, None, None)
    assert_allclose(
        Poisoner(FixedLearner(OWN), poisoning_of("sign-flip:1@2-3:scale=2.5")).train(task, None), -2.5 * OWN
    )


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ("backdoor:1:sise=3", "did you mean 'size'"),
        ("backdoor:1:size=3:size=4", "given twice"),
        ("backdoor:1:opacity=2", "opacity"),
        ("alie:1:scale=3", "has no options"),
        ("sign-flip:1:target=1", "unknown key"),
        ("backdoor:1:size", "each option as :KEY=VALUE"),
        ("backdoor:1:size=9", "does not fit in 8 by 8"),
        ("backdoor:1:size=0", "does not fit"),
        ("backdoor:1:top=6", "does not fit"),
        ("backdoor:1:target=4", "from 0 to 3, not 4"),
    ],
)
def test_a_bad_option_is_named(request_, words):
    with pytest.raises(InputError, match=words):
        planted(request_)


def test_a_job_that_poisoners_wreck_says_so(job_file, tmp_path):
    wrecked, sound = (
        shieldwall.simulate(
            job_file,
            data="builtin:digits",
            clients=4,
            poison=poison,
            out=tmp_path / str(len(poison)),
            overrides=["rounds=6", "evaluation.every=1"],
        )
        for poison in (["sign-flip:2@4-"], [])
    )
    assert wrecked["collapse"].startswith("the model has collapsed: its clean accuracy went from")
    assert (wrecked["detail"], sound["collapse"], sound["detail"]) == (wrecked["collapse"], None, "")
    assert "Do not use this model" in (tmp_path / "1" / "report.html").read_text("utf-8")
