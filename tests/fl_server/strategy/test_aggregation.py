import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from fl_core.vectors.codec import norm
from fl_server.strategy.rules.averages import trimmed_mean
from fl_server.strategy.rules.multi_krum import krum_scores
from fl_server.strategy.rules.table import combine
from fl_server.strategy.screening import screen
from testbed.toy import make_job


def combined(vectors, *, sizes=None, last_typical=0.0, regroup="never", **rule):
    job = make_job(aggregation=rule, secure_aggregation={"group_size": 4, "regroup": regroup})
    means = dict(enumerate(np.array(vectors, np.float32).reshape(len(vectors), -1)))
    screening = screen({number: norm(mean) for number, mean in means.items()}, job, last_typical)
    return combine(means, sizes or dict.fromkeys(means, 1), job.aggregation, screening), screening


def normal(count, length):
    return np.random.default_rng(count).normal(size=(count, length)).astype(np.float32)


@given(count=st.integers(1, 21), share=st.floats(0, 1), length=st.sampled_from([1, 100, 20_000]))
def test_the_trimmed_mean_is_scipys(count, share, length):
    vectors, trim = normal(count, length), int(share * ((count - 1) // 2))
    assert_allclose(trimmed_mean(list(vectors), trim), stats.trim_mean(vectors, (trim + 0.01) / count), atol=1e-6)


@pytest.mark.parametrize("count", [3, 4, 9, 20])
def test_the_median_is_numpys(count):
    vectors = normal(count, 50)
    assert_allclose(combined(vectors, rule="median", screen=None)[0].update, np.median(vectors, axis=0), atol=1e-6)


@pytest.mark.parametrize(
    ("fraction", "count", "trim"), [(0.05, 5, 1), (0.05, 20, 1), (0.05, 21, 2), (0.14, 50, 7), (0.4, 5, 2)]
)
def test_a_fraction_rounds_up_(fraction, count, trim):
    assert combined(normal(count, 9), rule="trimmed_mean", trim_fraction=fraction, screen=None)[0].trimmed == trim


def test_krum_scores_on_a_case_worked_by_hand():
    points = np.array([[0], [1], [3], [7], [50]], np.float32)
    assert krum_scores(list(points), 1).tolist() == [1 + 9, 1 + 4, 4 + 9, 16 + 36, 43**2 + 47**2]


@given(count=st.integers(5, 15), length=st.sampled_from([3, 20_000]))
def test_multi_krum_averages_the_best_scored(count, length):
    vectors, bad = normal(count, length), (count - 3) // 2
    scores = [
        np.sort(stats.moment(vectors - vector, 2, axis=1, center=0))[1 : count - bad - 1].sum() for vector in vectors
    ]
    expected = vectors[np.argsort(scores)[: count - bad]].mean(axis=0)
    assert_allclose(combined(vectors, rule="multi_krum", trim=bad, screen=None)[0].update, expected, atol=1e-5)


def test_multi_krum_leaves_out_a_vector_that_the_screen_cannot_see():
    combination, screening = combined([1, 1.1, 1.2, 1.3, -1], rule="multi_krum", trim=1)
    assert (screening.screened, 4 in combination.counted) == (set(), False)


def test_after_the_screen_as_many_are_trimmed_as_can_be():
    combination, screening = combined([1.0, 1.2, 1.9, -30, 50], rule="trimmed_mean", trim=2)
    assert (screening.screened, combination.trimmed) == ({3, 4}, 1)
    assert_allclose(combination.update, [1.2])


def test_half_of_the_groups_cannot_raise_the_screen():
    assert combined([1, 1, 3, 3], rule="median")[1].screened == {2, 3}


@pytest.mark.parametrize("last_typical", [0, 1])
def test_with_regrouping_a_spoilt_majority_is_screened_by_the_smallest_or_the_past(last_typical):
    combination, screening = combined(
        [1, -9, -9, -9, -9], rule="median", regroup="every_round", last_typical=last_typical
    )
    assert (screening.screened, combination.update.tolist()) == ({1, 2, 3, 4}, [1])


def test_when_every_norm_jumps_the_job_goes_on_bounded_and_the_screen_catches_up():
    typical, steps = 1.0, []
    for _ in range(8):
        combination, screening = combined([8, 9, 10], rule="median", regroup="every_round", last_typical=typical)
        typical = screening.next_reference
        steps.append(float(combination.update[0]))
    assert (steps[0], steps[2:], screening.screened) == (2.5, [9] * 6, set())


@pytest.mark.parametrize("tiny", [0, 1e-4, 0.4])
def test_one_tiny_group_never_brings_the_reference_down(tiny):
    typical = 1
    for _ in range(10):
        _, screening = combined([tiny, 1, 1.1, 1.2, 1.3], rule="median", regroup="every_round", last_typical=typical)
        typical = screening.next_reference
        assert (typical, screening.screened) == (1, set())


def test_the_reference_follows_honest_norms_up_past_a_tiny_group():
    typical = 1
    for _ in range(3):
        _, screening = combined([1e-4, 3, 3, 3, 3], rule="median", regroup="every_round", last_typical=typical)
        typical = screening.next_reference
    assert screening.screened == set()


def test_a_plain_mean_is_over_clients_and_screens_nothing():
    assert_allclose(combined([0, 100], sizes={0: 3, 1: 1})[0].update, [25])


@pytest.mark.parametrize("trim", [1, 5, 6, 9])
def test_both_ways_of_trimming_give_scipys_mean_and_a_huge_value_costs_no_digits(trim):
    vectors = np.random.default_rng(trim).normal(size=(20, 40_000)).astype(np.float32)
    vectors[3], vectors[17, ::2] = 3e38, -3e38
    given = vectors.copy()
    expected = stats.trim_mean(vectors.astype(np.float64), (trim + 0.5) / 20)
    np.testing.assert_allclose(trimmed_mean(list(vectors), trim), expected, atol=1e-6)
    np.testing.assert_array_equal(vectors, given)
