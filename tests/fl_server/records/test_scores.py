import pytest

from fl_core.base.metrics import Metric
from fl_server.records.scores import Measured, Score, best_of
from testbed.toy import make_job


@pytest.mark.parametrize(("better", "best"), [("higher", 3), ("lower", 2)])
def test_the_best_model_goes_by_any_metrics_own_direction_and_a_tie_to_the_later(better, best):
    scores = [Score(version, (Metric("own", value, better),)) for version, value in enumerate([0.9, 0.1, 0.1, 0.9])]
    assert best_of(scores, make_job()).version == best


def test_robust_accuracy_counts_only_if_the_job_trains_for_it():
    scores = [
        Score(version, (Metric("accuracy", clean, "higher"), Metric("robust_accuracy", robust, "higher")))
        for version, (clean, robust) in enumerate([(0.9, 0.1), (0.8, 0.5)])
    ]
    assert [best_of(scores, make_job(adversarial=own)).version for own in (None, {"radius": 0.1})] == [0, 1]


def test_a_record_from_before_metrics_had_names_gains_them():
    old = Measured.model_validate_json('{"clean_accuracy": 0.5, "robust_accuracy": 0.25, "mse": null}')
    assert old.metrics == {"accuracy": 0.5, "robust_accuracy": 0.25}
    assert old.phrases() == ["clean 50.0%", "robust 25.0%"]


def test_a_metric_without_a_wording_is_shown_under_its_name():
    assert Measured().measured_as([Metric("mae", 0.123456, "lower")]).main_cell() == "mae 0.1235"


@pytest.mark.parametrize(("last", "best"), [((0.81, (0.7, 0.92)), 1), ((0.5, (0.4, 0.6)), 0)])
def test_an_earlier_model_is_the_best_only_if_it_leads_by_more_than_the_noise(last, best):
    figures = [(0.92, (0.8, 1.0)), last]
    scores = [
        Score(at, (Metric("accuracy", value, "higher", interval),)) for at, (value, interval) in enumerate(figures)
    ]
    assert best_of(scores, make_job()).version == best
    assert Measured().measured_as(scores[0].metrics).phrases() == ["clean 92.0% (80.0% to 100.0%)"]
