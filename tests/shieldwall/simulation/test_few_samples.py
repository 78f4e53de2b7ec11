import json

import numpy as np
import pytest
import torch
from torch import nn

import shieldwall
from fl_core.data import sensitive
from fl_core.data.readers import open_unlabelled, read_data
from shieldwall.trained import leakage
from testbed.pictures import write_photos
from testbed.toy import held_out
from tests.shieldwall.commands import command

JOB = {
    "classes": 10,
    "model": {"name": "mlp", "input": [3, 8, 8], "hidden": 32},
    "rounds": 10,
    "training": {"learning_rate": 0.05, "momentum": 0.5, "epochs": 2},
    "evaluation": {"attack": None},
}


@pytest.fixture(scope="module")
def tinted(tmp_path_factory):
    parts, arrays, rng = read_data("builtin:digits"), {}, np.random.default_rng(0)
    for suffix, data in {"": parts.train, "_test": parts.test}.items():
        colours = rng.integers(2, size=len(data))
        x = 0.7 * data.pixels(np.arange(len(data))) + 0.3 * np.eye(3)[colours, :, None, None]
        arrays |= {f"x{suffix}": x.clip(0, 1), f"y{suffix}": data.y, f"sensitive{suffix}": colours}
    np.savez(path := tmp_path_factory.mktemp("data") / "tinted.npz", **arrays)
    return path


@pytest.mark.slow
def test_pirf_hides_an_attribute_that_a_plain_model_reveals(tinted, tmp_path, capsys):
    def measured(**sections):
        shieldwall.simulate({**JOB, **sections}, data=tinted, clients=2, out=tmp_path, workers=1)
        arguments = [tmp_path / "model.safetensors", "--data", tinted, "--radius", 0, "--probe", "--inversion"]
        assert "A stronger attack may do better" in command(capsys, "evaluate", *arguments)[1]
        return json.loads(command(capsys, "evaluate", *arguments, "--json")[1])

    plain, hidden = measured(), measured(pirf={})
    assert plain["probe"]["advantage"] > 0.15
    assert hidden["probe"]["advantage"] < plain["probe"]["advantage"] / 2
    assert plain["probe"]["accuracy_before_task_code"] is None
    assert hidden["probe"]["accuracy_before_task_code"] > hidden["probe"]["accuracy"]
    assert hidden["clean_accuracy"] > plain["clean_accuracy"] - 0.05
    assert plain["inversion"]["success_rate"] > 0.8


def test_the_attacks_find_nothing_where_there_is_nothing():
    rng, test = np.random.default_rng(0), read_data("builtin:digits").test
    assert leakage.probe_accuracy(rng.normal(size=(1000, 4)), np.arange(1000) // 900, 0) == pytest.approx(0.5, abs=0.1)
    torch.manual_seed(0)
    untrained = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    assert leakage.model_inversion(untrained, held_out(test), 0)["success_rate"] <= 0.3


def test_the_probe_finds_what_no_line_separates():
    codes = np.random.default_rng(0).normal(size=(1000, 2))
    assert leakage.probe_accuracy(codes, (codes.prod(axis=1) > 0).astype(int), 0) > 0.9


@pytest.mark.slow
def test_both_learners_run_with_every_protection_and_the_model_exports(tinted, tmp_path, capsys):
    job = JOB | {
        "model": {"name": "cnn-small", "input": [3, 8, 8], "hidden": 16},
        "rounds": 2,
        "training": {"steps": 2},
        "pirf": {"attention": True, "jacobian": 0.01},
        "ngpa": {"attention": True, "gradient": 0.01, "warm_up": 1},
        "adversarial": {"radius": 0.05},
        "compression": {"density": 0.5},
        "secure_aggregation": {"group_size": 3},
        "aggregation": {"rule": "median"},
        "privacy": {"unit": "client", "epsilon": 50},
    }
    summary = shieldwall.simulate(job, data=tinted, aux_data=tinted, clients=9, out=tmp_path, poison=["label-flip:1"])
    assert (summary["status"], summary["rounds_abandoned"]) == ("completed", 0)
    code, _, err = command(capsys, "export", tmp_path / "model.safetensors", "--out", tmp_path / "model.onnx")
    assert code == 0, err


@pytest.mark.parametrize(
    ("sections", "options", "words"),
    [
        ({"ngpa": {}}, {}, "needs unlabelled images"),
        ({}, {"aux_data": "builtin:digits"}, "used only by a job with an ngpa"),
        ({"ngpa": {}}, {"aux_data": "builtin:digits", "labelled": 5}, "not both"),
        ({"ngpa": {}}, {"aux_data": "builtin:digits"}, "records are"),
    ],
)
def test_a_simulation_says_what_is_wrong_with_its_unlabelled_images(tinted, sections, options, words):
    with pytest.raises(shieldwall.InputError, match=words):
        shieldwall.simulate(JOB | sections, data=tinted, clients=2, **options)


def test_unlabelled_images_are_read_at_any_depth_but_never_from_a_test_part(tmp_path):
    write_photos(tmp_path / "loose", {"red": 2, "green": 1})
    (tmp_path / "loose" / "red" / "0.jpg").rename(tmp_path / "loose" / "top.jpg")
    write_photos(tmp_path / "parts" / "train", {"red": 2})
    write_photos(tmp_path / "parts" / "test", {"red": 5})
    np.savez(tmp_path / "bare.npz", X=np.zeros((4, 8, 8), np.uint8))
    assert [len(open_unlabelled(tmp_path / name)) for name in ("loose", "parts", "bare.npz")] == [3, 2, 4]
    (tmp_path / "bare.npz").rename(tmp_path / "loose" / "train.npz")
    assert len(open_unlabelled(tmp_path / "loose")) == 4
    (tmp_path / "empty").mkdir()
    with pytest.raises(shieldwall.InputError, match="holds no images"):
        open_unlabelled(tmp_path / "empty")


def test_the_attribute_is_a_column_in_any_case_that_may_have_gaps_and_survives_a_split(tmp_path, capsys):
    write_photos(tmp_path, {"red": 5})
    rows = "".join(f"red/{index}.jpg;red;{sex}\n" for index, sex in enumerate(["F", " f", "", "M", "F"]))
    (tmp_path / "labels.csv").write_text(f"Ward 3\nFile;Label;SENSITIVE\n{rows}")
    (job := tmp_path / "job.json").write_text(json.dumps(JOB))
    command(capsys, "data", "split", tmp_path / "labels.csv", "--clients", 1, "--job", job, "--out", tmp_path / "out")
    np.savez(tmp_path / "numbers.npz", x=np.zeros((3, 2)), y=[0, 1, 0], sensitive=[2.0, np.nan, 2.0])
    shares = [read_data(tmp_path / "out" / name).train for name in ("client-0.npz", "test.npz")]
    assert sorted(value for share in shares for value in share.sensitive) == ["", "F", "F", "M", "f"]
    assert sensitive.categories(shares[0], "test").max() <= 1
    assert sensitive.categories(read_data(tmp_path / "numbers.npz").train, "test").tolist() == [0, -1, 0]
