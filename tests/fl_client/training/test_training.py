import numpy as np
import pytest
import torch
from torch import nn

from fl_client.protocol.effects import Train
from fl_client.training.learner import TorchLearner
from fl_core.base.errors import InputError
from fl_core.base.randomness import SecureRandom
from fl_core.data.dataset import Dataset
from fl_core.learning.dp import private_gradient
from fl_core.learning.models import factory, flat
from fl_core.review.feasibility import require_feasible
from fl_core.wire.messages import Plan
from fl_server.protocol.global_model import GlobalModel
from testbed.toy import RECORD_DP, dp_sgd_of, make_clients, make_job, names, run

RNG = np.random.default_rng(0)
DATA = Dataset.from_arrays(RNG.random((40, 4)), np.arange(40) % 4 == 0, source="test")


def update_of(job, data=DATA, build=factory.build):
    dp_sgd = dp_sgd_of(job, noise_multiplier=1, sample_rate=0.5, steps=2)
    task = Train(job, 1, 0, factory.initial_weights(job)[1], 0, None, dp_sgd, SecureRandom(bytes(32)))
    return TorchLearner(data, build=build).train(task, lambda: False)


def with_room_for(records, error=torch.cuda.OutOfMemoryError):
    def refuse(_, inputs):
        if len(inputs[0]) > records:
            raise error

    def build(spec, classes):
        (model := factory.build(spec, classes)).register_forward_pre_hook(refuse)
        return model

    return build


@pytest.mark.parametrize("privacy", [None, RECORD_DP], ids=["plain", "dp"])
@pytest.mark.parametrize(
    "error",
    [
        torch.cuda.OutOfMemoryError(),
        RuntimeError('NVML_SUCCESS == r INTERNAL ASSERT FAILED at "c10/cuda/CUDACachingAllocator.cpp":838'),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
    ids=["gpu", "jetson", "cublas"],
)
def test_running_out_of_memory_costs_time_and_leaves_the_update_as_it_was(privacy, error):
    job = make_job(privacy=privacy, training={"batch_size": 20})
    np.testing.assert_allclose(update_of(job, build=with_room_for(6, error)), update_of(job), atol=1e-6)
    with pytest.raises(InputError, match="on one record"):
        update_of(job, build=with_room_for(0, error))


@pytest.mark.parametrize("weights", ["balanced", [1, 3], {"1": 3}])
def test_a_class_weight_of_three_is_like_three_copies(weights):
    copies = DATA.take(np.concatenate([np.arange(40), *[np.flatnonzero(DATA.y)] * 2]))
    training = {"batch_size": 100, "steps": 3}
    weighted = update_of(make_job(training=training | {"class_weights": weights}))
    np.testing.assert_allclose(weighted, update_of(make_job(training=training), copies), atol=1e-6)


def normed(spec, classes):
    return nn.Sequential(nn.BatchNorm1d(4, momentum=0.5), nn.Linear(4, 300), nn.Linear(300, classes))


def federate(job):
    learners = {name: TorchLearner(DATA, build=normed) for name in names(4)}
    first = GlobalModel.initial(*factory.initial_weights(job, normed))
    return first, run(job, make_clients(4, learners=learners), model=first)


def test_shared_statistics_come_to_be_the_datas_through_masks_and_compression():
    job = make_job(rounds=6, training={"batch_size": 40, "steps": 3}, compression={"density": 0.05})
    _, result = federate(job)
    flat.load_weights(model := factory.of_job(job, normed), result.model.weights)
    np.testing.assert_allclose(model[0].running_mean, DATA.x.mean(axis=0), atol=0.01)
    np.testing.assert_allclose(model[0].running_var, DATA.x.var(axis=0, ddof=1), rtol=0.05)


@pytest.mark.field_report("Flower 1060", "Flower 4345", "NVFlare 1718")
@pytest.mark.parametrize(("algorithm", "optimiser"), [("fedavg", "adam"), ("fednova", "sgd"), ("scaffold", "sgd")])
def test_batch_norms_buffers_are_kept_from_the_optimiser_and_the_algorithm(algorithm, optimiser):
    training = {"batch_size": 40, "steps": 3, "algorithm": algorithm}
    job = make_job(rounds=6, training=training, aggregation={"server_optimizer": optimiser})
    first, result = federate(job)
    flat.load_weights(model := factory.of_job(job, normed), result.model.weights)
    np.testing.assert_allclose(model[0].running_var, DATA.x.var(axis=0, ddof=1), rtol=0.05)
    np.testing.assert_allclose(model[0].running_mean, DATA.x.mean(axis=0), atol=0.01)
    assert (first.layout.statistics, model[0].num_batches_tracked.dtype) == (8, torch.int64)


@pytest.mark.parametrize(
    ("mode", "records", "batch_size", "sizes"),
    [
        ("shared", 26, 12, [12, 12, 12]),
        ("shared", 5, 12, [5]),
        ("group_norm", 26, 12, [12, 12, 2]),
    ],
)
def test_batch_norm_never_trains_on_the_few_records_that_are_left_over(mode, records, batch_size, sizes):
    job = make_job(model={"name": "own", "input": [4], "batch_norm": mode}, training={"batch_size": batch_size})
    work = Train(job, 1, 0, factory.initial_weights(job, normed)[1], 0, None, None, SecureRandom())
    passes = []

    def watched(spec, classes):
        (model := normed(spec, classes)).register_forward_pre_hook(lambda _, given: passes.append(given[0]))
        return model

    TorchLearner(DATA.take(np.arange(records)), build=watched).train(work, lambda: False)
    assert (list(map(len, passes)), len(torch.cat(passes).unique(dim=0))) == (sizes, records)


def test_frozen_values_travel_once_and_never_change():
    job = make_job(rounds=3, model={"name": "mlp", "input": [4], "trainable": "head"}, evaluation={"where": "clients"})
    first, result = federate(job)
    head = first.layout.parameters
    sizes = [len(plan.values) // 4 for plan in result.sent(Plan, "c00")]
    assert (head, first.layout.size > 2000, sizes) == (602, True, [first.layout.size, head, head, head])
    changed = first.weights != result.model.weights
    assert (changed[:head].any(), changed[first.layout.moving :].any()) == (True, False)


@pytest.mark.parametrize("radius", [None, 0.1])
def test_the_inputs_gradient_is_tried_for_rounding_whenever_an_attack_takes_it(radius, monkeypatch):
    monkeypatch.setattr(private_gradient, "loss_gradient", lambda _, inputs, targets, goal: torch.rand_like(inputs))
    job, sizes = make_job(privacy=RECORD_DP, adversarial=radius and {"radius": radius}), set()
    monkeypatch.setattr(
        private_gradient.PrivateGradient, "add", lambda gradient, *_: sizes.add(gradient.micro_batch_size)
    )
    dp_sgd = dp_sgd_of(job, noise_multiplier=1, sample_rate=0.5)
    task = Train(job, 1, 0, factory.initial_weights(job)[1], 0, radius, dp_sgd, SecureRandom(bytes(32)))
    TorchLearner(DATA).train(task, lambda: False)
    assert sizes == {1 if radius else 32}


@pytest.mark.parametrize("privacy", [None, RECORD_DP], ids=["plain", "dp"])
def test_adamw_takes_adams_step_on_the_gradient_that_sgd_is_given_and_decays_apart_from_it(privacy):
    def one_step(**training):
        job = make_job(training={"steps": 1, "learning_rate": 0.01, **training}, privacy=privacy)
        dp_sgd = dp_sgd_of(job, noise_multiplier=1, sample_rate=0.5, steps=1)
        work = Train(job, 1, 0, factory.initial_weights(job)[1], 0, None, dp_sgd, SecureRandom(bytes(32)))
        return work.weights, TorchLearner(DATA).train(work, lambda: False)

    weights, descent = one_step(learning_rate=1)
    _, by_adamw = one_step(optimizer="AdamW", weight_decay=0.5)
    np.testing.assert_allclose(by_adamw, 0.01 * (descent / (np.abs(descent) + 1e-8) - 0.5 * weights), atol=1e-5)


@pytest.mark.parametrize("training", [{"algorithm": "fednova"}, {"algorithm": "scaffold"}, {"momentum": 0.9}])
def test_adamw_is_refused_with_what_assumes_sgd(training):
    with pytest.raises(InputError, match="sgd"):
        require_feasible(make_job(training={"optimizer": "adamw", **training}))
