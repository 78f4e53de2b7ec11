import httpx

from fl_core.base.metrics import Metric
from fl_core.vectors.model_file import read_model
from testbed.federation import ToyWorker
from testbed.toy import PARAMETERS, make_job


class Measuring(ToyWorker):
    """The toy model's mean rises by a third of the way to 0.5 in each round, and is nearest to 0.27 after two."""

    def check_data(self):
        self.evaluation_data = "made up"

    def evaluate(self, job, model):
        return (Metric("mse", float(read_model(model).weights.mean() - 0.27) ** 2, "lower"),)


def test_a_regressions_error_is_stored_shown_and_picks_the_best_round(stopped):
    stopped.serve_in_thread(worker=Measuring(PARAMETERS)).run_sites(4)
    job = make_job(classes=None, regression={"range": [0, 1]}, rounds=3, evaluation={"every": 1})
    view, remote = stopped.finish(stopped.remote.submit(job).id), stopped.remote
    errors = [record.mse for record in remote.rounds(view.id)]
    assert (view.clean_accuracy, view.mse, min(errors)) == (None, errors[2], errors[1])
    assert view.metrics == {"mse": errors[2]}
    assert remote.model(view.id, "best") == remote.model(view.id, "2")
    with httpx.Client(base_url=stopped.url, trust_env=False) as browser:
        browser.post("/login", data={"token": stopped.token("viewer")["secret"]})
        assert f"Mean squared error</span><b>{view.mse:.4g}" in browser.get(f"/jobs/{view.id}").text
