import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_core.privacy import accountant, skellam
from fl_core.privacy.calibration import calibrate, expected_turns
from fl_core.vectors.codec import Codec
from testbed.toy import make_job


def plan_for(*, records=1000, turns=20, **privacy):
    job = make_job(rounds=20, privacy={"epsilon": 4, **privacy}, adversarial={"radius_scale": 0.3})
    return calibrate(job, job.privacy, records=records, parameters=5000, turns=turns)


@pytest.mark.parametrize("unit", ["record", "client"])
@pytest.mark.parametrize("schedule", ["constant", "increasing", 0.3])
def test_the_rounds_as_they_are_charged_spend_nearly_all_of_epsilon_and_no_more(unit, schedule):
    plan = plan_for(unit=unit, schedule=schedule)
    charged = [plan.round_noise(turn).event for turn in range(20)] + (
        [plan.contrast_noise.event] if unit == "record" else []
    )
    assert 3.96 < accountant.epsilon(charged, 1e-5) <= 4


def test_a_schedule_runs_from_the_first_multiplier_to_its_ratio():
    multipliers = [plan_for(unit="client", schedule="increasing").multiplier(turn) for turn in range(20)]
    assert multipliers == sorted(multipliers)
    assert multipliers[-1] == pytest.approx(2 * multipliers[0])


def test_a_site_with_more_records_needs_less_noise():
    assert plan_for(unit="record", records=5000).multiplier(0) < 0.7 * plan_for(unit="record", records=200).multiplier(
        0
    )


def test_a_quarter_of_the_rounds_needs_half_of_the_noise():
    assert plan_for(unit="client", turns=5).multiplier(0) == pytest.approx(
        plan_for(unit="client").multiplier(0) / 2, rel=0.01
    )


def test_turns_are_an_even_share_rounded_up():
    assert expected_turns(make_job(clients={"per_round": 4}), available=12, rounds_left=10) == 4


@given(count=st.integers(1, 3000), bits=st.integers(2, 22), scale=st.sampled_from([1e-3, 1, 1e30]), spiky=st.booleans())
def test_rounded_vectors_meet_the_bounds_that_the_accountant_is_given(count, bits, scale, spiky):
    rng = np.random.default_rng(count)
    values = (rng.standard_cauchy(count) if spiky else rng.choice([-1.0, 1.0], count)) * scale
    codec = Codec(np.ones(count, bool), bits, skellam.private_step(0.7, count, bits))
    integers, told = skellam.bounded_round(values, 0.7, codec, rng), skellam.skellam_event(0.7, count, bits, 1)
    assert math.sqrt(np.sum(integers**2)) <= told.l2_bound
    assert np.abs(integers).sum() <= told.l1_bound
    assert spiky or scale < 1 or bits < 6 or np.linalg.norm(integers * codec.step) > 0.6
