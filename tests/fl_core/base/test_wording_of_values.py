import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_core.base.durations import exact_duration, plain_number
from fl_core.base.names import in_natural_order


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (1209600, "14 days"),
        (1209601, "1209601 s"),
        (3600, "1 hour"),
        (5400, "90 minutes"),
        (90, "90 s"),
        (0.5, "0.5 s"),
    ],
)
def test_a_duration_is_worded_without_loss(seconds, words):
    assert (exact_duration(seconds), float(plain_number(seconds))) == (words, seconds)


@given(st.lists(st.integers(0, 10**30), unique=True))
def test_names_sort_by_the_numbers_in_them(numbers):
    assert in_natural_order(f"ward{number}.a" for number in numbers) == [f"ward{own}.a" for own in sorted(numbers)]


def test_letter_case_and_leading_zeros_do_not_part_names():
    expected = ["a", "a-2", "B1", "b02", "b3", "B10"]
    assert in_natural_order(reversed(expected)) == expected
