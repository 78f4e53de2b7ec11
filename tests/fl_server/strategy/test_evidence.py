"""Sites share a direction and each has a bias of its own, as under skewed data. Some flip their updates."""

import numpy as np
import pytest

from fl_core.vectors.codec import Codec, norm
from fl_server.records.rounds import GroupRecord, RoundRecord
from fl_server.strategy import evidence
from fl_server.strategy.quarantine import Quarantine
from testbed.toy import make_job, names

SIZE = 4000
JOB = make_job(
    aggregation={"rule": "trimmed_mean", "trim": 1}, secure_aggregation={"group_size": 4, "regroup": "every_round"}
)
EVERY_COORDINATE = Codec(np.ones(SIZE, np.bool_), 8, 1.0)
SHARED, ASIDE, *OTHERS = np.eye(8, SIZE, dtype=np.float32)


def judged(*means, last=1.0, heading=SHARED, descent=None):
    means = dict(enumerate(means))
    norms = {number: norm(mean) for number, mean in means.items()}
    return evidence.judged(norms, means, JOB, last, heading=heading, descent=descent)


def honest(place):
    return 0.4 * SHARED + 0.92 * OTHERS[place]


def watched(scale, poisoners, seed, rounds=30):
    rng = np.random.default_rng(seed)
    biases = dict(zip(names(20), rng.normal(size=(20, SIZE)) / SIZE**0.5, strict=True))
    quarantine, heading, typicals = Quarantine(), None, [0.0]
    for number in range(1, rounds + 1):
        updates = {
            name: (0.25 * SHARED + bias + rng.normal(size=SIZE) / SIZE**0.5) * (-scale if name in poisoners else 1)
            for name, bias in biases.items()
            if name not in quarantine.quarantined
        }
        dealt = np.array_split(rng.permutation(list(updates)), len(updates) // 4)
        means = [np.mean([updates[name] for name in group], axis=0, dtype=np.float32) for group in dealt]
        verdict = judged(*means, last=typicals[-1], heading=heading)
        heading = evidence.next_heading(heading, EVERY_COORDINATE, dict(enumerate(means)), verdict.screening)
        typicals.append(verdict.screening.next_reference)
        groups = [
            GroupRecord(
                number=place,
                members=list(group),
                survivors=list(group),
                screened=place in verdict.screening.screened,
                suspicion=verdict.suspicions[place],
            )
            for place, group in enumerate(dealt)
        ]
        record = RoundRecord(round=number, status="committed", selected=[], groups=groups, coordinates=1, bits=8)
        quarantine.observe(record, JOB)
    return sorted(quarantine.quarantined), typicals


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scale", [3, 5, 10])
def test_four_flippers_are_caught_and_never_set_the_reference(scale, seed):
    poisoners = ["c02", "c07", "c11", "c19"]
    caught, typicals = watched(scale, poisoners, seed)
    nobody, honest_typicals = watched(scale, [], seed)
    assert (caught, nobody) == (poisoners, [])
    assert max(typicals) < 1.3 * max(honest_typicals)


def test_a_group_within_the_limit_is_left_out_if_a_shorter_one_points_far_better():
    verdict = judged(honest(0), honest(1), 1.5 * OTHERS[2], 1.5 * honest(3))
    assert verdict.screening.screened == {2}
    assert (verdict.suspicions[0], verdict.suspicions[2] > 0.9, verdict.suspicions[3] < 0.4) == (0, True, True)


def test_a_group_that_lines_itself_up_with_the_heading_gets_nobody_screened_out():
    barely = [0.05 * SHARED + other for other in OTHERS[:4]]
    assert judged(SHARED + 0.5 * ASIDE, *barely).screening.screened == set()


def test_a_tiny_group_sets_no_standard_of_direction():
    verdict = judged(0.01 * SHARED, *(1.2 * honest(place) for place in range(4)))
    assert (verdict.screening.screened, max(verdict.suspicions.values())) == (set(), 0)


def test_the_coordinators_data_tells_in_the_first_round_what_norms_cannot():
    means = (SHARED + 0.3 * OTHERS[0], -1.3 * SHARED, SHARED + 0.3 * OTHERS[1])
    assert judged(*means, last=0, heading=None).screening.screened == set()
    assert judged(*means, last=0, heading=None, descent=SHARED).screening.screened == {1}


def test_in_a_few_dimensions_a_direction_is_no_evidence():
    means = np.array([[1, 0.2, 0], [0.2, 1.2, 0], [0, 0, 1.3]], np.float32)
    verdict = judged(*means, heading=np.array([1, 0, 0], np.float32))
    assert (verdict.screening.screened, max(verdict.suspicions.values())) == (set(), 0)


@pytest.mark.parametrize("times_the_limit", [0.99, 5])
def test_poison_that_points_the_honest_way_cannot_ratchet_the_limit_up(times_the_limit):
    typical = 1.0
    for _ in range(20):
        poison = [times_the_limit * 2 * typical * honest(place) for place in (1, 2, 3)]
        typical = judged(honest(0), *poison, last=typical).screening.next_reference
    assert typical == pytest.approx(1.5 if times_the_limit < 1 else 1, abs=0.01)


def test_a_round_in_which_every_group_is_spoilt_neither_turns_the_heading_nor_raises_the_reference():
    means = {place: -50 * honest(place) for place in range(4)}
    screening = judged(*means.values(), heading=3 * SHARED).screening
    heading = evidence.next_heading(3 * SHARED, EVERY_COORDINATE, means, screening)
    assert (heading @ SHARED > 1.9, screening.next_reference) == (True, 1)


def test_a_huge_group_sets_no_standard_of_direction():
    verdict = judged(50 * SHARED, *(0.1 * SHARED + other for other in OTHERS[:4]))
    assert verdict.suspicions == {0: 1, 1: 0, 2: 0, 3: 0, 4: 0}


def test_honest_groups_that_all_pull_back_together_are_not_suspect():
    verdict = judged(*((1 + 0.1 * place) * OTHERS[place] - 0.15 * SHARED for place in range(4)))
    assert (verdict.screening.screened, max(verdict.suspicions.values())) == (set(), 0)
