import numpy as np
import pytest
from scipy import stats

from fl_core.learning.tallies.gauge import Assessed
from fl_core.learning.tasks.table import task_of
from shieldwall.trained.at_home.intervals import estimates
from testbed.tasks import EXAMPLES

# Its only metric is accuracy, which keeps many repeats quick.
TOKENS = task_of(EXAMPLES["next_token"].job())
REGRESSION = task_of(EXAMPLES["regression"].job())


def accuracy(is_right, units=None):
    logits = np.eye(3)[1 - np.asarray(is_right, int)]
    units = np.arange(len(logits)) if units is None else units
    return estimates(TOKENS, Assessed(logits, np.zeros(len(logits), int)), units)["accuracy"]


def squared_error(errors):
    return estimates(REGRESSION, Assessed(errors[:, None], np.zeros(len(errors))), np.arange(len(errors)))["mse"]


@pytest.mark.parametrize("right", [0, 60, 95, 100])
def test_an_accuracy_has_wilsons_interval(right):
    wilson = stats.binomtest(right, 100).proportion_ci(method="wilson")
    assert accuracy(np.arange(100) < right).interval == pytest.approx(tuple(wilson), abs=0.003)


def test_a_difference_of_means_has_the_interval_of_the_paired_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 80))
    paired = stats.ttest_rel(first**2, second**2).confidence_interval()
    assert squared_error(first).interval_of_gain_over(squared_error(second)) == pytest.approx(tuple(paired))


@pytest.mark.parametrize("records", [12, 40, 600])
def test_two_equal_models_are_seldom_told_apart(records):
    draws = np.random.default_rng(0).random((300, 2, records)) < 0.7
    verdicts = [accuracy(first).verdict_against(accuracy(second)) for first, second in draws]
    assert verdicts.count("cannot_tell") >= 0.93 * len(draws)


def test_pairing_finds_a_difference_that_the_two_intervals_hide():
    first, second = (accuracy(np.arange(200) < right) for right in (130, 120))
    assert first.interval[0] < second.value < first.value < second.interval[1]
    assert (first.verdict_against(second), second.verdict_against(first)) == ("better", "worse")


def test_a_lower_error_is_the_better_one():
    errors = np.random.default_rng(0).normal(size=100)
    assert squared_error(errors).verdict_against(squared_error(2 * errors)) == "better"


def test_copies_of_a_persons_record_settle_nothing_more():
    first, second = (np.arange(30) < right for right in (24, 20))
    people = np.repeat(np.arange(30), 20)
    assert accuracy(first[people]).verdict_against(accuracy(second[people])) == "better"
    assert accuracy(first[people], people).verdict_against(accuracy(second[people], people)) == "cannot_tell"
    assert accuracy(first[people], people).interval == pytest.approx(accuracy(first).interval)


def test_a_handful_of_records_gives_no_interval_and_no_verdict():
    right, wrong = accuracy([True] * 9), accuracy([False] * 9)
    assert (right.interval, right.verdict_against(wrong)) == (None, "cannot_tell")


def test_a_perfect_sensitivity_on_two_patients_claims_no_interval():
    labels = (np.arange(40) < 2).astype(int)
    task = task_of(EXAMPLES["classification"].job())
    found = estimates(task, Assessed(np.eye(2)[labels], labels), np.arange(40))
    assert (found["sensitivity"].value, found["sensitivity"].interval) == (1, None)
