import numpy as np
import pytest

from fl_core.base.metrics import Metric
from fl_server.records.scores import Score, best_of
from fl_server.store import schema
from fl_server.store.database import open_database, writing
from fl_server.store.jobs import JobStore
from testbed.toy import make_job, zero_model


@pytest.mark.parametrize("better", ["higher", "lower"])
@pytest.mark.parametrize("noised", [False, True])
@pytest.mark.parametrize("adversarial", [None, {"radius": 0.1}])
def test_the_store_chooses_as_the_simulator_does_after_every_score(tmp_path, better, noised, adversarial):
    database, job, rng = open_database(tmp_path), make_job(adversarial=adversarial), np.random.default_rng(0)
    jobs, scores = JobStore(database, tmp_path), []
    jobs.add("job", job, zero_model())
    assert jobs.models.best("job", job) is None

    def metric(name):
        # Coarse, so that there are ties.
        value, reach = rng.integers(8, size=2) / 8
        return Metric(name, value, better, (value - reach / 2, value + reach / 4) if noised else None)

    for version in range(1, 25):
        scores.append(Score(version, tuple(map(metric, ("main", "other", "robust_main")))))
        with writing(database) as db:
            db.execute(
                schema.checkpoints.insert().values(job_id="job", version=version, model_sha256="", history_sha256="")
            )
        jobs.models.add_score("job", scores[-1])
        assert jobs.models.best("job", job) == best_of(scores, job).version
