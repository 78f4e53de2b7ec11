"""`scan`, `repair` and the simulator's `backdoor_defence`, on a backdoor that poisoners really planted."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

import shieldwall
from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset
from fl_core.learning.evaluation import set_aside
from fl_core.vectors.model_file import read_model
from testbed.backdoored import POISON, image_job, write_images
from testbed.toy import RECORD_DP
from tests.shieldwall.commands import command


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("data") / "images.npz")


def trained(data, out, poison=(), clients=3, **sections):
    return shieldwall.simulate(image_job(**sections), data=data, clients=clients, poison=poison, out=out, workers=1)


@pytest.fixture(scope="module")
def backdoored(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("backdoored")
    assert trained(data, out, POISON)["backdoor_success_rate"] > 0.9
    return out / "model.safetensors"


def as_json(capsys, *arguments):
    code, out, err = command(capsys, *arguments, "--json")
    assert code == 0, err
    return json.loads(out)


def success_of(capsys, model, data):
    return as_json(capsys, "evaluate", model, "--data", data, "--radius", 0, "--poison", POISON)[
        "backdoor_success_rate"
    ]


def test_scan_names_the_class_and_draws_the_trigger_where_it_was_planted(backdoored, data, capsys, tmp_path):
    found = as_json(capsys, "scan", backdoored, "--data", data, "--out", tmp_path / "new" / "scan.html")
    assert (found["suspicious"], found["classes"], found["records"]) == (True, ["4"], 500)
    patch = next(own for own in found["triggers"] if own["suspect"] and own["kind"] == "patch")
    picture = np.array(Image.open(io.BytesIO(base64.b64decode(patch["picture"].partition(",")[2]))).convert("L"))
    assert min(np.unravel_index(picture.argmax(), picture.shape)) >= 10
    assert patch["picture"] in (tmp_path / "new" / "scan.html").read_text("utf-8")


def test_scan_finds_nothing_in_a_clean_model(data, capsys, tmp_path):
    trained(data, tmp_path)
    code, out, _ = command(capsys, "scan", tmp_path / "model.safetensors", "--data", data)
    assert (code, out.startswith("No sign of a backdoor")) == (0, True)


def test_repair_removes_it_and_marks_the_model_unless_the_data_is_public(backdoored, data, capsys, tmp_path):
    own = as_json(capsys, "repair", backdoored, "--data", data, "--out", tmp_path / "own")
    public = as_json(capsys, "repair", backdoored, "--data", data, "--out", tmp_path / "public", "--public-data")
    assert success_of(capsys, tmp_path / "own", data) < 0.03 < 0.9 < success_of(capsys, backdoored, data)
    assert (own["after"]["metrics"]["accuracy"] > 0.97, own["measured_on"]) == (True, 600)
    assert (bool(own["personalised"]), len(read_model(tmp_path / "own").personalised)) == (True, 1)
    assert (public["personalised"], read_model(tmp_path / "public").personalised) == (None, ())
    again = as_json(capsys, "repair", tmp_path / "own", "--data", data, "--out", tmp_path / "again", "--public-data")
    assert again["personalised"] == own["personalised"]


def test_what_cannot_be_done_is_refused_and_nothing_is_lost(backdoored, data, capsys, tmp_path):
    few = write_images(tmp_path / "few.npz", train=10, test=10)
    rows = np.random.default_rng(0).random((60, 4), np.float32), np.arange(60) % 2
    flat = {"classes": 2, "model": {"name": "mlp", "input": [4]}, "rounds": 1}
    shieldwall.simulate(flat, data=rows, clients=1, out=tmp_path / "flat")
    before = backdoored.read_bytes()
    for arguments, words in [
        (("repair", backdoored, "--data", data, "--out", backdoored), "exists"),
        (("scan", backdoored, "--data", data, "--out", backdoored), "The report is a web page"),
        (("scan", backdoored, "--data", few), "at least 20 clean records"),
        (("repair", backdoored, "--data", few, "--out", tmp_path / "out"), "at least 20 clean records"),
        (("scan", tmp_path / "flat" / "model.safetensors", "--data", data), "does not read images"),
        (("evaluate", backdoored, "--data", data, "--poison", "alie:1"), "plants no backdoor"),
    ]:
        code, _, err = command(capsys, *arguments)
        assert (code, words in err) == (2, True), err
    assert (backdoored.read_bytes(), (tmp_path / "out").exists()) == (before, False)


def test_the_defence_repairs_the_very_model_that_the_job_would_have_made(backdoored, data, capsys, tmp_path):
    summary = trained(data, tmp_path, POISON, backdoor_defence={}, evaluation={"every": 1})
    before = summary["before_repair"]
    assert summary["backdoor_success_rate"] < 0.03 < 0.9 < before["backdoor_success_rate"]
    assert (summary["clean_accuracy"] > 0.97, before["scan"]["classes"]) == (True, ["4"])
    assert (summary["rounds_completed"], summary["best_round"], summary["settings"]["test_records"]) == (8, 9, 300)
    assert summary["detail"] == "before the repair, there were signs of a backdoor towards the class '4'"
    assert np.array_equal(read_model(tmp_path / "unrepaired.safetensors").weights, read_model(backdoored).weights)
    assert success_of(capsys, tmp_path / "model.safetensors", data) < 0.03
    assert not (tmp_path / "best.safetensors").exists()
    assert "The trigger that was found for 4" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("where", ["coordinator", "clients"])
def test_the_defence_works_with_every_other_protection(data, tmp_path, where):
    summary = trained(
        data,
        tmp_path,
        clients=9,
        rounds=2,
        backdoor_defence={"passes": 1},
        adversarial={"radius": 0.05, "steps": 1},
        compression={"density": 0.3},
        aggregation={"rule": "median"},
        privacy=RECORD_DP,
        evaluation={"where": where, "attack": {"radius": 0.05, "steps": 2}},
    )
    assert (summary["status"], summary["rounds_completed"], summary["robust_accuracy"] > 0.9) == ("completed", 2, True)
    assert where == "coordinator" or (summary["site_evaluation"]["version"], summary["site_evaluation"]["faults"]) == (
        3,
        [],
    )


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"model": {"name": "mlp", "input": [144]}}, "does not read images"),
        ({"task": "multilabel"}, "does not give a record one"),
    ],
)
def test_a_job_that_the_defence_cannot_protect_is_refused(data, sections, words):
    with pytest.raises(InputError, match=words):
        trained(data, None, backdoor_defence={}, **sections)


def test_too_few_test_records_are_refused_before_any_training(tmp_path):
    with pytest.raises(InputError, match="may use half of the test data"):
        trained(write_images(tmp_path / "few.npz", test=30), None, backdoor_defence={})


def test_no_person_is_both_trained_on_and_scored():
    people = np.repeat(np.arange(30), np.arange(30) % 4 + 1)
    records = Dataset(np.zeros((len(people), 1, 2, 2), np.uint8), np.zeros(len(people), np.int64), people=people)
    is_set_aside = set_aside(records, 20)
    assert 16 < is_set_aside.sum() <= 20
    assert not set(people[is_set_aside]) & set(people[~is_set_aside])
    assert len(people) // 2 - 4 < set_aside(records, 500).sum() <= len(people) // 2


def test_images_that_are_not_the_models_are_pointed_out(backdoored, capsys, tmp_path):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "noise.npz", x=rng.integers(256, size=(300, 12, 12), dtype=np.uint8), y=np.arange(300) % 6)
    (warning,) = as_json(capsys, "scan", backdoored, "--data", tmp_path / "noise.npz")["warnings"]
    assert "Are they its kind of image" in warning


def test_a_switch_in_place_of_the_section_is_told_how_to_write_it(data):
    with pytest.raises(InputError, match=r"write \{\} to switch it on"):
        trained(data, None, backdoor_defence="true")
