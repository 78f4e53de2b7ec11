import pytest

from fl_core.base.errors import InputError
from fl_core.job.files import load_job
from fl_core.review.advice import advise, require_workable
from shieldwall.simulation.conditions import Conditions, Dropouts
from testbed.toy import job_document, make_job, names, run

ROBUST = job_document(rounds=40, aggregation={"rule": "trimmed_mean", "trim": 1}, clients={"minimum": 12})


def test_six_flaky_sites_are_told_settings_that_finish_the_job():
    with pytest.raises(InputError, match="(?s)too few groups.*Recommended: With --set"):
        require_workable(load_job(ROBUST), 6, 0.2)
    advice = advise(load_job(ROBUST), 6, 0.2)
    job = load_job(ROBUST, advice.settings)
    result = run(job, 6, Dropouts(job, dict.fromkeys(names(100), Conditions(dropout=0.2))))
    assert (job.masked, "poisoning" in advice.gives_up, result.model.version) == (True, True, 40)
    assert 40 / len(result.rounds) == pytest.approx(advice.round_success, abs=0.15)


def test_a_fleet_that_can_keep_its_robust_rule_keeps_it():
    job = make_job(aggregation={"rule": "trimmed_mean", "trim": 1}, secure_aggregation={"group_size": 3})
    advice = advise(job, 12, 0.1)
    assert (advice.group_sizes, advice.gives_up) == ([4, 4, 4], None)


def test_a_job_that_does_well_gets_no_advice():
    assert advise(load_job(ROBUST), 24, 0.05) is None
