import dataclasses

import numpy as np
import pytest

from fl_core.base.errors import InputError
from fl_core.learning.evaluation import HeldOut, metrics_of
from fl_core.learning.models import factory
from fl_core.learning.tasks.table import task_of
from shieldwall.trained.at_home.fitting import Trial, best_of, fit
from shieldwall.trained.at_home.schedules import Schedule, baseline_schedule
from shieldwall.trained.at_home.solo import Setting
from testbed.tasks import EXAMPLES

SHORT = Schedule(rounds=4, steps_a_round=15, batch_size=32, stops_early=True)


def fitted(job, data):
    return fit(Setting(job, factory.initial_weights(job)[1], SHORT, seed=0), data)


@pytest.mark.parametrize("rate", [100, 0.002])
def test_a_rate_that_suits_only_the_federation_does_not_weaken_a_site(rate, caplog):
    example = EXAMPLES["regression"]
    job = example.job(model={"name": "linear", "input": [1, 8, 8]}, training={"learning_rate": rate})
    found = fitted(job, example.data(500))
    model = factory.finished(factory.of_job(job), found.weights, task_of(job).output_range)
    (error,) = metrics_of(model, HeldOut.of_job(example.data(200, seed=1), job), job)
    assert (error.value < 0.01, 0.005 < found.learning_rate < 0.2, "diverged" in caplog.text) == (True, True, False)


def test_training_that_always_diverges_is_refused():
    example = EXAMPLES["regression"]
    job = example.job(model={"name": "linear", "input": [1, 8, 8]}, training={"learning_rate": 1e5})
    with pytest.raises(InputError, match="diverges even at"):
        fitted(job, example.data(20))


def test_shared_batch_statistics_are_learnt():
    example = EXAMPLES["classification"]
    job = example.job(model={"name": "torchvision/resnet18", "input": [3, 8, 8]})
    layout, first = factory.initial_weights(job)
    one_step = Schedule(rounds=1, steps_a_round=1, batch_size=4, stops_early=False)
    data = example.data(4).framed(job.framing)
    one_person = dataclasses.replace(data, people=np.zeros(4, int))
    weights = fit(Setting(job, first, one_step, seed=0), one_person).weights
    shared = slice(layout.parameters, layout.moving)
    assert layout.statistics
    assert np.mean(weights[shared] != first[shared]) > 0.9


def test_the_main_metric_overrules_the_loss_only_on_enough_records():
    calm, keen = Trial(0, 1, loss=0.4, main_metric=0.80), Trial(1, 1, loss=0.5, main_metric=0.83)
    task = task_of(EXAMPLES["classification"].job())
    assert (best_of([calm, keen], task, 100), best_of([calm, keen], task, 10_000)) == (calm, keen)


@pytest.mark.parametrize(
    ("training", "records_a_round"),
    [
        ({"epochs": 2}, [2000, 6000]),
        ({"steps": 40, "batch_size": 10}, [400, 400]),
        ({"steps": 1, "sample_rate": 0.5}, [500, 1500]),
    ],
)
def test_a_baseline_passes_over_as_many_records_as_its_sites_do_in_the_job(training, records_a_round):
    job = EXAMPLES["classification"].job(rounds=50, training=training)
    for sites, wanted in (([1000], records_a_round[0]), ([1000, 3000], sum(records_a_round))):
        schedule = baseline_schedule(job, sites)
        assert 1 <= schedule.rounds * schedule.steps_a_round * schedule.batch_size / (50 * wanted) < 1.2


def test_a_job_that_is_short_for_the_sake_of_its_budget_does_not_cut_a_site_short():
    schedule = baseline_schedule(EXAMPLES["classification"].job(training={"steps": 1, "batch_size": 1000}), [300])
    assert (schedule.rounds * schedule.steps_a_round, schedule.batch_size) == (200, 60)
