"""An ordinary shape of model is trained, or is refused with an InputError before round 1."""

import contextlib
import threading

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import shieldwall
from fl_core.base.errors import InputError
from fl_core.job.files import load_job
from fl_core.learning.attacks.evasion import loss_gradient
from fl_core.learning.models import factory
from fl_core.learning.tasks.table import task_of
from testbed.own_models import (
    ATTACKED,
    CLASSES,
    RECORD,
    TEST,
    TRAIN,
    WIDTH,
    Net,
    accuracy,
    document,
    shuffling,
    simulate,
)
from testbed.tasks import Quantiles

MOON = {"training": document()["training"] | {"algorithm": "moon"}}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def with_body(before, body=None):
    model = Net(before)
    model.body = body or nn.Linear(WIDTH, WIDTH)
    return model


def without_gradient(net, inputs):
    with torch.no_grad():
        return inputs + 0.01 * net.body(inputs)


def keeping_its_features(net, inputs):
    net.features = net.body(inputs)
    return net.features


def after_a_pass(model):
    model(torch.rand(2, WIDTH))
    return model


SHAPES = {
    "tuple in training": lambda: Net(after=lambda net, logits: (logits, logits) if net.training else logits),
    "tuple in eval": lambda: Net(after=lambda net, logits: logits if net.training else (logits, logits)),
    "squeezed logits": lambda: Net(after=lambda _, logits: logits.squeeze()),
    "squeezed features": lambda: Net(lambda _, inputs: inputs[:, :, None].squeeze()),
    "lazy": lambda: nn.Sequential(nn.LazyLinear(WIDTH), nn.LazyLinear(CLASSES)),
    "weight_norm": lambda: nn.Sequential(nn.utils.weight_norm(nn.Linear(WIDTH, CLASSES))),
    "pruned": lambda: nn.Sequential(prune.random_unstructured(nn.Linear(WIDTH, CLASSES), "weight", 2)),
    "kept features": lambda: after_a_pass(with_body(keeping_its_features)),
    "DataParallel": lambda: nn.DataParallel(Net()),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("sections", [{}, RECORD], ids=["plain", "dp"])
@pytest.mark.parametrize("make", SHAPES.values(), ids=SHAPES)
def test_an_ordinary_shape_is_trained_and_loads_as_it_was_scored(make, sections, tmp_path):
    summary = simulate(make(), tmp_path, **ATTACKED, **sections)
    loaded = shieldwall.load_model(tmp_path / "model.safetensors", model=make())
    assert accuracy(loaded) == summary["clean_accuracy"] > 0.9


def test_a_lazy_batch_norm_shares_its_statistics(tmp_path):
    model = nn.Sequential(nn.LazyBatchNorm1d(momentum=0.3), nn.LazyLinear(CLASSES))
    simulate(model, tmp_path)
    means = shieldwall.load_model(tmp_path / "model.safetensors", model=model)[0].running_mean
    assert means.tolist() == pytest.approx(TRAIN[0].mean(axis=0), abs=0.1)


@pytest.mark.parametrize("before", [keeping_its_features, lambda net, inputs: net.body(inputs).squeeze()])
def test_moon_takes_a_model_that_keeps_or_squeezes_its_features(before):
    assert simulate(with_body(before), **MOON)["clean_accuracy"] == 1


def test_a_sparse_embedding_is_trained_by_any_optimiser():
    model = with_body(lambda net, inputs: net.body(inputs.argmax(dim=1)), nn.Embedding(WIDTH, WIDTH, sparse=True))
    assert simulate(model, training={"optimizer": "adamw", "learning_rate": 0.1, "epochs": 5})["clean_accuracy"] == 1


def test_a_regression_may_squeeze_its_one_output(tmp_path):
    model = Net(after=lambda _, outputs: outputs[:, :1].squeeze())
    job = document(regression={"range": [0, 1]}, training={"learning_rate": 0.2, "batch_size": 8, "epochs": 10})
    del job["classes"]
    data = (TRAIN[0], TRAIN[0][:, 0])
    shieldwall.simulate(job, data=[data], test_data=data, model=model, out=tmp_path)
    answers = shieldwall.load_model(tmp_path / "model.safetensors", model=model)(torch.from_numpy(TEST[0]))
    torch.testing.assert_close(answers, torch.from_numpy(TEST[0][:, :1]), atol=0.1, rtol=0)


def test_a_body_under_no_grad_is_trained_unless_it_is_attacked():
    model = with_body(without_gradient)
    assert simulate(model)["clean_accuracy"] == 1
    with pytest.raises(InputError, match="evaluation.attack needs the gradient of the input.*to null"):
        simulate(model, **ATTACKED)
    with pytest.raises(InputError, match="adversarial needs the gradient of the input"):
        simulate(model, adversarial={"radius": 0.1})
    inputs, labels = map(torch.from_numpy, TEST)
    with pytest.raises(InputError, match="An attack needs the gradient"):
        loss_gradient(model, inputs, labels, task_of(load_job(document())).attack_goal())


class ForgetsToReturn(Net):
    def train(self, mode=True):
        super().train(mode)


class NeedsAMask(Net):
    def forward(self, inputs, mask):
        return self.head(inputs * mask)


def locked():
    (model := Net()).lock = threading.Lock()
    return model


REFUSED = {
    "Net is a class": lambda: Net,
    "its type is OrderedDict": lambda: Net().state_dict(),
    "TorchScript": lambda: torch.jit.trace(nn.Linear(WIDTH, CLASSES), torch.rand(1, WIDTH)),
    "cannot be copied": locked,
    "return self": ForgetsToReturn,
    "cannot take an input.*'mask'": NeedsAMask,
    "'body.weight' is lazy": lambda: with_body(lambda _, inputs: inputs, nn.LazyLinear(2)),
    "no gradient for any parameter": lambda: Net(after=lambda _, logits: logits.detach()),
    "in eval mode, on a batch of one": lambda: Net(after=lambda _, logits: logits.squeeze().log_softmax(dim=1)),
    "in training, on a batch of two": lambda: Net(after=lambda net, logits: logits.T if net.training else logits),
    "in training.*inplace": lambda: Net(after=lambda _, logits: logits.sigmoid().mul_(2)),
    "where evaluation.attack takes the gradient": lambda: Net(lambda _, inputs: inputs.sub_(0.5)),
    "lack a row for each": lambda: Net(after=lambda _, logits: logits.mean(dim=0).expand(3, -1)),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("words", REFUSED)
def test_a_model_that_cannot_do_the_job_is_refused_before_anything_is_written(words, tmp_path):
    with pytest.raises(InputError, match=words):
        simulate(REFUSED[words](), tmp_path / "out", **ATTACKED)
    assert not (tmp_path / "out").exists()


def test_an_own_task_is_tried_on_what_the_model_gives_in_training():
    data = (TRAIN[0], TRAIN[0][:, 0])
    with pytest.raises(InputError, match="fails in training"):
        shieldwall.simulate(
            document(), data=[data], test_data=data, model=SHAPES["tuple in training"](), task=Quantiles()
        )


@contextlib.contextmanager
def in_double_precision():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu"), in_double_precision]
)
@pytest.mark.parametrize("model", [None, shuffling()], ids=["built in", "own"])
def test_the_callers_mode_changes_no_byte_of_the_model(mode, model, tmp_path):
    def trained(name):
        metrics = simulate(model, tmp_path / name, **ATTACKED)["metrics"]
        return metrics, (tmp_path / name / "model.safetensors").read_bytes()

    with mode():
        found = trained("in the mode")
    assert found == trained("plain")


def test_a_model_that_was_made_in_inference_mode_is_trained():
    with torch.inference_mode():
        assert simulate(shuffling())["clean_accuracy"] == 1


def test_the_trials_leave_the_first_weights_as_the_seed_drew_them():
    job = load_job(document(**RECORD))
    own = factory.initial_weights(job, lambda spec, classes: factory.build(spec, classes))[1]
    assert own.tobytes() == factory.initial_weights(job)[1].tobytes()
