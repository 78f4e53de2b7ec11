import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import shieldwall
from fl_core.data.readers import read_data
from shieldwall.simulation.scenario import Scenario
from tests.shieldwall.commands import command

TRIM = "aggregation={rule: trimmed_mean, trim: 1}"
EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.slow
def test_one_seed_gives_one_result_and_the_files_agree(job_file, tmp_path, capsys):
    for out, seed in [("a", 0), ("b", 0), ("c", 1)]:
        options = [
            "--partition",
            "dirichlet:1",
            "--dropout",
            0.05,
            "--set",
            "privacy={unit: record, epsilon: 8}",
            "--set",
            f"seed={seed}",
        ]
        arguments = [
            "simulate",
            job_file,
            "--data",
            "builtin:digits",
            "--clients",
            6,
            "--set",
            "name=<i>",
            "--out",
            tmp_path / out,
        ]
        assert command(capsys, *arguments, *options)[0] == 0
    for name in ("model.safetensors", "rounds.jsonl"):
        assert (
            (tmp_path / "a" / name).read_bytes()
            == (tmp_path / "b" / name).read_bytes()
            != (tmp_path / "c" / name).read_bytes()
        )

    summary, test = json.loads((tmp_path / "a" / "summary.json").read_text()), read_data("builtin:digits").test
    rounds = [json.loads(line) for line in (tmp_path / "a" / "rounds.jsonl").read_text().splitlines()]
    answers = shieldwall.load_model(tmp_path / "a" / "model.safetensors")(torch.from_numpy(test.x)).argmax(dim=1)
    assert summary["clean_accuracy"] == np.mean(answers.numpy() == test.y) > summary["robust_accuracy"]
    assert (summary["parameters"], summary["epsilon"] <= 8) == (2410, True)
    assert summary["upload_bytes"] == sum(record["upload_bytes"] for record in rounds)
    assert "<h1>&lt;i&gt;</h1>" in (tmp_path / "a" / "report.html").read_text()


@pytest.mark.slow
def test_sign_flippers_wreck_a_plain_mean_and_not_a_trimmed_one(job_file):
    plain, trimmed = (
        shieldwall.simulate(
            job_file, data="builtin:digits", clients=15, poison=["sign-flip:2"], overrides=["rounds=8", *rule]
        )
        for rule in ([], [TRIM])
    )
    assert plain["clean_accuracy"] < 0.3 < 0.8 < trimmed["clean_accuracy"]


def test_each_round_is_printed_once_and_its_figures_follow(job_file, tmp_path, capsys):
    given = ["--data", "builtin:digits", "--limit", 90, "--clients", 3, "--workers", 1, "--out", tmp_path / "out"]
    progress = command(capsys, "simulate", job_file, *given, "--set", "rounds=2", "--set", "evaluation.attack=null")[2]
    lines = [line for line in progress.splitlines() if line.startswith(("round ", "version "))]
    accuracy = json.loads((tmp_path / "out" / "summary.json").read_text())["clean_accuracy"]
    assert [line.partition(":")[0] for line in lines] == ["round 1", "round 2", "version 2"]
    assert f"{accuracy:.1%}" in lines[-1]


def test_adversarial_training_buys_robustness(job_file):
    plain, hardened = (
        shieldwall.simulate(
            job_file,
            data="builtin:digits",
            clients=3,
            overrides=["training.learning_rate=0.2", f"adversarial={section}"],
        )
        for section in ("null", "{radius: 0.12}")
    )
    assert hardened["robust_accuracy"] > plain["robust_accuracy"] + 0.04


def test_a_users_own_module_and_data_sets(job_file, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32).requires_grad_(False), nn.BatchNorm1d(32), nn.Linear(32, 10))
    before, parts = {name: value.clone() for name, value in model.state_dict().items()}, read_data("builtin:digits")
    own = [
        torch.utils.data.TensorDataset(
            torch.from_numpy(parts.train.x[site::3]), torch.from_numpy(parts.train.y[site::3])
        )
        for site in range(3)
    ]
    summary = shieldwall.simulate(job_file, data=own, test_data=(parts.test.x, parts.test.y), model=model, out=tmp_path)
    trained = shieldwall.load_model(tmp_path / "model.safetensors", model=model).state_dict()
    assert (summary["parameters"], summary["clean_accuracy"] > 0.7) == (394, True)
    assert [name for name in before if not torch.equal(trained[name], before[name])] == [
        "2.weight",
        "2.bias",
        "2.running_mean",
        "2.running_var",
        "3.weight",
        "3.bias",
    ]
    torch.testing.assert_close(model.state_dict(), before)
    with pytest.raises(shieldwall.InputError, match=r"layer '2' \(BatchNorm1d\)"):
        shieldwall.simulate(
            job_file, data="builtin:digits", clients=3, model=model, overrides=["privacy={unit: record, epsilon: 1}"]
        )


def test_contrast_fades_the_clients_evenly():
    shares, test = Scenario(clients=4, contrast=0.25).deal(read_data("builtin:digits"), 0)
    assert [share.x.std() / shares[-1].x.std() for share in shares] == pytest.approx([0.25, 0.5, 0.75, 1], abs=0.02)
    assert test.x.max(axis=(1, 2, 3))[:4].tolist() == pytest.approx([0.625, 0.75, 0.875, 1], abs=0.05)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--set", TRIM], "too few groups"),
        (["--set", "model.input=[1, 28, 28]"], "model.input is [1, 28, 28]"),
        (["--set", "model.name=os.system"], "is not installed"),
        (["--set", "classes=5"], "not among the job's classes"),
        (["--set", "privacy="], "privacy=null"),
        (["--poison", "sign-flip"], "KIND:COUNT"),
        (["--poison", "nan:4"], "more poisoners"),
        (["--partition", "dirichlet:0"], "B above 0"),
        (["--dropout", "nan"], "dropout"),
        (["--data", "builtin:nothing"], "Use digits"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(job_file, tmp_path, capsys, options, words):
    code, out, err = command(
        capsys, "simulate", job_file, "--data", "builtin:digits", "--clients", 3, "--out", tmp_path / "out", *options
    )
    assert (code, out, words in err) == (2, "", True)


@pytest.mark.parametrize(
    ("name", "words"),
    [("reference", "One bad client spoils"), ("private", "ε = 8.00"), ("paper-a-literal", "reach only 0.05")],
)
def test_job_check_accepts_each_example_and_says_what_it_costs(capsys, name, words):
    code, out, _ = command(capsys, "job", "check", EXAMPLES / f"{name}.yaml", "--clients", 20, "--dropout", 0.1)
    assert (code, words in out) == (0, True)


@pytest.mark.slow
def test_a_terminal_without_unicode_still_gets_the_result():
    arguments = [sys.executable, "-m", "shieldwall", "job", "check", EXAMPLES / "reference.yaml", "--clients", "20"]
    result = subprocess.run(arguments, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, b"Secure aggregation" in result.stdout) == (0, True)
