"""The cache of a frozen front's features, at a site with real files."""

import copy
import dataclasses
import shutil
import stat

import numpy as np
import pytest
import torch
from torch import nn

from fl_client.protocol.effects import Score, Train
from fl_client.protocol.policy import Policy
from fl_client.store import feature_files
from fl_client.training import learner as learner_module
from fl_client.training.fixed_time import Clock
from fl_client.training.learner import TorchLearner
from fl_client.training.records import Records
from fl_core.base.randomness import SecureRandom
from fl_core.data.dataset import Dataset
from fl_core.data.holdings import Holdings
from fl_core.data.readers import open_data
from fl_core.data.streamed import Streamed
from fl_core.data.tokeniser import Tokeniser
from fl_core.learning.algorithms.terms import Contrastive
from fl_core.learning.models import factory
from shieldwall.site.data import SiteData
from testbed import hub
from testbed.followed import following
from testbed.pictures import write_photos
from testbed.toy import RECORD_DP, dp_sgd_of, make_job

RECORDS = 50
FRONT = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 16)).requires_grad_(False)
MODEL = nn.Sequential(FRONT, nn.Dropout(0.2), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 2))


def build(spec, classes):
    return copy.deepcopy(MODEL)


def job_of(**sections):
    usual = {"model": {"name": "own", "input": [3, 8, 8]}, "training": {"steps": 2, "batch_size": 4}}
    return make_job(**usual | {"evaluation": {"attack": None}} | sections)


def work_of(job, weights=None, builder=build, **others):
    weights = factory.initial_weights(job, builder)[1] if weights is None else weights
    dp_sgd = dp_sgd_of(job, noise_multiplier=1e-3, sample_rate=0.1, steps=2)
    return Train(job, 1, 0, weights, 0, 0.1, dp_sgd, SecureRandom(bytes(32)), **others)


def write_arrays(path, seed=0):
    rng = np.random.default_rng(seed)
    np.savez(path, x=rng.integers(256, size=(RECORDS, 3, 8, 8), dtype=np.uint8), y=np.arange(RECORDS) % 2)
    return path


@dataclasses.dataclass
class Site:
    data: object
    cache: object
    images_read: list

    def start(self):
        return TorchLearner(SiteData(self.data).read(self.cache, Policy())[0], build=build, clock=None)

    def reads(self, work, learner=None):
        """How many of its images go through the front in that round."""
        self.images_read.clear()
        self.update = (learner or self.start()).train(work, lambda: False)
        return sum(self.images_read)

    @property
    def files(self):
        return list(self.cache.glob("features/*"))


@pytest.fixture
def site(tmp_path, monkeypatch):
    site, inputs = Site(write_arrays(tmp_path / "data.npz"), tmp_path / "cache", []), Records.inputs

    def counted(records, rows):
        site.images_read.append(len(rows) * (len(records.input_shape) == 3))
        return inputs(records, rows)

    monkeypatch.setattr(Records, "inputs", counted)
    return site


@pytest.mark.parametrize("sections", [{}, {"privacy": RECORD_DP}, {"training": {"algorithm": "moon"}}], ids=str)
def test_the_update_and_the_tally_are_those_of_the_whole_model(site, sections, monkeypatch):
    job = job_of(evaluation={"where": "clients", "attack": None}, **sections)
    weights = work_of(job).weights
    previous = weights + 0.1 * (np.arange(len(weights)) < 100).astype(np.float32)
    terms = (Contrastive(1, 0.5, previous),) * (job.training.algorithm == "moon")

    def results():
        learner = site.start()
        update = learner.train(work_of(job, terms=terms), lambda: False)
        return update, learner.score(Score(job, 1, 0, weights, 0), lambda: False)

    cached = results()
    assert len(site.files) == 1
    monkeypatch.setattr(learner_module, "cut_of", lambda *_: None)
    whole = results()
    assert np.abs(whole[0]).max() > 1e-3
    np.testing.assert_allclose(cached[0], whole[0], atol=1e-6)
    np.testing.assert_allclose(cached[1], whole[1], atol=1)


def test_under_dp_every_record_is_run_before_any_is_sampled_and_never_again(site):
    job, learner = job_of(privacy=RECORD_DP), site.start()
    shapes = set()

    def note_shape(layer, given):
        if isinstance(layer, nn.Conv2d):
            shapes.add(given[0].shape)

    learner.profile(job)
    work = work_of(job)
    with nn.modules.module.register_module_forward_pre_hook(note_shape):
        learner.derive(job, work.weights, lambda: False)
    assert (sum(site.images_read), len(shapes - {(1, 3, 8, 8)})) == (RECORDS, 1)
    assert [site.reads(work, learner), site.reads(work, learner)] == [0, 0]


def test_features_outlive_a_restart_and_serve_another_job_on_the_same_front(site):
    assert [site.reads(work_of(job)) for job in (job_of(), job_of(), job_of(privacy=RECORD_DP))] == [RECORDS, 0, 0]
    (file,) = site.files
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]


def test_other_frozen_weights_another_framing_or_another_file_are_run_again(site):
    work, learner = work_of(job_of()), site.start()
    site.reads(work, learner)
    moved, refrozen = work.weights.copy(), work.weights.copy()
    moved[0] += 1
    refrozen[-1] += 1
    assert [site.reads(work_of(job_of(), own), learner) for own in (moved, refrozen)] == [0, RECORDS]
    assert site.reads(work_of(job_of(images={"window": [0, 100]}))) == RECORDS
    write_arrays(site.data, seed=1)
    assert (site.reads(work), len(site.files)) == (RECORDS, 1)


def test_only_a_new_photo_is_run_and_a_withdrawn_one_leaves_the_disk(site, tmp_path):
    site.data = write_photos(tmp_path / "photos", {"red": 10, "blue": 10})
    work = work_of(job_of(classes=["red", "blue"]))
    assert site.reads(work) == 20
    size = site.files[0].stat().st_size
    write_photos(site.data, {"red": 1}, first=500)
    assert site.reads(work) == 1
    shutil.rmtree(site.data / "blue")
    write_photos(site.data, {"blue": 1}, first=600)
    assert (site.reads(work), [file.stat().st_size for file in site.files]) == (1, [size * 12 // 20])

    next((site.data / "red").iterdir()).unlink()
    site.reads(work_of(job_of(classes=["red", "blue"], images={"augment": True})))
    assert site.files == []


def test_what_a_crash_or_a_bad_disk_leaves_is_used_as_far_as_it_is_sound(site):
    work = work_of(job_of())
    site.reads(work)
    expected, (file,) = site.update, site.files
    content = bytearray(file.read_bytes())
    content[30] ^= 1
    file.write_bytes(content[: len(content) * 30 // RECORDS + 5])
    assert site.reads(work) == 1 + RECORDS - 30
    np.testing.assert_allclose(site.update, expected, atol=1e-7)


def test_a_record_is_no_hit_for_being_like_another(site):
    """The coordinator could stop the work half way, and time the rest."""
    np.savez(site.data, x=np.zeros((RECORDS, 3, 8, 8), np.uint8), y=np.arange(RECORDS) % 2)
    work, learner = work_of(job_of()), site.start()
    learner.derive(work.job, work.weights, lambda: sum(site.images_read) > 0)
    done = sum(site.images_read)
    assert 0 < done == RECORDS - site.reads(work) < RECORDS


def test_a_changed_file_is_run_ahead_of_the_round_but_not_for_a_job_that_is_over(site):
    work = work_of(job_of(rounds=2))
    learner = following(SiteData(site.data), site.cache, build=build)

    def reads_after_a_change(seed):
        write_arrays(site.data, seed)
        site.images_read.clear()
        learner.look()
        return sum(site.images_read)

    learner.derive(work.job, work.weights, lambda: False)
    assert (reads_after_a_change(1), site.reads(work, learner)) == (RECORDS, 0)
    learner.expect(job_of(rounds=3))
    assert reads_after_a_change(2) == 0
    learner.train(dataclasses.replace(work, version=1), lambda: False)
    assert reads_after_a_change(3) == 0


def test_the_cache_keeps_to_its_limit_and_training_goes_on_without_it(site, monkeypatch, caplog):
    work = work_of(job_of())
    site.reads(work)
    expected, size = site.update, site.files[0].stat().st_size
    monkeypatch.setattr(feature_files, "MAX_BYTES", 2 * size)
    for step in (1, 2, 3):
        site.reads(work_of(job_of(), work.weights + step))
    assert len(site.files) == 2
    monkeypatch.setattr(feature_files, "MAX_BYTES", size - 1)
    assert (site.reads(work), "Features are not cached" in caplog.text) == (8, True)
    np.testing.assert_allclose(site.update, expected, atol=1e-6)


@pytest.mark.parametrize("sections", [{"adversarial": {"radius": 0.1}}, {"images": {"augment": True}}], ids=str)
def test_nothing_is_cached_where_the_input_changes(site, sections):
    assert (site.reads(work_of(job_of(**sections))) > 0, site.files) == (True, [])


def test_a_reader_is_never_cached(site):
    pixels = np.zeros((3, 8, 8), np.float32)
    data = Dataset(Streamed(lambda _: pixels, np.arange(RECORDS), pixels.shape, is_live=True), np.arange(RECORDS) % 2)
    learner = TorchLearner(Holdings(data, features_folder=site.cache / "features"), build=build, clock=None)
    assert (site.reads(work_of(job_of()), learner), site.files) == (8, [])


@pytest.mark.parametrize("width", [9, 33, 127])
def test_one_more_record_cannot_move_the_features_of_the_others(width):
    torch.manual_seed(0)
    front = nn.Sequential(nn.Linear(16, width), nn.Tanh(), nn.Linear(width, width), nn.Sigmoid(), nn.Linear(width, 10))
    model = nn.Sequential(front.requires_grad_(False), nn.Linear(10, 2))
    job, inputs = make_job(model={"name": "own", "input": [16]}), torch.rand(41, 16).numpy()

    def features(rows):
        learner = TorchLearner(Dataset(rows, np.arange(len(rows)) % 2), build=lambda *_: copy.deepcopy(model))
        learner.derive(job, factory.initial_weights(job, learner._build)[1], lambda: False)
        return learner.carried.derived.features[0]

    np.testing.assert_array_equal(features(inputs)[1:], features(inputs[1:]))


class LetterClock(Clock):
    """A tick for each letter that is tokenised."""

    seconds = 0.0

    def now(self):
        return self.seconds

    def wait_until(self, moment, busywork=None):
        self.seconds = max(self.seconds, moment)


def test_short_texts_take_as_long_to_tokenise_as_long_ones(model_hub, tmp_path, monkeypatch):
    clock, tokens = LetterClock(), Tokeniser._tokens

    def counted(tokeniser, text):
        clock.seconds += len(text)
        return tokens(tokeniser, text)

    monkeypatch.setattr(Tokeniser, "_tokens", counted)
    job, times = hub.hub_job("bert", privacy=RECORD_DP), []
    weights = factory.initial_weights(job)[1]
    for text in ("help", "where is my card " * 1000):
        (tmp_path / "rows.csv").write_text("question,topic\n" + f"{text},card\n" * RECORDS)
        clock.seconds = 0.0
        TorchLearner(open_data(tmp_path / "rows.csv").train, clock=clock).derive(job, weights, lambda: False)
        times.append(clock.seconds)
    assert RECORDS < times[0] == times[1]


def test_ngpas_graph_runs_on_cached_features_and_gives_what_the_whole_model_does(tmp_path, monkeypatch):
    data = SiteData(write_arrays(tmp_path / "labelled.npz"), aux_data=write_arrays(tmp_path / "unlabelled.npz", 1))
    job = job_of(rounds=9, ngpa={"graph": {}})

    def update(job):
        learner = TorchLearner(data.read(tmp_path / "cache", Policy())[0], build=build, clock=None)
        return learner.train(dataclasses.replace(work_of(job), version=5), lambda: False), learner.carried.derived

    cached, derived = update(job)
    assert [len(part) for part in derived.features] == [RECORDS, 0, RECORDS]
    assert np.abs(cached - update(job_of(rounds=9))[0]).max() > 1e-3
    monkeypatch.setattr(learner_module, "cut_of", lambda *_: None)
    np.testing.assert_allclose(cached, update(job)[0], atol=1e-5)
