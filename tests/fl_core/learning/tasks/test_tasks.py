import numpy as np
import pytest
import torch

from fl_core.base.errors import InputError
from fl_core.job.files import load_job
from fl_core.learning.models.factory import initial_weights
from fl_core.learning.tasks.confusion import ConfusionTally
from fl_core.learning.tasks.table import task_of
from fl_core.vectors.model_file import read_model, serialise_model

JOBS = {
    "classification": {"classes": 3, "model": {"name": "mlp", "input": [4]}},
    "regression": {"regression": {"range": [10, 20]}, "model": {"name": "mlp", "input": [4]}},
    "next_token": {"vocabulary": ["a", "b", "c"], "model": {"name": "lstm", "input": [4], "hidden": 4}},
}


def job_of(keys, **more):
    return load_job({"rounds": 1, **JOBS[keys], **more})


@pytest.mark.parametrize("name", JOBS)
def test_a_task_follows_from_the_keys_or_is_named_and_the_model_file_is_the_same(name, tmp_path):
    implied, named = job_of(name), job_of(name, task=name.upper())
    assert implied.task_spec == named.task_spec
    assert implied.task_spec.name == name
    content = serialise_model(named, *initial_weights(named))
    assert content == serialise_model(implied, *initial_weights(implied))
    (tmp_path / "model").write_bytes(content)
    assert read_model(tmp_path / "model").task_spec == named.task_spec


@pytest.mark.parametrize(("name", "keys"), [(name, keys) for name in JOBS for keys in JOBS if name != keys])
def test_a_task_that_the_keys_contradict_is_refused(name, keys):
    with pytest.raises(InputError, match=f"task: {name} is described by"):
        job_of(keys, task=name)


@pytest.mark.parametrize("name", JOBS)
def test_a_records_loss_depends_on_that_record_alone(name):
    task = task_of(job_of(name))
    outputs = torch.rand(3, task.outputs, generator=torch.Generator().manual_seed(0), requires_grad=True)
    losses = task.losses(outputs, torch.tensor([0, 1, 1]))
    (gradient,) = torch.autograd.grad(losses[0], outputs)
    assert losses.shape == (3,)
    assert gradient.any(dim=1).tolist() == [True, False, False]


def test_a_record_adds_one_to_each_part_of_a_tally_and_a_nan_is_a_wrong_answer():
    tally = ConfusionTally(3)
    outputs, labels = np.array([[0, 5, 1], [9, 0, 0], [np.nan, 0, 0]]), np.array([1, 2, 0])
    clean, robust, confusion = tally.parts(tally.of_clean(outputs, labels) + tally.of_attacked(outputs[1:], labels[1:]))
    assert (clean.tolist(), robust.tolist()) == ([1, 2], [0, 2])
    assert confusion.reshape(3, 3).tolist() == [[0, 1, 0], [0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize(("right", "wrong", "deviation"), [(806, 194, 20), (81, 19, 20), (99, 1, 5), (30, 30, 25)])
def test_a_noised_accuracy_has_an_interval_that_holds_the_truth_19_times_in_20(right, wrong, deviation):
    noised = np.random.default_rng(0).normal([right, wrong, 0, 0, 0, 0, 0, 0], deviation, (1000, 8)).round().astype(int)
    readings = filter(None, (ConfusionTally(2).read(counts, deviation**2, attacked=False) for counts in noised))
    low, high = np.array([reading.metrics[0].interval for reading in readings]).T
    truth = right / (right + wrong)
    assert np.mean((low <= truth) & (truth <= high)) > 0.935
    assert np.median(high - low) < 4.4 * deviation / (right + wrong)
