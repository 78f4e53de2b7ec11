"""Each task, from an untrained model: tuning must help, and training alone must beat it."""

import json

import numpy as np
import pytest

import shieldwall
from fl_core.job.files import load_job
from fl_core.learning.tasks.packages import with_task_package
from fl_core.vectors.model_file import read_model
from shieldwall.trained.at_home import schedules
from testbed.tasks import EXAMPLES, install
from tests.shieldwall.trained.at_home.sites import refusal_of, report_of, saved

pytestmark = pytest.mark.slow

TRAINING = {"optimizer": "adamw", "learning_rate": 0.02, "batch_size": 16}


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(schedules, "_FEWEST_STEPS", 40)


def data_of(name, path):
    x, y = EXAMPLES[name].arrays(560)
    if name != "next_token":
        np.savez(path / "data.npz", x=x[:500], y=y[:500], x_test=x[500:], y_test=y[500:])
        return path / "data.npz"
    (path / "train").mkdir()
    users = {"one": {"x": list(map("".join, x)), "y": y.tolist()}}
    (path / "train" / "text.json").write_text(json.dumps({"users": ["one"], "num_samples": [560], "user_data": users}))
    return path / "train"


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_model_is_tuned_and_compared(name, tmp_path, capsys, monkeypatch):
    document = EXAMPLES[name].document(training=TRAINING)
    if EXAMPLES[name].task:
        install(tmp_path / "packages", monkeypatch, quantiles="testbed.tasks:Quantiles")
        document |= {"task": "quantiles", "task_options": {"levels": [1, 2]}}
    model = saved(with_task_package(load_job(document)), tmp_path / "joint")
    data = data_of(name, tmp_path)
    tuned = report_of(capsys, "personalise", model, "--data", data, "--out", "own", "--epochs", 2)
    compared = report_of(capsys, "compare", model, "--data", data)
    assert (tuned["verdict"], compared["verdict"], tuned["before"]) == ("better", "worse", compared["joint"])
    before, after = read_model(model), read_model(tmp_path / "own")
    assert (after.task_spec, after.framing, after.recipe) == (before.task_spec, before.framing, before.recipe)
    if tuned["held_out"]["part"] == "test":
        evaluated = report_of(capsys, "evaluate", "own", "--data", data, "--radius", 0)
        assert evaluated["metrics"] == pytest.approx(tuned["after"]["metrics"])


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_simulation_has_baselines(name):
    example = EXAMPLES[name]
    # The joint model stays where it began.
    job = example.document(training=TRAINING | {"steps": 1}, aggregation={"server_learning_rate": 1e-6})
    data = [example.arrays(count, seed=count) for count in (1, 500)]
    given = {"data": data, "test_data": example.arrays(60, seed=9), "task": example.task}
    summary = shieldwall.simulate(job, **given, workers=1, baselines=True)
    found = summary["baselines"]
    assert found["joint"]["metrics"] == pytest.approx(summary["metrics"])
    assert (found["pooled"]["verdict"], found["alone"]["client-1"]["verdict"]) == ("worse", "worse")
    assert [own["training"]["samples"] for own in (*found["alone"].values(), found["pooled"])] == [1, 500, 501]


def test_a_task_that_was_given_as_an_object_is_refused_with_the_fix(tmp_path, capsys):
    example = EXAMPLES["own"]
    shieldwall.simulate(example.document(), data=example.arrays(20), clients=2, task=example.task, out="run", workers=1)
    given = ["run/model.safetensors", "--data", data_of("own", tmp_path)]
    assert "Install it as a package" in refusal_of(capsys, "compare", *given)
