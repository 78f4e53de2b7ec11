import json

import pytest
import torch
import yaml

import shieldwall
from shieldwall.trained.at_home import schedules
from testbed.tasks import EXAMPLES
from tests.shieldwall.commands import command
from tests.shieldwall.trained.at_home.sites import TABLE_JOB, write_table

DROWNED = {"privacy": {"unit": "record", "noise_multiplier": 100}, "compression": {"bits": 8}}


@pytest.fixture(autouse=True)
def briefly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(schedules, "_FEWEST_STEPS", 100)


@pytest.fixture
def two_sites(tmp_path):
    """Their patients fall ill at different ages, so each does best with a model of its own."""
    for seed, (site, ill_from) in enumerate({"north": 250, "south": 750}.items()):
        write_table(tmp_path / f"{site}.csv", 500, seed=seed, ill_from=ill_from)
        write_table(tmp_path / f"{site}-test.csv", 100 + seed, seed=9, ill_from=ill_from)
    (tmp_path / "all.yaml").write_text("path: [north.csv, south.csv]\ntest_path: [north-test.csv, south-test.csv]")
    return "all.yaml"


def test_each_site_is_judged_on_its_own_test_records_too(two_sites, tmp_path, capsys):
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(TABLE_JOB))
    given = ["--data", two_sites, "--clients", 2, "--partition", "natural", "--workers", 1, "--out", "run"]
    status, printed, _ = command(capsys, "simulate", "job.yaml", *given, "--baselines")
    alone = json.loads((tmp_path / "run/summary.json").read_text())["baselines"]["alone"].values()
    assert [(own["site"], own["own_test"]["samples"]) for own in alone] == [("north.csv", 100), ("south.csv", 101)]
    assert [(own["verdict"], own["own_test"]["verdict"]) for own in alone] == [("cannot_tell", "worse")] * 2
    assert (status, "client-1 (south.csv) alone" in printed, "and worse for 2" in printed) == (0, True, True)


def test_baselines_change_nothing_else_and_suffer_none_of_the_federations_handicaps(tmp_path):
    def simulated(job, out, **options):
        data = write_table(tmp_path / "rows.csv", 1000)
        return shieldwall.simulate(job, data=data, clients=1, out=out, workers=1, **options)

    without = simulated(TABLE_JOB | DROWNED, "a")
    noised = simulated(TABLE_JOB | DROWNED, "b", baselines=True)
    poisoned = simulated(TABLE_JOB, "c", baselines=True, poison=["label-flip:1"])
    assert noised | {"baselines": None, "seconds": 0} == without | {"seconds": 0}
    assert (tmp_path / "a/model.safetensors").read_bytes() == (tmp_path / "b/model.safetensors").read_bytes()
    first, second = (own["baselines"]["alone"]["client-0"] for own in (noised, poisoned))
    assert (first["metrics"], first["own_test"]) == (second["metrics"], None)
    assert (first["metrics"]["accuracy"] > 0.95, second["verdict"]) == (True, "worse")


def test_the_joint_model_beats_sites_that_each_hold_one_class_and_a_given_model_is_used():
    example = EXAMPLES["classification"]
    x, y = example.arrays(200)
    torch.manual_seed(0)
    summary = shieldwall.simulate(
        example.document(rounds=30, training={"learning_rate": 0.2, "steps": 1}),
        data=[(x[y == label][:3], y[y == label][:3]) for label in (0, 1)],
        test_data=example.arrays(100, seed=1),
        model=torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 2)),
        workers=1,
        baselines=True,
    )
    found = summary["baselines"]
    assert [own["verdict"] for own in found["alone"].values()] == ["better", "better"]
    assert found["pooled"]["metrics"]["auc"] > 0.8


def test_a_test_file_is_not_taken_for_a_sites_own_unless_each_site_has_one(tmp_path):
    for seed, name in enumerate("abcde"):
        write_table(tmp_path / f"{name}.csv", 1 if name in "abc" else 20, seed=seed)
    (tmp_path / "all.yaml").write_text("path: [a.csv, b.csv, c.csv]\ntest_path: [d.csv, e.csv]")
    summary = shieldwall.simulate(TABLE_JOB, data="all.yaml", clients=3, partition="natural", workers=1, baselines=True)
    assert [own["own_test"] for own in summary["baselines"]["alone"].values()] == [None] * 3
