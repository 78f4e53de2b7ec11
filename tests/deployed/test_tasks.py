"""The other tasks on a real coordinator, measured at the sites and shown on its pages."""

import csv
import shutil

import httpx
import pytest

from fl_client.training.learner import TorchLearner
from fl_core.data.dataset import Dataset
from fl_core.job.files import load_job
from fl_core.learning.tasks import packages
from testbed.federation import InThisProcess
from testbed.tasks import EXAMPLES, install

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "metric", "title"),
    [("segmentation", "dice", "Dice"), ("survival", "c_index", "C-index"), ("own", "covered", "covered")],
)
def test_the_sites_figures_reach_the_api_the_page_and_the_csv(stopped, name, metric, title, tmp_path, monkeypatch):
    example = EXAMPLES[name]
    install(tmp_path / "package", monkeypatch, quantiles="testbed.tasks:Quantiles")
    data = Dataset.from_arrays(*example.arrays(100), source="made up")
    stopped.serve_in_thread(worker=InThisProcess(None)).run_sites(3, lambda _: TorchLearner(data))
    evaluation = {"where": "clients", "every": 1, "attack": {"radius": 0.05, "steps": 1}}
    keys = {"task": "quantiles"} if example.task else {}
    job = example.document(rounds=2, secure_aggregation={"group_size": 3}, evaluation=evaluation, **keys)
    view = stopped.finish(stopped.remote.submit(load_job(job)).id)
    assert list(view.metrics) == [metric, f"robust_{metric}", "training_loss"]
    assert stopped.remote.model(view.id, "best")

    # A job's pages outlive its task's package.
    shutil.rmtree(tmp_path / "package")
    packages._built.cache_clear()
    with httpx.Client(base_url=stopped.url, trust_env=False) as browser:
        browser.post("/login", data={"token": stopped.token("viewer")["secret"]})
        page = browser.get(f"/jobs/{view.id}").text
        assert f"{title}</span><b>{view.shown(metric)}" in page
        assert 'id="loss"' in page
        assert view.shown(f"robust_{metric}") in browser.get("/jobs").text
        *_, last = csv.DictReader(browser.get(f"/csv/jobs/{view.id}").content.decode("utf-8-sig").splitlines())
        assert float(last["metrics.training_loss"]) == pytest.approx(view.metrics["training_loss"])
