import dataclasses

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from fl_client.protocol.effects import Train
from fl_client.training.learner import TorchLearner
from fl_core.base.errors import InputError
from fl_core.base.randomness import SecureRandom
from fl_core.data.dataset import Dataset
from fl_core.data.holdings import Holdings
from fl_core.learning.few_samples import additions, ngpa, pirf
from fl_core.learning.models import factory, flat
from fl_core.review.feasibility import require_feasible
from fl_core.vectors.model_file import serialise_model
from testbed.toy import RECORD_DP, make_job

RNG = np.random.default_rng(0)
DATA = Dataset.from_arrays(RNG.random((12, 1, 8, 8)), np.arange(12) % 2, source="test").with_sensitive(
    np.arange(12) % 3, source="test"
)
UNLABELLED = Dataset.from_arrays(RNG.random((9, 1, 8, 8)), np.zeros(9), source="test")
CNN = {"name": "cnn-small", "input": [1, 8, 8], "hidden": 8}
TERMS = {
    "pirf": ("adversary", "private_head", "independence", "jacobian", "reconstruction", "kl"),
    "ngpa": ("propagation", "alignment", "leakage", "entropy", "gradient", "teacher"),
}
READY = {"pirf": {}, "ngpa": {"warm_up": 0, "confidence": 0}}
EVERYTHING = {key: {**dict.fromkeys(terms, 0.1), **READY[key], "attention": True} for key, terms in TERMS.items()}


def job_with(**sections):
    return make_job(**{"model": CNN, "training": {"steps": 1}, **sections})


def update_of(job, learner=None, version=0):
    task = Train(job, 1, version, factory.initial_weights(job)[1], 0, None, None, SecureRandom())
    return (learner or TorchLearner(Holdings(DATA, unlabelled=UNLABELLED))).train(task, lambda: False)


def only(key, **weights):
    return job_with(**{key: {**dict.fromkeys(TERMS[key], 0), **READY[key], **weights}})


@pytest.mark.parametrize(
    ("key", "term"), [(key, term) for key, terms in TERMS.items() for term in terms if term != "private_head"]
)
def test_eq_11_14_18_26_30_and_33_add_each_term_by_its_weight(key, term):
    least, more, most = (update_of(only(key, **{term: weight})) for weight in (100, 200, 300))
    assert np.abs(more - least).max() > 1e-4
    np.testing.assert_allclose(most - more, more - least, atol=1e-3 * np.abs(more - least).max())


def test_ngpa_without_its_terms_or_its_images_is_plain_training():
    plain = update_of(job_with())
    np.testing.assert_allclose(update_of(only("ngpa")), plain, atol=1e-7)
    np.testing.assert_allclose(update_of(job_with(ngpa=READY["ngpa"]), TorchLearner(DATA)), plain, atol=1e-7)


def test_eq_8_and_9_predict_from_the_task_code_and_the_model_holds_nothing_private():
    model = factory.of_job(job_with(pirf={"task_code": 3, "private_code": 5})).eval()
    shapes = {name: shape for name, shape in flat.layout_of(model).tensors if name.startswith("10.")}
    assert {name: shape for name, shape in shapes.items() if name.endswith("weight")} == {
        "10.weight": (2, 3),
        "10.addition.mean.weight": (3, 8),
        "10.addition.spread.weight": (3, 8),
    }
    found = additions.read(model, torch.rand(4, 1, 8, 8), 2)
    torch.testing.assert_close(found.code, model[10].addition.mean(found.features))
    torch.testing.assert_close(found.logits, found.code @ model[10].weight.T + model[10].bias)


def test_the_private_heads_last_from_round_to_round_but_not_into_a_new_job():
    job, learner = job_with(pirf={}, training={"steps": 3}), TorchLearner(DATA)
    first = update_of(job, learner)
    assert not np.array_equal(update_of(job, learner, version=1), first)
    np.testing.assert_array_equal(update_of(job, learner), first)


def test_a_record_of_an_unknown_class_adds_nothing():
    labels, pixels = np.where(np.arange(12) < 3, 7, DATA.y), DATA.x.copy()
    pixels[:3] = 1
    updates = [
        update_of(
            job_with(**EVERYTHING),
            TorchLearner(Holdings(dataclasses.replace(DATA, x=x, y=labels), unlabelled=UNLABELLED)),
        )
        for x in (DATA.x, pixels)
    ]
    np.testing.assert_allclose(*updates, atol=1e-7)


@pytest.mark.parametrize("settings", [READY["ngpa"], {"graph": {}}], ids=["labels", "graph"])
@pytest.mark.parametrize("known", [0, 5])
def test_the_work_does_not_tell_how_many_records_are_of_the_jobs_classes(known, settings):
    def work(labels):
        learner = TorchLearner(Holdings(dataclasses.replace(DATA, y=labels), unlabelled=UNLABELLED))
        with FlopCounterMode(display=False) as counter:
            update = update_of(job, learner)
        return counter.get_total_flops(), update.any()

    sections = {"pirf": {}, "ngpa": settings, "privacy": {"unit": "client", "epsilon": 8}}
    job = job_with(**sections)
    assert work(np.where(np.arange(12) < known, DATA.y, 7)) == (work(DATA.y)[0], known > 0)


@pytest.mark.parametrize("batch_size", [1, 12])
def test_the_adversary_is_trained_and_felt_in_a_round_of_one_step(batch_size):
    def update(data):
        return update_of(job_with(pirf={}, training={"steps": 1, "batch_size": batch_size}), TorchLearner(data))

    rotated = dataclasses.replace(DATA, sensitive=np.sort(DATA.sensitive))
    assert np.abs(update(DATA) - update(rotated)).max() > 1e-3


def test_the_private_head_learns_the_attribute_and_never_teaches_it_to_the_shared_model():
    learners = [TorchLearner(DATA), TorchLearner(DATA)]
    updates = [update_of(only("pirf", private_head=weight), own) for weight, own in zip((0, 9), learners, strict=True)]
    np.testing.assert_array_equal(*updates)
    assert not np.array_equal(*(learner.carried.private_heads for learner in learners))


def test_ngpa_acts_in_a_job_of_one_round_on_one_image_with_shared_batch_norm():
    job = job_with(model={"name": "torchvision/resnet18", "input": [3, 32, 32]}, rounds=1, ngpa={})
    with_images, without = (
        TorchLearner(Holdings(DATA.take(slice(3)), unlabelled=own)) for own in (UNLABELLED.take([0]), None)
    )
    assert not np.array_equal(update_of(job, with_images), update_of(job, without))


def test_unlabelled_images_that_do_not_fit_are_the_sites_own_business(caplog):
    unfit = Dataset.from_arrays(RNG.random((2, 5)), np.zeros(2), source="test")
    learner = TorchLearner(Holdings(DATA, unlabelled=unfit))
    assert (learner.profile(job_with(ngpa={})).records, learner.prepared(job_with(ngpa={})).unlabelled) == (12, None)
    assert "has none that fit" in caplog.text


def test_a_head_is_kept_when_only_the_sampling_is_new(tmp_path):
    first = job_with(seed=1, pirf={"stochastic": False, "kl": 0})
    (path := tmp_path / "first.safetensors").write_bytes(serialise_model(first, *factory.initial_weights(first)))
    job, images = job_with(model={**CNN, "init": str(path)}, pirf={}), torch.rand(3, 1, 8, 8)
    started = factory.finished(factory.of_job(job), factory.initial_weights(job)[1], None)
    assert torch.equal(started(images), factory.load(path)(images))
    with pytest.raises(InputError, match="reads another width"):
        factory.initial_weights(job_with(model={**CNN, "init": str(path)}, pirf={"task_code": 3}))


def test_the_caps_hold_in_training(monkeypatch):
    released, shares, noised, propagated = [], [], pirf.noised, ngpa.propagated
    monkeypatch.setattr(pirf, "noised", lambda codes, noise: released.append(codes) or noised(codes, noise))
    monkeypatch.setattr(ngpa, "propagated", lambda own, *rest: shares.append(own) or propagated(own, *rest))
    settings = {**READY["ngpa"], "influence_cap": 0.4, "temperature": 0.01}
    update_of(job_with(pirf={"renyi_cap": 0.01}, ngpa=settings, training={"batch_size": 5}))
    assert [codes.square().sum(dim=1).mean().item() for codes in released] == pytest.approx([0.01] * 3)
    assert [own.square().sum(dim=1).max().item() for own in shares[:5]] == pytest.approx([0.4] * 5)


@pytest.mark.parametrize("name", ["timm/swin_tiny_patch4_window7_224", "torchvision/resnet18"])
def test_every_term_trains_a_librarys_backbone(name):
    job = job_with(model={"name": name, "input": [3, 32, 32]}, **EVERYTHING)
    update = update_of(job, TorchLearner(Holdings(DATA.take(slice(3)), unlabelled=UNLABELLED.take(slice(2)))))
    assert np.isfinite(update).all()
    assert np.mean(update != 0) > 0.1


def test_a_job_starts_from_a_plain_model_or_one_like_it_and_never_drops_what_was_added(tmp_path):
    def saved(job):
        (path := tmp_path / f"{bool(job.pirf)}.safetensors").write_bytes(
            serialise_model(job, *factory.initial_weights(job))
        )
        return path

    plain, full, images = saved(job_with(seed=1)), saved(job_with(seed=2, **EVERYTHING)), torch.rand(3, 1, 8, 8)
    for path, part in ((plain, "features"), (full, "logits")):
        job = job_with(model={**CNN, "init": str(path), "trainable": "head"}, **EVERYTHING)
        started = factory.finished(factory.of_job(job), factory.initial_weights(job)[1], None)
        assert torch.equal(*(getattr(additions.read(own, images, 2), part) for own in (started, factory.load(path))))
    with pytest.raises(InputError, match="the pirf and ngpa sections"):
        factory.initial_weights(job_with(model={**CNN, "init": str(full)}))


def test_a_site_without_the_attribute_refuses_to_pretend():
    learner = TorchLearner(dataclasses.replace(DATA, sensitive=None))
    with pytest.raises(InputError, match="needs a sensitive attribute"):
        learner.profile(job_with(pirf={}))
    assert learner.profile(job_with(pirf={"adversary": 0, "private_head": 0})).records == 12


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"pirf": {}, "privacy": RECORD_DP}, "depend on the others"),
        ({"ngpa": {}, "privacy": RECORD_DP}, "depend on the others"),
        ({"ngpa": {}, "model": {"name": "mlp", "input": [4]}}, "classifies images"),
        ({"pirf": {"stochastic": False}}, "kl: 0"),
        ({"pirf": {"noise": 0}}, "renyi_cap: null"),
        ({"ngpa": {"influence_cap": 0.1}}, "0.3334 or more"),
        ({"ngpa": {"attention": True}, "model": {"name": "mlp", "input": [1, 8, 8]}}, "last convolution"),
    ],
)
def test_what_cannot_work_is_refused(sections, words):
    with pytest.raises(InputError, match=words):  # noqa: PT012
        require_feasible(job := job_with(**sections))
        factory.build_checked(job)


@pytest.mark.parametrize("sections", [EVERYTHING, {"ngpa": {"graph": {}}}], ids=["terms", "graph"])
def test_the_learners_run_the_model_in_bfloat16_where_the_device_has_it(sections, monkeypatch):
    job, kinds = job_with(**sections), set()
    exact = update_of(job, version=5)
    autocast, convolve = torch.autocast, torch.nn.Conv2d._conv_forward

    def noting(*arguments):
        maps = convolve(*arguments)
        # The trial of the model has two or three records.
        kinds.update([maps.dtype] * (len(maps) > 3))
        return maps

    monkeypatch.setattr(torch, "autocast", lambda device, kind, **_: autocast(device, kind, cache_enabled=False))
    monkeypatch.setattr(torch.nn.Conv2d, "_conv_forward", noting)
    rough = update_of(job, version=5)
    assert (kinds, np.corrcoef(rough, exact)[0, 1] > 0.9) == ({torch.bfloat16}, True)


def test_a_graph_takes_none_of_the_other_terms_keys():
    with pytest.raises(InputError, match="teacher applies only to an ngpa without graph"):
        job_with(ngpa={"graph": {}, "teacher": 1})


def test_a_zero_head_starts_at_zero_and_the_rest_does_not():
    layout, weights = factory.initial_weights(job_with(model=CNN | {"zero_head": True}))
    assert [name for name, part in layout.split(weights).items() if "weight" in name and not part.any()] == [
        "10.weight"
    ]
