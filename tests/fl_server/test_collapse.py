import math

import pytest

from fl_core.base.metrics import Metric
from fl_server.records.collapse import collapse_in, collapse_words, held_down_words, may_be_held_down
from fl_server.records.scores import Score
from testbed.toy import make_job

JOB = make_job(classes=10, rounds=30)


def scores(*values, name="accuracy", better="higher", error=None):
    return [
        Score(10 * place, (Metric(name, value, better, error and (value - error, value + error)),))
        for place, value in enumerate(values, 1)
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (scores(0.93, 0.6, 0.29), "its clean accuracy went from 93.0% in version 10 to 29.0% in version 30"),
        (scores(0.1, 0.11), "at 11.0% it is no better than guessing"),
        (scores(0.85, 0.5, name="auc"), "in version 20"),
        (scores(1, 5, name="mse", better="lower"), "in version 20"),
        (scores(1, math.inf, name="mse", better="lower"), "in version 20"),
    ],
)
def test_a_collapse_is_put_in_words_that_can_be_found_again(given, expected):
    words = collapse_words(given, JOB)
    assert expected in words
    assert collapse_in(f"the budget ran out; {words}; another doubt") == words


@pytest.mark.parametrize(
    "given",
    [
        [],
        scores(0.93, 0.29, 0.9),
        scores(0.93, 0.8),
        scores(0.3, 0.2),
        scores(0.9, 0.5, error=0.2),
        scores(1, 2, name="mse", better="lower"),
        [Score(1, (Metric("accuracy", 0.1, "higher"),))],
    ],
)
def test_a_recovery_a_dip_noise_and_a_slow_start_are_no_collapse(given):
    assert collapse_words(given, JOB) is None


def test_a_model_that_never_rose_is_told_from_a_weak_one_by_its_loss():
    (poor,), (good,) = scores(0.29), scores(0.8)
    assert (may_be_held_down(poor, JOB), may_be_held_down(good, JOB)) == (True, False)
    assert held_down_words(poor, 1.9, JOB) is None
    assert "right in 29.0% of cases" in held_down_words(poor, 2.4, JOB)
    assert held_down_words(poor, math.nan, JOB)
