"""All that a user's model holds either travels and is saved, or is refused by its name."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

import shieldwall
from fl_client.protocol.effects import Score, Train
from fl_client.training.learner import TorchLearner
from fl_core.base.errors import InputError
from fl_core.base.randomness import SecureRandom
from fl_core.data.dataset import Dataset
from fl_core.data.holdings import Holdings
from fl_core.job.files import load_job
from fl_core.learning.models import factory, flat
from fl_core.vectors.model_file import serialise_model
from testbed import own_models
from testbed.own_models import CLASSES, RECORD, TRAIN, WIDTH, Net, accuracy, document, shuffling, simulate
from testbed.toy import dp_sgd_of, make_job

CLIENT = {"privacy": {"unit": "client", "noise_multiplier": 1}}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def checked(model, /, **sections):
    return factory.build_checked(load_job(document(**sections)), lambda *_: model)


def with_every_type(persistent):
    types = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float64]
    buffers = {f"drawn_{place}": torch.randint(2, (40,)).to(dtype) for place, dtype in enumerate(types)}
    buffers |= {
        "order": torch.randperm(WIDTH),
        "largest": torch.tensor(2**24),
        "empty": torch.zeros(0, dtype=torch.long),
        "turns": torch.randn(4, dtype=torch.complex64),
        "expanded": torch.randperm(WIDTH).expand(3, -1),
        "computed": torch.randn(4, requires_grad=True) * 2,
        "wants_a_gradient": torch.randn(4, requires_grad=True),
    }
    return Net(lambda net, x: x[:, net.order], persistent=persistent, **buffers)


@pytest.mark.parametrize("persistent", [True, False])
def test_a_buffer_of_any_type_is_in_the_file_as_it_was_drawn(persistent, tmp_path):
    model = with_every_type(persistent)
    summary = simulate(model, tmp_path)
    loaded = shieldwall.load_model(tmp_path / "model.safetensors", model=with_every_type(persistent))
    torch.testing.assert_close(dict(loaded.named_buffers()), dict(model.named_buffers()), rtol=0, atol=0)
    assert (summary["parameters"], summary["clean_accuracy"], accuracy(loaded)) == (CLASSES * (WIDTH + 1), 1, 1)


@pytest.mark.parametrize(
    "sections",
    [
        {},
        RECORD,
        {"compression": {"density": 0.5}},
        {"training": {"algorithm": "scaffold", "learning_rate": 2, "epochs": 9}},
    ],
    ids=["plain", "dp", "sparse", "scaffold"],
)
def test_a_mask_of_minus_infinity_is_not_taken_for_divergence(sections, tmp_path):
    summary = simulate(shuffling(), tmp_path, **sections)
    loaded = shieldwall.load_model(tmp_path / "model.safetensors", model=shuffling())
    assert (summary["status"], accuracy(loaded), loaded.mask[-1]) == ("completed", 1, -torch.inf)


def test_features_that_are_cached_come_from_the_buffers_that_were_sent():
    def make(*_):
        model = Net(lambda net, x: net.body(x[:, net.order]), order=torch.randperm(WIDTH))
        model.body = nn.Linear(WIDTH, WIDTH).requires_grad_(False)
        return model

    job = load_job(document(training={"learning_rate": 1, "batch_size": len(TRAIN[1])}))
    weights = factory.initial_weights(job, make)[1]
    learner = TorchLearner(Dataset(*TRAIN), build=make, clock=None)
    update = learner.train(Train(job, 1, 0, weights, 0, None, None, SecureRandom()), lambda: False)
    flat.load_weights(model := make(), weights)
    nn.functional.cross_entropy(model(torch.from_numpy(TRAIN[0])), torch.from_numpy(TRAIN[1])).backward()
    assert learner.carried.derived.features
    np.testing.assert_allclose(update, -torch.cat([own.grad.flatten() for own in model.head.parameters()]), atol=1e-6)


def test_tied_weights_are_trained_once_and_stay_tied(tmp_path):
    def tied():
        model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, CLASSES))
        model[2].weight = model[0].weight
        return model

    summary = simulate(tied(), tmp_path)
    loaded = shieldwall.load_model(tmp_path / "model.safetensors", model=tied())
    assert (summary["parameters"], accuracy(loaded), loaded[2].weight is loaded[0].weight) == (64 + 16 + 27, 1, True)


def instance_normed():
    norm = nn.InstanceNorm1d(1, track_running_stats=True, momentum=0.5)
    return nn.Sequential(nn.Unflatten(1, (1, WIDTH)), norm, nn.Flatten(), nn.Linear(WIDTH, CLASSES))


def test_instance_norms_statistics_come_to_be_the_datas(tmp_path):
    simulate(instance_normed(), tmp_path)
    norm = shieldwall.load_model(tmp_path / "model.safetensors", model=instance_normed())[1]
    wanted = (TRAIN[0].mean(), TRAIN[0].var(axis=1, ddof=1).mean())
    assert (norm.running_mean.item(), norm.running_var.item()) == pytest.approx(wanted, rel=0.1)


def test_instance_norms_statistics_are_refused_where_they_cannot_be_shared():
    with pytest.raises(InputError, match=r"statistics of layer '1' \(InstanceNorm1d\) would leave without noise"):
        checked(instance_normed(), **CLIENT)
    with pytest.raises(InputError, match="'1.running_mean' changes.*track_running_stats=False"):
        checked(instance_normed(), model={"name": "mlp", "input": [WIDTH], "batch_norm": "group_norm"})


def doing(change, **buffers):
    def before(net, inputs):
        change(net, inputs.detach())
        return inputs

    return Net(before, **buffers)


def with_a_frozen_codebook():
    model = doing(lambda net, x: net.kept.data.add_(x.mean()))
    model.kept = nn.Parameter(torch.zeros(1), requires_grad=False)
    return model


CHANGING = {
    "counter": lambda: doing(lambda net, _: net.training and net.kept.add_(1), kept=torch.tensor(0)),
    "flag": lambda: doing(lambda net, _: net.kept.data.fill_(True), kept=torch.tensor(False)),
    "mean": lambda: doing(
        lambda net, x: net.kept.data.lerp_(x.mean(0), 0.1), kept=torch.zeros(WIDTH), persistent=False
    ),
    "in eval": lambda: doing(lambda net, x: net.training or net.kept.add_(x.sum()), kept=torch.zeros(())),
    "same so far": lambda: doing(lambda net, x: net.kept.clamp_(min=x.max()), kept=torch.ones(())),
    "replaced": lambda: doing(lambda net, x: setattr(net, "kept", net.kept.maximum(x.max())), kept=torch.ones(())),
    "made late": lambda: doing(lambda net, x: setattr(net, "kept", x.mean(0)), kept=None),
    "frozen parameter": with_a_frozen_codebook,
}


@pytest.mark.parametrize("sections", [{}, RECORD, CLIENT], ids=["plain", "record", "client"])
@pytest.mark.parametrize("make", CHANGING.values(), ids=CHANGING)
def test_state_that_changes_as_the_model_runs_is_refused_by_name(make, sections):
    with pytest.raises(InputError, match="'kept' changes as the model runs"):
        factory.build_checked(load_job(document(**sections)), lambda *_: make())


@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_spectral_norm_is_refused_by_its_vector(norm):
    with pytest.raises(InputError, match=r"the buffer '0\..*_u' changes.*weight_norm"):
        simulate(nn.Sequential(norm(nn.Linear(WIDTH, CLASSES))))


class WithExtraState(Net):
    def get_extra_state(self):
        return {"threshold": 0.5}


def with_attribute(name, make, model=None):
    model = model or Net()
    setattr(model, name, make(model))
    return model


def cooling(net, logits):
    net.steps += net.training
    return logits / (1 + net.steps)


UNSENDABLE = {
    "'_extra_state' is in its state_dict": WithExtraState,
    "'keys' holds a whole number beyond": lambda: Net(keys=torch.tensor([2**24 + 1])),
    "'huge' holds a value that is too large": lambda: Net(huge=torch.tensor(1e300, dtype=torch.float64)),
    "'edges' is sparse": lambda: Net(edges=torch.eye(3).to_sparse()),
    "'turn' is complex": lambda: with_attribute("turn", lambda _: nn.Parameter(torch.ones(2, dtype=torch.cfloat))),
    "'back' and 'head.weight' are two": lambda: with_attribute("back", lambda net: nn.Parameter(net.head.weight.T)),
    "attribute 'steps' changes": lambda: with_attribute("steps", lambda _: 0, Net(after=cooling)),
}


@pytest.mark.parametrize("words", UNSENDABLE)
def test_state_that_cannot_travel_is_refused_by_name(words):
    with pytest.raises(InputError, match=words):
        simulate(UNSENDABLE[words]())


def test_an_installed_model_that_draws_a_plain_attribute_is_refused(tmp_path, monkeypatch):
    own_models.install(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="attribute 'order' differs each time"):
        factory.checked_layout(load_job(document(model={"name": "drawn", "input": [WIDTH]})))


def test_an_object_with_a_plain_tensor_is_warned_of_and_loads_only_with_the_same_values(tmp_path):
    model = own_models.with_a_drawn_attribute()
    (warning,) = simulate(model, tmp_path)["warnings"]
    assert "'order' is neither a parameter nor a buffer" in warning
    assert accuracy(shieldwall.load_model(tmp_path / "model.safetensors", model=model)) == 1
    with pytest.raises(InputError, match="answers differently. The file lacks 'order'"):
        shieldwall.load_model(tmp_path / "model.safetensors", model=own_models.with_a_drawn_attribute())


def test_an_object_is_not_taken_for_the_named_model_that_has_the_same_tensors(tmp_path):
    job = load_job(document())
    model = nn.Sequential(*(nn.ReLU() if isinstance(own, nn.Tanh) else own for own in factory.of_job(job)))
    assert flat.layout_of(model) == factory.checked_layout(job)
    simulate(model, tmp_path)
    path = tmp_path / "model.safetensors"
    with pytest.raises(InputError, match="answers differently"):
        shieldwall.load_model(path)
    scoring = make_job(kind="evaluate", classes=CLASSES, model=document()["model"] | {"init": str(path)})
    with pytest.raises(InputError, match="answers differently"):
        factory.initial_weights(scoring)


def test_a_file_without_integer_buffers_still_loads_and_says_which_it_lacks(tmp_path, caplog):
    model = Net(order=torch.arange(WIDTH))
    layout = flat.layout_of(model)
    released = dataclasses.replace(layout, tensors=layout.tensors[:-1])
    (path := tmp_path / "model.safetensors").write_bytes(
        serialise_model(load_job(document()), released, np.ones(released.size, np.float32))
    )
    loaded = shieldwall.load_model(path, model=model)
    assert (loaded.head.bias.tolist(), loaded.order.tolist()) == ([1] * CLASSES, list(range(WIDTH)))
    assert "lacks the buffer 'order'" in caplog.text


def test_a_librarys_indices_and_batch_norms_counter_stay_out_of_the_layout():
    model = factory.of_job(make_job(model={"name": "timm/test_resnet", "input": [3, 8, 8]}))
    layout = flat.layout_of(model)
    model.backbone.register_buffer("indices", torch.arange(4))
    assert flat.layout_of(model) == layout
    assert "0.num_batches_tracked" not in flat.tensors_of(nn.Sequential(nn.BatchNorm1d(2)))


def test_a_file_loads_whatever_is_frozen_and_names_a_tensor_that_does_not_fit(tmp_path):
    simulate(Net(order=torch.arange(2)), tmp_path)
    path = tmp_path / "model.safetensors"
    frozen = Net(order=torch.arange(2))
    frozen.head.weight.requires_grad_(False)
    assert accuracy(shieldwall.load_model(path, model=frozen)) == 1
    misfits = {
        "the model lacks 'order'": Net(),
        r"'order' is \[2\] there, and \[3\] here": Net(order=torch.arange(3)),
        "the file lacks 'scale'": Net(order=torch.arange(2), scale=torch.ones(1)),
    }
    for words, model in misfits.items():
        with pytest.raises(InputError, match=words):
            shieldwall.load_model(path, model=model)


# Under record-level DP


def gated(gate):
    return with_attribute("gate", lambda _: gate, Net(lambda net, x: x - net.gate * x.mean(dim=0)))


def test_dp_refuses_a_path_between_records_behind_a_gate_that_starts_shut():
    with pytest.raises(InputError, match="mixes the records"):
        checked(gated(nn.Parameter(torch.zeros(()))), **RECORD)


def test_dp_refuses_a_model_that_mixes_records_only_when_a_site_scores_it():
    model = Net(lambda net, x: x if net.training else x - x.mean(dim=0))
    checked(model, **RECORD)
    with pytest.raises(InputError, match="mixes the records"):
        checked(model, **RECORD, evaluation={"where": "clients", "attack": None})


def test_dp_refuses_a_parameter_into_which_a_pass_writes_the_data():
    model = doing(lambda net, x: net.training and net.head.bias.data.add_(x.mean()))
    with pytest.raises(InputError, match="mixes the records|'head.bias' changes"):
        checked(model, **RECORD)


def test_dp_refuses_a_model_that_cannot_be_tried_with_other_values():
    model = Net(lambda net, x: x @ torch.linalg.cholesky(net.covariance), covariance=torch.eye(WIDTH))
    checked(model)
    with pytest.raises(InputError, match="fails when it is tried with made-up weights.*positive-definite"):
        checked(model, **RECORD)


def private_update(make, inputs, change_weights=lambda weights: weights):
    job = load_job(document(**RECORD))
    weights = change_weights(factory.initial_weights(job, lambda *_: make())[1])
    dp_sgd = dp_sgd_of(job, noise_multiplier=1, sample_rate=1, steps=3)
    work = Train(job, 1, 0, weights, 0, None, dp_sgd, SecureRandom(bytes(32)))
    learner = TorchLearner(Dataset(inputs, TRAIN[1]), build=lambda *_: make())
    return learner.train(work, lambda: False)


def test_a_site_refuses_a_flag_from_the_coordinator_that_would_mix_its_records():
    def make():
        return Net(lambda net, x: x - net.centres * x.mean(dim=0), centres=torch.tensor(False))

    assert private_update(make, TRAIN[0]).any()
    with pytest.raises(InputError, match="mixes the records"):
        private_update(make, TRAIN[0], lambda weights: np.append(weights[:-1], np.float32(1)))


def remembering_white(remembers=True):
    """No made-up record has an input of exactly 1."""

    def before(net, inputs):
        shifted = inputs + net.seen
        if remembers and (inputs == 1).any():
            net.seen = net.seen + 1
        return shifted

    return Net(before, seen=torch.zeros(()))


WITH_WHITE = np.concatenate([np.ones((1, WIDTH), np.float32), TRAIN[0][1:]])


def test_a_buffer_that_only_one_record_changes_reaches_no_other_records_gradient():
    forgetful = private_update(lambda: remembering_white(remembers=False), WITH_WHITE)
    np.testing.assert_array_equal(private_update(remembering_white, WITH_WHITE), forgetful)


def test_a_simulation_names_a_buffer_that_only_real_records_change():
    with pytest.raises(InputError, match="'seen' changes as the model runs"):
        shieldwall.simulate(document(), data=[(WITH_WHITE, TRAIN[1])], test_data=TRAIN, model=remembering_white())


def test_a_buffer_that_only_one_record_makes_reaches_no_other_records_gradient():
    def make(remembers=True):
        def before(net, inputs):
            shifted = inputs if net.seen is None else inputs + net.seen
            if remembers and (inputs == 1).any():
                net.seen = torch.ones(())
            return shifted

        return Net(before, seen=None)

    forgetful = private_update(lambda: make(remembers=False), WITH_WHITE)
    np.testing.assert_array_equal(private_update(make, WITH_WHITE), forgetful)


def test_a_buffer_that_only_one_record_changes_reaches_no_other_records_count():
    job = load_job(document(**RECORD, evaluation={"where": "clients", "attack": None}))
    weights = factory.initial_weights(job, lambda *_: remembering_white())[1]
    held_out = Dataset(np.concatenate([WITH_WHITE] * 4), np.concatenate([TRAIN[1]] * 4))

    def tally(*, remembers):
        learner = TorchLearner(Holdings(Dataset(*TRAIN), held_out), build=lambda *_: remembering_white(remembers))
        return learner.score(Score(job, 1, 0, weights, 0, True), lambda: False)

    np.testing.assert_array_equal(tally(remembers=True), tally(remembers=False))
