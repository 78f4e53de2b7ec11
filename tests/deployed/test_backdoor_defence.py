"""`backdoor_defence` and the evidence of the coordinator's data, with a real coordinator, worker and daemons."""

import threading

import pytest

import shieldwall
from fl_client.training.learner import TorchLearner
from fl_core.base.errors import InputError, ShieldwallError
from fl_core.data.holdings import Holdings
from fl_core.data.readers import read_data
from fl_core.job.files import load_job
from fl_core.learning.evaluation import HeldOut
from fl_server.protocol.coordinator import Coordinator
from fl_server.runtime.worker import Worker
from shieldwall.simulation.network import CONSENTING
from shieldwall.simulation.poisoners import poisoned_data
from shieldwall.simulation.poisonings import poisoning_of
from shieldwall.trained.backdoor import backdoor_success_rate
from testbed.backdoored import POISON, image_job, write_images
from testbed.federation import InThisProcess, eventually
from testbed.toy import RECORD_DP, names

pytestmark = pytest.mark.slow

POISONING = poisoning_of(POISON)


@pytest.fixture
def data(tmp_path):
    return str(write_images(tmp_path / "images.npz"))


def defended(**sections):
    return load_job(image_job(**{"backdoor_defence": {"passes": 1}, **sections}))


def run_sites(federation, data, policy=CONSENTING):
    """Two of the three train on backdoored records."""
    train = read_data(data).train
    for place, name in enumerate(names(3)):
        share = train.take(slice(place, None, 3))
        share = poisoned_data(POISONING, share, defended()) if place else share
        federation.run_daemon(federation.join(name), policy=policy, learner=TorchLearner(Holdings(share)))
    federation.wait_for_clients(3)


def success_of(federation, job_id, which, data):
    (path := federation.root / "downloaded").write_bytes(federation.remote.model(job_id, which))
    test = HeldOut.of_job(read_data(data).test, defended())
    return backdoor_success_rate(shieldwall.load_model(path), test, POISONING.trigger)


class Interrupted(Worker):
    """Its repair lasts until the coordinator stops."""

    def __init__(self, data):
        super().__init__(data)
        self.has_begun = threading.Event()

    def repair(self, job, model):
        self.has_begun.set()
        eventually(lambda: self._stopped)
        raise ShieldwallError("It has stopped.")


def test_a_repair_outlasts_restarts_and_its_model_is_the_one_that_everyone_gets(stopped, data):
    federation = stopped.serve_in_thread(worker=(worker := Interrupted(data)))
    remote = federation.remote
    run_sites(federation, data)
    job_id = remote.submit(defended(compression={"density": 0.5}, evaluation={"where": "clients"})).id
    assert worker.has_begun.wait(200)
    federation.stop_serving()

    federation.serve_in_thread(worker=InThisProcess(None))
    eventually(lambda: "--eval-data" in (remote.job(job_id).waiting_for or ""))
    with pytest.raises(InputError, match="Start it with --eval-data"):
        remote.submit(defended())
    assert federation.finish(remote.submit(load_job(image_job(rounds=1))).id).status == "completed"
    federation.stop_serving()

    federation.serve_in_thread(worker=Worker(data))
    view = federation.finish(job_id)
    assert (view.status, view.rounds_completed, view.repaired, view.best_version) == ("completed", 8, True, 9)
    assert (view.measured_version, view.clean_accuracy > 0.6, "the class '4'" in view.detail) == (9, True, True)
    assert success_of(federation, job_id, "latest", data) < 0.05 < 0.8 < success_of(federation, job_id, "8", data)
    repaired, before, *_ = remote.models(job_id)
    assert (repaired.repaired, before.repaired, before.scan.classes) == (True, False, ["4"])
    assert remote.get(f"/jobs/{job_id}/model-card")["model"]["sha256"] == repaired.sha256
    eventually(lambda: all(remote.job(job_id).delivered.values()))


def test_a_job_that_runs_out_of_budget_is_repaired_too_and_scored_on_other_records(stopped, data):
    federation = stopped.serve_in_thread(worker=InThisProcess(data))
    run_sites(federation, data, CONSENTING.model_copy(update={"lifetime_epsilon": 3.0}))
    privacy = RECORD_DP | {"epsilon": 2.2}
    federation.finish(federation.remote.submit(load_job(image_job(rounds=1, privacy=privacy))).id)
    view = federation.finish(federation.remote.submit(defended(rounds=8, privacy=privacy)).id)
    assert (view.status, view.repaired, 0 < view.rounds_completed < 8) == ("completed", True, True)
    assert view.detail.startswith("the privacy budget of")
    assert view.measured_version == view.rounds_completed + 1
    assert "less those set aside" in view.basis.data
    assert federation.remote.get(f"/jobs/{view.id}/model-card")["evaluation"]["records"] == 300


class Failing(InThisProcess):
    def repair(self, job, model):
        raise MemoryError


def test_a_job_whose_repair_fails_has_failed_and_gives_no_site_its_model(stopped, data):
    federation = stopped.serve_in_thread(worker=Failing(data))
    run_sites(federation, data)
    view = federation.finish(federation.remote.submit(defended(rounds=1)).id)
    assert (view.status, view.repaired, view.delivered) == ("failed", False, {})
    assert view.detail.startswith("backdoor_defence could not repair the model: MemoryError")
    protections = federation.remote.get(f"/jobs/{view.id}/model-card")["protections"]
    assert {own["name"]: own["on"] for own in protections}["Backdoor defence"] is False


def test_a_job_that_regroups_is_told_where_the_loss_on_the_coordinators_data_falls(stopped, data, monkeypatch):
    told = []
    monkeypatch.setattr(Coordinator, "take_descent", lambda self, *given: told.append(given))
    federation = stopped.serve_in_thread(worker=InThisProcess(data))
    train = read_data(data).train
    for place, name in enumerate(names(9)):
        learner = TorchLearner(Holdings(train.take(slice(place, None, 9))))
        federation.run_daemon(federation.join(name), policy=CONSENTING, learner=learner)
    masks = {"group_size": 3, "regroup": "every_round"}
    job = load_job(image_job(rounds=1, secure_aggregation=masks, aggregation={"rule": "median"}))
    job_id = federation.finish(federation.remote.submit(job).id).id
    ((version, descent),) = told
    step = federation.weights(job_id) - federation.weights(job_id, "0")
    assert (version, step @ descent > 0.3 * (step @ step * (descent @ descent)) ** 0.5) == (0, True)
