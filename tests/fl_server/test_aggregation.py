import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from fl_core.job import Aggregation
from fl_server.aggregation import combine, screen, trimmed_mean

TRIM = Aggregation(rule="trimmed_mean", trim=2)


def means(*values):
    return {number: np.array([value], np.float32) for number, value in enumerate(values)}


@given(count=st.integers(1, 21), share=st.floats(0, 1), length=st.sampled_from([1, 100, 20_000]))
def test_the_trimmed_mean_is_scipys(count, share, length):
    vectors, trim = (
        np.random.default_rng(count).normal(size=(count, length)).astype(np.float32),
        int(share * ((count - 1) // 2)),
    )
    assert_allclose(trimmed_mean(list(vectors), trim), stats.trim_mean(vectors, (trim + 0.01) / count), atol=1e-6)


def test_after_the_screen_as_many_are_trimmed_as_can_be():
    combination = combine(means(1.0, 1.2, 1.9, -30, 50), {}, TRIM)
    assert (combination.screened, combination.trimmed) == ({3, 4}, 1)
    assert_allclose(combination.update, [1.2])


def test_half_of_the_groups_cannot_raise_the_screen():
    assert screen({0: 1, 1: 1, 2: 3, 3: 3}, 2) == {2, 3}


def test_a_plain_mean_is_over_clients_and_screens_nothing():
    assert_allclose(combine(means(0, 100), {0: 3, 1: 1}, Aggregation()).update, [25])
