import pytest

from fl_core.wire.rounds import RoundId, RoundKind


@pytest.mark.parametrize(
    ("serial", "words"),
    [(1, "round 1"), (2**52, f"round {2**52}"), (2**52 + 1, "evaluation 1"), (2**52 + 7, "evaluation 7")],
)
def test_serial_numbers_mean_what_they_meant_to_released_peers(serial, words):
    round_id = RoundId.from_serial(serial)
    assert (str(round_id), round_id.serial) == (words, serial)


def test_no_two_kinds_share_a_serial_number():
    assert len({RoundId(kind, 1).serial for kind in RoundKind}) == len(RoundKind)
