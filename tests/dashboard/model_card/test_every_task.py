"""Each task's card, for models that were really trained and measured."""

import shutil

import numpy as np
import pytest

from dashboard.model_card.task_words import task_summary
from fl_client.training.learner import TorchLearner
from fl_core.data.dataset import Dataset
from fl_core.job.files import load_job
from fl_core.learning.tasks import packages
from testbed.federation import InThisProcess
from testbed.tasks import EXAMPLES, install

ATTACK = {"radius": 0.05, "steps": 1, "samples": 60}
WORDS = {
    "classification": ("A grey image that is 8 pixels high", "One of 2 classes"),
    "multilabel": ("A grey image", "“left”, “right”, “both”"),
    "regression": ("A grey image", "from 0 to 2"),
    "segmentation": ("A grey image", "“ground”, “box”"),
    "segmentation-3d": ("A volume of 4 × 6 × 6 voxels", "A class for each pixel or voxel"),
    "survival": ("A grey image", "each of 4 equal intervals"),
    "next_token": ("A window of 4 tokens", "a vocabulary of 3"),
    "own": ("A grey image", "lab==1.0"),
}


def save_test_data(path, name, seed):
    x, y = EXAMPLES[name].arrays(80, seed)
    np.savez(path, x=x, y=y)
    return str(path)


def trained(federation, name, where):
    example = EXAMPLES[name]
    evaluation = {"where": where, "attack": None if name == "next_token" else ATTACK}
    keys = {"task": "quantiles"} if example.task else {}
    if name.startswith("segmentation"):
        # A model that finds nothing has a Dice of 0 in every resample.
        keys["training"] = {"epochs": 5, "learning_rate": 0.2}
    job = load_job(example.document(evaluation=evaluation, **keys))
    return federation.finish(federation.remote.submit(job).id)


def run_a_site(federation, name, worker):
    data = Dataset.from_arrays(*EXAMPLES[name].arrays(200), source="made up")
    federation.serve_in_thread(worker=worker).run_sites(1, lambda _: TorchLearner(data))


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_each_task_has_a_card_wherever_it_is_measured(stopped, name, tmp_path, monkeypatch):
    install(tmp_path / "package", monkeypatch, quantiles="testbed.tasks:Quantiles")
    run_a_site(stopped, name, InThisProcess(save_test_data(tmp_path / "test.npz", name, seed=1)))
    for where, measured_on in [("coordinator", "coordinator"), ("clients", "sites")]:
        view = trained(stopped, name, where)
        if where == "clients":
            # A card outlives its task's package.
            shutil.rmtree(tmp_path / "package")
            packages._built.cache_clear()
        card = stopped.remote.model_card(view.id)
        takes, answers = WORDS[name]
        assert takes in card.task.takes
        assert answers in card.task.answers
        figures = card.evaluation.metrics
        assert card.evaluation.measured_on == measured_on
        assert {own: figure.value for own, figure in figures.items()} == view.metrics
        assert not any("another figure" in figure.note for figure in figures.values())
        main = figures[view.main_metric]
        if where == "clients" and name in ("multilabel", "survival"):
            assert (main.interval, main.note.startswith("No interval")) == (None, True)
        else:
            assert main.interval[0] <= main.value <= main.interval[1]
        assert main.shown(view.main_metric) in stopped.remote.model_card_markdown(view.id)


@pytest.mark.slow
def test_intervals_come_only_from_test_data_that_gives_the_stored_figures(stopped, tmp_path):
    worker = InThisProcess(save_test_data(tmp_path / "test.npz", "regression", seed=1))
    run_a_site(stopped, "regression", worker)
    view = trained(stopped, "regression", "coordinator")
    found = stopped.remote.model_card(view.id).evaluation
    assert (found.records, found.metrics["robust_mse"].covers) == (80, ("sampling",))

    for source, words in [
        (save_test_data(tmp_path / "other.npz", "regression", seed=2), "no longer gives these figures"),
        (str(tmp_path / "gone.npz"), "could not be measured again"),
        (None, "no longer has its test data"),
    ]:
        worker.evaluation_data = source
        figure = stopped.remote.model_card(view.id).evaluation.metrics["mse"]
        assert (figure.value, figure.interval, words in figure.note) == (view.mse, None, True)


def test_a_table_is_described_by_its_columns():
    columns = [{"name": "size", "range": [0, 10]}, {"name": "lift", "values": ["no", "yes"]}]
    table = {"label": "price", "columns": columns, "missing": "keep"}
    job = load_job({"rounds": 1, "regression": {"range": [1, 3]}, "table": table, "model": {"name": "mlp"}})
    summary = task_summary(job)
    assert summary.takes.endswith("“size” (0 to 10), “lift” (“no”, “yes”). A cell may be missing.")
    assert (summary.columns, summary.classes, "“price”" in summary.answers) == (("size", "lift"), (), True)


def test_a_text_is_described_by_its_column_and_a_long_list_of_classes_is_cut_short():
    job = load_job({"rounds": 1, "classes": 77, "table": {"text": "note"}, "model": {"name": "hf/lab/bert"}})
    summary = task_summary(job)
    assert summary.takes == "The text in a table's column “note”, up to 128 tokens."
    assert (summary.answers.endswith("“29” and 47 more."), len(summary.classes)) == (True, 77)
