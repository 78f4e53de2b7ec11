"""Daemons whose data, policy, packages and disk change under them."""

import dataclasses
import resource
import shutil
import sys
import threading

import pytest

from fl_client.protocol.participant import CANNOT_READ
from fl_client.runtime import said
from fl_client.runtime.daemon import Daemon
from fl_client.runtime.datasets import Datasets
from fl_client.store import kept_model
from fl_client.training import learner as learner_module
from fl_client.training.learner import TorchLearner
from fl_core.base.errors import StorageError
from fl_core.learning.models import factory
from shieldwall.simulation.network import CONSENTING
from shieldwall.site.data import SiteData
from testbed.federation import ToyWorker, Turnstile, eventually
from testbed.followed import following, write_rows
from testbed.pictures import write_photos
from testbed.toy import PARAMETERS, RECORD_DP, ToyLearner, make_job

ALONE = {"secure_aggregation": None, "evaluation": {"attack": None}}
OWN_MODEL = """
from torch import nn

def make(input_shape, classes):
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, classes))
"""


@pytest.fixture(autouse=True)
def soon(monkeypatch):
    monkeypatch.setattr(said, "_LONGEST_PAUSE_SECONDS", 0)


class AnyLayout(TorchLearner):
    """The toy coordinator has the model as one tensor."""

    def _profile(self, job):
        return dataclasses.replace(super()._profile(job), layout_digest=b"")


class RealLayout(ToyWorker):
    def first_model(self, job, init_file=None):
        return factory.initial_weights(job)


class Site:
    """One daemon, whose files nothing watches. It notes how many records each round was trained on."""

    def __init__(self, federation, **paths):
        self.federation = federation
        self.folder = federation.join("site")
        self.trained_on = []
        self.after_round = {}
        self.learners = {
            name: following(SiteData(path, name=name), self.folder.cache, learner=self._learner)
            for name, path in paths.items()
        }
        data = Datasets(self.learners)
        self.daemon, self.errors = federation.run_daemon(
            self.folder, policy=CONSENTING, learner=data, data=data, prepare=lambda job: data.of(job).prepare(job)
        )
        eventually(self.cards)

    def _learner(self, holdings, **options):
        learner = AnyLayout(holdings, **options)

        def train(work, stopped):
            self.trained_on.append(len(holdings.train))
            update = AnyLayout.train(learner, work, stopped)
            self.after_round.pop(work.round, lambda: None)()
            return update

        learner.train = train
        return learner

    def cards(self):
        return {
            card["name"]: card["records"] for own in self.federation.remote.get("/clients") for card in own["cards"]
        }

    def submit(self, **sections):
        return self.federation.remote.submit(make_job(**ALONE, **sections)).id

    @property
    def charges(self):
        return len(self.folder.ledger().charges())


def refused(federation, job_id, words):
    eventually(lambda: words in (federation.remote.job(job_id).waiting_for or ""), 30)


def completes(federation, job_id):
    return federation.finish(job_id).status == "completed"


def test_a_file_that_is_replaced_in_a_job_counts_from_the_very_next_round_and_none_is_lost(federation, tmp_path):
    site = Site(federation, default=write_rows(tmp_path / "rows.npz"))
    site.after_round[1] = lambda: write_rows(tmp_path / "rows.npz", 12)
    job_id = site.submit(rounds=3)
    assert (completes(federation, job_id), site.trained_on, site.cards()) == (True, [20, 12, 12], {"default": 12})
    assert [record.status for record in federation.remote.rounds(job_id)] == ["committed"] * 3


def test_a_file_that_is_removed_in_a_job_costs_nothing_more_until_it_is_back(federation, tmp_path):
    site = Site(federation, default=write_rows(tmp_path / "rows.npz"))
    site.after_round[1] = (tmp_path / "rows.npz").unlink
    job_id = site.submit(rounds=2)
    refused(federation, job_id, f"refused by site: {CANNOT_READ}")
    assert (site.trained_on, site.charges, site.cards()) == ([20], 1, {"default": 0})
    write_rows(tmp_path / "rows.npz", 12)
    assert (completes(federation, job_id), site.trained_on, site.charges) == (True, [20, 12], 2)


def test_a_round_that_closes_while_the_files_are_read_is_not_paid_for(federation, tmp_path, monkeypatch):
    site = Site(federation, default=write_rows(tmp_path / "rows.npz"))
    go_on, read = threading.Event(), SiteData.read
    federation.callback(go_on.set)
    monkeypatch.setattr(SiteData, "read", lambda *given: go_on.wait() and read(*given))
    site.after_round[1] = lambda: write_rows(tmp_path / "rows.npz", 12)
    job_id = site.submit(rounds=2, clients={"deadline_seconds": 1})
    eventually(lambda: site.trained_on)
    refused(federation, job_id, "site to prepare their data")
    go_on.set()
    assert (completes(federation, job_id), site.trained_on, site.charges) == (True, [20, 12], 2)
    assert [record.status for record in federation.remote.rounds(job_id)] == ["committed", "abandoned", "committed"]


def test_a_job_that_is_declined_while_its_plan_waits_for_the_files_gets_no_round(federation, tmp_path, monkeypatch):
    def declining(*given):
        site.folder.inbox().decide(job_id, is_approved=False)
        return read(*given)

    # As if it were too busy ever to be idle.
    monkeypatch.setattr(Daemon, "_idle", lambda _: None)
    site, read = Site(federation, default=write_rows(tmp_path / "rows.npz")), SiteData.read
    monkeypatch.setattr(SiteData, "read", declining)
    site.after_round[1] = lambda: write_rows(tmp_path / "rows.npz", 12)
    job_id = site.submit(rounds=2)
    eventually(lambda: len(federation.remote.rounds(job_id)) == 2 and site.cards() == {"default": 12}, 30)
    eventually(lambda: federation.remote.rounds(job_id)[1].status in ("committed", "abandoned"), 30)
    assert (site.trained_on, site.charges) == ([20], 1)


def test_one_data_set_is_withdrawn_between_jobs_and_the_other_is_still_served(federation, tmp_path):
    site = Site(federation, heart=write_rows(tmp_path / "heart.npz"), lungs=write_rows(tmp_path / "lungs.npz", 12))
    assert completes(federation, site.submit(dataset="heart"))
    (tmp_path / "heart.npz").unlink()
    refused(federation, site.submit(dataset="heart"), CANNOT_READ)
    assert completes(federation, site.submit(dataset="lungs"))
    assert (site.trained_on, site.cards()) == ([20, 12], {"heart": 0, "lungs": 12})


def test_no_new_job_is_trained_from_the_cache_of_photos_that_were_moved_away(stopped, tmp_path):
    federation = stopped.serve_in_thread(worker=RealLayout(PARAMETERS))
    site = Site(federation, default=write_photos(tmp_path / "photos", {"red": 3, "blue": 3}))
    job = {"classes": ["red", "blue"], "model": {"name": "mlp", "input": [3, 4, 4]}}
    assert (completes(federation, site.submit(**job)), len(list(site.folder.cache.rglob("*.sqlite")))) == (True, 1)
    (tmp_path / "photos").rename(tmp_path / "away")
    refused(federation, job_id := site.submit(**job), CANNOT_READ)
    assert (site.trained_on, list(site.folder.cache.rglob("*.sqlite"))) == ([6], [])
    (tmp_path / "away").rename(tmp_path / "photos")
    assert (completes(federation, job_id), site.trained_on) == (True, [6, 6])


def test_a_sites_control_variate_leaves_its_disk_when_the_job_ends(federation):
    federation.run_sites(1)
    assert completes(federation, federation.remote.submit(make_job(**ALONE, training={"algorithm": "scaffold"})).id)
    eventually(lambda: (kept := kept_model.kept(federation.root / "c00" / "cache")) and kept.own_control is None, 30)


def test_a_sites_control_variate_leaves_a_disk_that_is_full(federation, monkeypatch):
    def failing(*_):
        raise StorageError("The disk is full.")

    federation.run_sites(1, turnstile := Turnstile())
    cache = federation.root / "c00" / "cache"
    turnstile.allowed = 1
    job_id = federation.remote.submit(make_job(**ALONE, rounds=2, training={"algorithm": "scaffold"})).id
    eventually(lambda: (kept := kept_model.kept(cache)) and kept.own_control is not None, 30)
    monkeypatch.setattr(kept_model, "write_atomically", failing)
    federation.remote.cancel(job_id)
    eventually(lambda: (kept := kept_model.kept(cache)) is None or kept.own_control is None, 30)


def test_a_wrong_file_that_is_put_right_ends_the_refusal_at_once(federation, tmp_path, monkeypatch):
    monkeypatch.setattr(said.Said, "due", lambda *_: [])
    site = Site(federation, default=write_rows(tmp_path / "rows.npz", width=5))
    # The job fits another site, which is away, or the coordinator would turn it down.
    federation.join("other")
    job_id = site.submit(clients={"deadline_seconds": 1})
    refused(federation, job_id, "The data's records are [5]")
    write_rows(tmp_path / "rows.npz")
    site.learners["default"].look()
    assert completes(federation, job_id)
    # The short deadline ends the wait for the other site, and a busy machine may miss it.
    *missed, _ = federation.remote.rounds(job_id)
    assert {fault.reason for record in missed for fault in record.faults} <= {"deadline"}
    assert site.charges == len(missed) + 1


def test_a_model_that_is_installed_ends_the_refusal(federation, tmp_path, monkeypatch):
    (packages := tmp_path / "packages").mkdir()
    monkeypatch.syspath_prepend(packages)
    site = Site(federation, default=write_rows(tmp_path / "rows.npz"))
    job_id = site.submit(model={"name": "late-net", "input": [4]})
    refused(federation, job_id, "'late-net' is not installed")
    (packages / "late_net.py").write_text(OWN_MODEL)
    (info := tmp_path / "late-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: late\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[shieldwall.models]\nlate-net = late_net:make\n")
    shutil.move(info, packages)
    assert completes(federation, job_id)
    del sys.modules["late_net"]


def test_a_cache_that_cannot_be_written_costs_no_round_and_is_tried_again(federation, tmp_path, monkeypatch):
    def failing(*_):
        raise StorageError("The disk is full.")

    site = Site(federation, default=write_rows(tmp_path / "rows.npz"))
    with monkeypatch.context() as patch:
        patch.setattr(learner_module, "prepare", failing)
        job_id = site.submit()
        refused(federation, job_id, CANNOT_READ)
    assert (completes(federation, job_id), len(federation.remote.rounds(job_id))) == (True, 1)


def test_a_refusal_that_only_a_round_can_lift_is_not_tried_again(federation, tmp_path):
    class OtherRelease(ToyLearner):
        def profile(self, job):
            return dataclasses.replace(super().profile(job), layout_digest=b"other")

    ((daemon, _),) = federation.run_sites(1, OtherRelease).values()
    job_id = federation.remote.submit(make_job(**ALONE)).id
    refused(federation, job_id, "has other tensors here")
    tries, due = [], daemon._answering._said.due
    daemon._answering._said.due = lambda now: tries.extend(offers := due(now)) or offers
    eventually(lambda: len(tries) > 2)
    assert len(federation.remote.rounds(job_id)) == 1


def test_a_daemon_that_is_to_take_a_new_policy_finishes_its_round_and_is_called_to_no_other(federation):
    ((daemon, errors),) = federation.run_sites(1, turnstile := Turnstile()).values()
    job_id = federation.remote.submit(make_job(**ALONE, rounds=2)).id
    eventually(lambda: daemon.vitals().phase == "training")
    daemon.stop_between_rounds()
    turnstile.allowed = 2
    daemon.thread.join()
    refused(federation, job_id, "not connected")
    assert ([record.status for record in federation.remote.rounds(job_id)], errors) == (["committed"], [])


def test_no_round_begins_under_a_policy_whose_file_has_changed(federation):
    folder = federation.join("site")
    daemon, errors = federation.run_daemon(
        folder, policy=CONSENTING, is_policy_current=lambda: not folder.ledger().charges()
    )
    federation.wait_for_clients(1)
    federation.remote.submit(make_job(**ALONE, rounds=2))
    daemon.thread.join(30)
    assert (daemon.thread.is_alive(), len(folder.ledger().charges()), errors) == (False, 1, [])


@pytest.mark.slow
def test_one_process_outlives_a_strict_policy_a_lost_file_and_a_full_disk(stopped, tmp_path):
    federation = stopped.serve_in_thread(worker=RealLayout(PARAMETERS))
    folder, remote = federation.join("site"), federation.remote
    data, policy, log = write_rows(tmp_path / "rows.npz"), tmp_path / "policy.yaml", []
    policy.write_text("lifetime_epsilon: 1")
    given = ("--client-dir", folder.path, "--data", data, "--policy", policy)
    process = federation.spawn("shieldwall", "client", "run", *given, stderr=-1, text=True)
    threading.Thread(target=lambda: [log.append(line) for line in process.stderr], daemon=True).start()
    federation.wait_for_clients(1)

    def client():
        return remote.get("/clients")[0]

    job_id = remote.submit(make_job(**ALONE, privacy=RECORD_DP)).id
    refused(federation, job_id, "over the site's cap of 1")
    data.rename(tmp_path / "away")
    eventually(lambda: [card["records"] for card in client()["cards"]] == [0])
    policy.write_text("lifetime_epsilon: 5")
    eventually(lambda: [own["lifetime_epsilon"] for own in remote.get("/privacy")] == [5])
    refused(federation, job_id, CANNOT_READ)

    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
    (tmp_path / "away").rename(data)
    eventually(lambda: any("until it can write again" in line for line in log))
    assert folder.ledger().charges() == []
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert (completes(federation, job_id), len(folder.ledger().charges())) == (True, 1)
    process.terminate()
    assert process.wait() == 0
