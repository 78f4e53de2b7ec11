import pytest
import torch
from safetensors.torch import save_file

import shieldwall
from fl_core.job.files import load_job
from fl_core.learning.models.factory import initial_weights
from testbed import own_models
from testbed.own_models import RECORD, WIDTH, accuracy, document, reversing


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    own_models.install(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def job_of(name):
    return load_job(document(model={"name": name, "input": [WIDTH]}))


def in_the_layout(name):
    return [tensor for tensor, _ in initial_weights(job_of(name))[0].tensors]


def test_a_constant_leaves_the_layout_as_the_first_release_had_it():
    assert in_the_layout("reversing") == ["head.weight", "head.bias"]


@pytest.mark.parametrize(("name", "buffer"), [("shuffling", "order"), ("tossing", "flag")])
def test_a_buffer_that_is_drawn_travels(name, buffer):
    assert buffer in in_the_layout(name)


@pytest.mark.parametrize("sections", [{}, RECORD])
def test_a_model_with_a_constant_loads_as_it_was_scored(sections, tmp_path):
    job = document(model={"name": "reversing", "input": [WIDTH]}, **sections)
    summary = shieldwall.simulate(job, data=[own_models.TRAIN], test_data=own_models.TEST, out=tmp_path / "out")
    assert accuracy(shieldwall.load_model(tmp_path / "out/model.safetensors")) == summary["clean_accuracy"] > 0.6


def test_starting_weights_may_repeat_a_constant_but_not_change_it(tmp_path):
    state = reversing().state_dict()
    save_file(state, same := tmp_path / "same.safetensors")
    save_file(state | {"order": torch.arange(WIDTH)}, other := tmp_path / "other.safetensors")
    job = load_job(document(model={"name": "reversing", "input": [WIDTH], "init": str(same)}))
    assert initial_weights(job, init_file=same)[1][-3:].tolist() == state["head.bias"].tolist()
    with pytest.raises(shieldwall.InputError, match="other values in 'order'"):
        initial_weights(job, init_file=other)


def test_a_file_with_other_values_in_a_constant_is_refused_by_its_name(tmp_path):
    changed = reversing()
    changed.order = torch.arange(WIDTH)
    job = document(model={"name": "reversing", "input": [WIDTH]})
    for name, model in {"same": reversing(), "other": changed}.items():
        shieldwall.simulate(job, data=[own_models.TRAIN], test_data=own_models.TEST, model=model, out=tmp_path / name)
    assert accuracy(shieldwall.load_model(tmp_path / "same/model.safetensors")) == 1
    with pytest.raises(shieldwall.InputError, match="'order' has other values"):
        shieldwall.load_model(tmp_path / "other/model.safetensors")
