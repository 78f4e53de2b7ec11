"""Training on a pretend GPU, which fails where a tensor on it meets one on the CPU."""

import numpy as np
import pytest
import torch
from torch import nn

import shieldwall
from fl_client.protocol.effects import Score, Train
from fl_client.training.learner import TorchLearner
from fl_core.base.randomness import SecureRandom
from fl_core.data.dataset import Dataset
from fl_core.data.holdings import Holdings
from fl_core.learning.algorithms.terms import Contrastive, Correction, Proximal
from fl_core.learning.models import factory
from fl_core.learning.tasks.packages import standing_in
from testbed.pretend_gpu import pretend_gpu
from testbed.tasks import EXAMPLES
from testbed.toy import RECORD_DP, dp_sgd_of, job_document, make_job

pytestmark = pytest.mark.filterwarnings("ignore:.*CUDA is not available")

RNG = np.random.default_rng(0)
DATA = Dataset.from_arrays(RNG.random((12, 1, 8, 8)), np.arange(12) % 2, source="test")
HOLDINGS = Holdings(DATA.with_sensitive(np.arange(12) % 3, source="test"), held_out=DATA, unlabelled=DATA)
CNN = {"name": "cnn-small", "input": [1, 8, 8], "hidden": 8}
ATTACKED = {"adversarial": {"radius": 0.1}}


def update_on(device, job, holdings=HOLDINGS, build=factory.build, terms=()):
    dp_sgd = dp_sgd_of(job, noise_multiplier=1, sample_rate=0.5, steps=2)
    weights = factory.initial_weights(job, build)[1]
    work = Train(job, 1, 1, weights, 0, 0.1, dp_sgd, SecureRandom(bytes(32)), terms)
    return TorchLearner(holdings, device=device, build=build, clock=None).train(work, lambda: False)


def assert_same_on_both(monkeypatch, *arguments, **options):
    on_the_cpu = update_on("cpu", *arguments, **options)
    with pretend_gpu(monkeypatch) as gpu:
        np.testing.assert_allclose(update_on("cuda", *arguments, **options), on_the_cpu, atol=1e-4)
    assert on_the_cpu.any()
    return gpu


def test_the_pretence_is_as_strict_as_cuda(monkeypatch):
    with pretend_gpu(monkeypatch):
        there, here = torch.ones(2).to("cuda"), torch.ones(2)
        assert ((there * torch.tensor(2.0)).device.type, (there.cpu() + here).numpy().tolist()) == ("cuda", [2, 2])
        for mistake in (lambda: there + here, lambda: here[there.long()], lambda: nn.Linear(2, 2)(there)):
            with pytest.raises(RuntimeError, match="same device"):
                mistake()
        with pytest.raises(TypeError, match="to numpy"):
            there.numpy()


@pytest.mark.parametrize(
    "sections",
    [
        {
            "images": {"augment": True},
            "training": {"optimizer": "adamw", "learning_rate": 1e-5, "class_weights": [1, 2]},
        },
        {"adversarial": {"radius": 1, "norm": "l1", "momentum": 0.5, "steps": "adaptive", "step_size": "adaptive"}},
        {"adversarial": {"radius": 0.1, "method": "n_fgsm"}},
        {"adversarial": {"radius": 0.1, "method": "n_fgsm"}, "privacy": RECORD_DP},
        {"pirf": {"jacobian": 0.1, "attention": True}, "ngpa": {"gradient": 0.1}},
        {"ngpa": {"graph": {}}},
    ],
    ids=str,
)
def test_each_way_of_training(sections, monkeypatch):
    assert assert_same_on_both(monkeypatch, make_job(model=CNN, **sections)).convolutions


def test_each_algorithms_terms(monkeypatch):
    job = make_job(model=CNN, training={"batch_size": 4})
    weights = factory.initial_weights(job)[1]
    terms = (Proximal(0.1), Correction(weights / 10), Contrastive(1, 0.5, weights / 2))
    assert_same_on_both(monkeypatch, job, terms=terms)


@pytest.mark.parametrize("privacy", [None, RECORD_DP], ids=["plain", "dp"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_each_task(name, privacy, monkeypatch):
    with standing_in(EXAMPLES[name].task):
        assert_trained_and_scored_alike(EXAMPLES[name], privacy, monkeypatch)


def assert_trained_and_scored_alike(example, privacy, monkeypatch):
    job, data = example.job(privacy=privacy), example.data(20)
    assert_same_on_both(monkeypatch, job, data)
    job = example.job(evaluation={"where": "clients"})
    work = Score(job, 1, 0, factory.initial_weights(job)[1], 0)
    on_the_cpu = TorchLearner(data, clock=None).score(work, lambda: False)
    with pretend_gpu(monkeypatch):
        np.testing.assert_allclose(
            TorchLearner(data, device="cuda", clock=None).score(work, lambda: False), on_the_cpu, atol=1
        )


def test_dp_has_cudnn_deterministic_and_without_tf32_and_puts_that_back(monkeypatch):
    gpu = assert_same_on_both(monkeypatch, make_job(model=CNN, privacy=RECORD_DP, **ATTACKED))
    assert gpu.convolutions == {(True, False)}
    assert (torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32) == (False, True)


class Recurrent(nn.Module):
    def __init__(self, *_):
        super().__init__()
        self.first, self.frozen, self.head = nn.Linear(8, 4), nn.LSTM(4, 4, batch_first=True), nn.Linear(4, 2)
        self.frozen.requires_grad_(False)

    def forward(self, images):
        return self.head(self.frozen(self.first(images[:, 0]))[0][:, -1])


@pytest.mark.parametrize("sections", [{"privacy": RECORD_DP}, ATTACKED], ids=["dp", "attacked"])
def test_a_frozen_lstm_is_differentiated_without_cudnn(sections, monkeypatch):
    assert_same_on_both(monkeypatch, make_job(model={"name": "own", "input": [1, 8, 8]}, **sections), build=Recurrent)
    assert torch.backends.cudnn.enabled


def test_a_simulation_trains_on_the_gpu(monkeypatch):
    monkeypatch.setattr("shieldwall.simulation.farms.pick_device", lambda wanted: {"auto": "cuda"}.get(wanted, wanted))
    job, data = job_document(model=CNN, evaluation={"attack": None}), (DATA.x, DATA.y)
    for device, is_used in {"auto": True, "cpu": False}.items():
        with pretend_gpu(monkeypatch) as gpu:
            summary = shieldwall.simulate(job, data=data, test_data=data, clients=4, device=device)
        assert (summary["status"], bool(gpu.convolutions)) == ("completed", is_used)
