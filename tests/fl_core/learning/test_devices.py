import numpy as np
import pytest
import torch

from fl_client.training.learner import TorchLearner
from fl_core.base.errors import InputError
from fl_core.data.builtin import digits
from fl_core.learning import devices
from fl_core.learning.evaluation import HeldOut, metrics_of
from fl_core.learning.models import factory
from fl_core.learning.models.flat import load_weights
from fl_server.protocol.global_model import GlobalModel
from testbed.toy import make_clients, make_job, names, run

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_a_gpu_that_only_says_it_is_there_is_not_used(monkeypatch):
    def fail(_):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_probe", fail)
    assert devices.pick_device("auto") == "cpu"
    with pytest.raises(InputError, match="no kernel image"):
        devices.pick_device("cuda")


@needs_a_gpu
def test_a_working_gpu_passes_the_probe():
    assert devices.pick_device("auto") == "cuda"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_a_gpu)])
@pytest.mark.parametrize("privacy", [None, {"unit": "record", "epsilon": 20}], ids=["plain", "dp"])
def test_a_short_adversarial_job_learns_and_is_evaluated_on_the_device(device, privacy):
    devices._probe(device)
    data = digits()
    job = make_job(
        classes=10,
        model={"name": "mlp", "input": [1, 8, 8], "hidden": 32},
        rounds=3,
        training={"learning_rate": 1, "steps": 8, "batch_size": 64},
        images={"augment": False},
        adversarial={"radius": 0.02},
        privacy=privacy,
        evaluation={"where": "clients", "attack": {"radius": 0.02, "steps": 2}},
    )
    shares = np.array_split(np.arange(len(data.train)), 4)
    learners = {
        name: TorchLearner(data.train.take(rows), device=device) for name, rows in zip(names(4), shares, strict=True)
    }
    result = run(job, make_clients(4, learners=learners), model=GlobalModel.initial(*factory.initial_weights(job)))
    load_weights(model := factory.build(job.model, 10), result.model.weights)
    clean = metrics_of(model, HeldOut.of_job(data.test, job), job)[0].value
    assert clean > 0.7
    assert result.evaluations[-1].clean_accuracy == pytest.approx(clean, abs=0.15)


@pytest.fixture
def no_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "12.6")


def test_a_gpu_that_cannot_be_used_is_explained(no_cuda, tmp_path, monkeypatch):
    (node := tmp_path / "dev/dri/renderD128").parent.mkdir(parents=True)
    node.touch()
    assert devices.gpu_problem(tmp_path) is None
    (tmp_path / "dev/nvhost-gpu").touch()
    assert "Check the driver" in devices.gpu_problem(tmp_path)
    monkeypatch.setattr(devices.os, "access", lambda path, _: path != node)
    assert f"may not open {node}" in devices.gpu_problem(tmp_path)
    assert f"--group-add {node.stat().st_gid}" in devices.gpu_problem(tmp_path)
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "built without CUDA" in devices.gpu_problem(tmp_path)


def test_falling_back_to_the_cpu_is_never_silent(no_cuda, monkeypatch, caplog):
    monkeypatch.setattr(devices, "gpu_problem", lambda: "this user may not open it.")
    assert (devices.pick_device("cpu"), caplog.text) == ("cpu", "")
    assert (devices.pick_device("auto"), "may not open it" in caplog.text) == ("cpu", True)
    with pytest.raises(InputError, match="not auto, cpu or cuda"):
        devices.pick_device("gpu")
