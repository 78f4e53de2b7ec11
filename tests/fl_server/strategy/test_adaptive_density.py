import dataclasses

import numpy as np
import pytest

from fl_core.wire.messages import Assignment, Plan, Upload
from shieldwall.simulation.conditions import Conditions
from testbed.toy import FixedLearner, make_clients, make_job, names, rewrite, run, tamper

SIZE = 2000
ADAPTIVE = {"density": "adaptive"}
RNG = np.random.default_rng(0)
FLAT = RNG.normal(0, 0.01, SIZE)
PEAKED = FLAT * np.where(np.arange(SIZE) < 50, 50, 1)


def clients_sending(updates):
    return make_clients(len(updates), learners=dict(zip(names(len(updates)), map(FixedLearner, updates), strict=True)))


def second_round(updates, tap=None, conditions=None, **sections):
    job = make_job(**{"rounds": 1000, "compression": ADAPTIVE, **sections})
    return run(job, clients_sending(updates), tap, stop_after=2, conditions=conditions)


def codec_of(result):
    return result.rounds[1].coordinates / SIZE, result.rounds[1].bits


def test_density_follows_the_magnitudes_and_both_follow_the_variance():
    assert codec_of(second_round([FLAT] * 8)) == (0.5, 8)
    assert codec_of(second_round([PEAKED] * 8)) == (0.05, 8)
    assert codec_of(second_round(RNG.normal(0, 0.01, (8, SIZE)))) == (0.2, 4)


def test_bits_that_the_job_gives_are_kept():
    assert codec_of(second_round(RNG.normal(0, 0.01, (8, SIZE)), compression={**ADAPTIVE, "bits": 6}))[1] == 6


def test_clients_with_few_turns_send_more():
    assert codec_of(second_round([PEAKED] * 8, rounds=30))[0] == 0.2
    assert codec_of(second_round([PEAKED] * 8, rounds=40, clients={"per_round": 4}))[0] == 0.3


def test_slow_links_lower_the_density_but_one_slow_client_does_not():
    def density(slow):
        links = dict.fromkeys(names(slow), Conditions(bytes_per_second=320))
        links |= dict.fromkeys(names(8)[slow:], Conditions(bytes_per_second=1e6))
        return codec_of(second_round([FLAT] * 8, None, links, compression={**ADAPTIVE, "upload_seconds": 2}))[0]

    # 400 coordinates at 10 bits are 500 bytes, and 600 would be 750.
    assert (density(8), density(1)) == (0.2, 0.5)


def test_without_masks_each_client_sends_its_own_largest_values():
    updates = [PEAKED, PEAKED[::-1]]
    result = second_round(updates, secure_aggregation=None)
    moved = result.model.weights - np.mean(updates, axis=0)
    assert np.count_nonzero(np.abs(moved) > 2e-4) <= 200
    for large in (slice(50), slice(-50, None)):
        np.testing.assert_allclose(moved[large], np.mean(updates, axis=0)[large], atol=0.11)
    assert np.corrcoef(moved, np.mean(updates, axis=0))[0, 1] > 0.95
    assert len({upload.coordinates for upload in result.sent(Upload)[2:]}) == 2


def test_without_masks_a_slow_client_alone_sends_less():
    links = {"c00": Conditions(bytes_per_second=250), "c01": Conditions(bytes_per_second=1e6)}
    result = second_round(
        [FLAT] * 2, None, links, secure_aggregation=None, compression={**ADAPTIVE, "upload_seconds": 2}
    )
    assert [result.sent(Assignment, name)[1].own_count for name in links] == [200, 1000]


@pytest.mark.parametrize(
    "sections",
    [{"aggregation": {"rule": "median"}}, {"privacy": {"unit": "client", "noise_multiplier": 8}}],
    ids=["a coordinate-wise rule", "client-level DP"],
)
def test_coordinates_stay_shared_where_a_clients_own_would_do_harm(sections):
    result = second_round([PEAKED] * 3, secure_aggregation=None, **sections)
    assert not any(upload.coordinates for upload in result.sent(Upload))
    assert (result.rounds[1].status, result.sent(Plan)[-1].coordinates != b"") == ("committed", True)
    forced = second_round([PEAKED] * 3, rewrite(Assignment, "c00", own_count=100), secure_aggregation=None, **sections)
    assert forced.faults() == {"c00": "bad_message"}


@pytest.mark.parametrize(
    "change", [{"step": float("nan")}, {"step": 1e29}, {"coordinates": b""}, {"coordinates": b"x"}]
)
def test_an_upload_with_a_bad_codec_of_its_own_is_dropped(change):
    tap = tamper(Upload, "c00", lambda upload: dataclasses.replace(upload, **change) if upload.round == 2 else upload)
    result = second_round([PEAKED] * 2, tap, secure_aggregation=None)
    assert (list(result.faults(1)), result.rounds[1].summed) == (["c00"], ["c01"])
