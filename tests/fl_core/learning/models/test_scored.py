"""An evaluate job scores the very model that it names, on the records that it says."""

import numpy as np
import pytest
import safetensors.numpy
import torch

from fl_client.training.learner import TorchLearner
from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset
from fl_core.data.holdings import Holdings
from fl_core.job.files import load_job
from fl_core.learning.models import factory
from fl_core.vectors.model_file import serialise_model
from fl_core.vectors.model_keys import job_keys_in
from fl_server.protocol.global_model import GlobalModel
from testbed.toy import make_clients, make_job, names, run

MLP = {"name": "mlp", "input": [1, 4, 4], "hidden": 8, "activation": "relu"}
CLASSES = ["cat", "dog", "owl"]


def saved(path, **keys):
    job = make_job(**({"classes": CLASSES, "model": MLP, "seed": 5} | keys))
    path.write_bytes(serialise_model(job, *factory.initial_weights(job)))
    return path


def scoring(path, model=(), **keys):
    job = {"kind": "evaluate", "model": {"init": str(path), **dict(model)}, "secure_aggregation": {"group_size": 3}}
    return load_job(job | {"evaluation": {"attack": None}} | keys, describe=lambda _: job_keys_in(path))


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"classes": 1, "regression": {"range": [0, 5]}},
        {"classes": 4, "survival": {"horizon": 9}},
        {"task": "multilabel"},
        {"task": "segmentation", "model": {"name": "unet", "input": [1, 8, 8], "layers": 2}},
        {"model": {"name": "linear"}, "table": {"columns": [{"name": "a", "range": [0, 1]}], "missing": "keep"}},
        {"model": {"name": "cnn-small"}, "images": {"resize": 8, "window": [0, 99]}},
        {"classes": None, "model": {"name": "lstm", "input": [5], "hidden": 4}},
    ],
    ids=["classes", "regression", "survival", "multilabel", "segmentation", "table", "window", "next token"],
)
def test_a_file_says_all_that_the_job_needs_of_it(tmp_path, keys):
    path = saved(tmp_path / "model", **keys)
    layout, weights = factory.initial_weights(scoring(path))
    stored = safetensors.numpy.load_file(path)
    assert all(np.array_equal(own, stored[name]) for name, own in layout.split(weights).items())


@pytest.mark.parametrize(
    ("model", "keys", "words"),
    [
        ({}, {"classes": ["cat", "dog", "bat"]}, "another set of classes"),
        ({}, {"classes": ["cat", "dog"]}, "another set of classes"),
        ({"activation": "tanh"}, {}, "another model.activation"),
        ({}, {"task": "multilabel"}, "another task"),
        ({}, {"images": {"window": [0, 9]}}, "another images.window"),
    ],
)
def test_a_job_that_would_change_the_model_is_refused(tmp_path, model, keys, words):
    with pytest.raises(InputError, match=words):
        factory.initial_weights(scoring(saved(tmp_path / "model"), model, **keys))


def test_a_state_dict_that_lacks_the_head_is_not_scored_with_a_random_one(tmp_path):
    tensors = safetensors.numpy.load_file(saved(tmp_path / "model"))
    safetensors.numpy.save_file({name: own for name, own in tensors.items() if len(own) != 3}, tmp_path / "bare")
    with pytest.raises(InputError, match="does not say what model it is"):
        scoring(tmp_path / "bare")
    with pytest.raises(InputError, match="would be scored at random weights"):
        factory.initial_weights(scoring(tmp_path / "bare", MLP, classes=CLASSES))


@pytest.mark.parametrize(
    ("records", "has_test_part", "rows"),
    [("held_out", False, slice(9, 50, 10)), ("held_out", True, slice(50, 70)), ("training", True, slice(50))],
)
def test_the_sites_accuracy_is_the_models_own_on_those_records(tmp_path, records, has_test_part, rows):
    path, rng = saved(tmp_path / "model"), np.random.default_rng(0)
    x, y = rng.random((3, 70, 1, 4, 4), np.float32), rng.integers(3, size=(3, 70))
    data = [Dataset(*pair, tuple(CLASSES)) for pair in zip(x, y, strict=True)]
    holdings = [Holdings(own.take(slice(50)), own.take(slice(50, 70)) if has_test_part else None) for own in data]
    learners = {name: TorchLearner(own, clock=None) for name, own in zip(names(3), holdings, strict=True)}
    # In another order, which must not matter.
    job = scoring(path, classes=CLASSES[::-1], evaluation={"records": records, "attack": None})

    first = GlobalModel.initial(*factory.initial_weights(job))
    (found,) = run(job, make_clients(3, learners=learners), model=first).evaluations

    answers = factory.load(path)(torch.from_numpy(x[:, rows].reshape(-1, 1, 4, 4))).argmax(1).numpy()
    assert (found.samples, found.metrics["accuracy"]) == (len(answers), np.mean(answers == y[:, rows].ravel()))
    assert "training_loss" not in found.metrics
