import pytest

from fl_server.protocol import coordinator
from fl_server.protocol.states import Finished, InRound, Waiting, moved
from testbed.toy import make_job, run


def test_a_job_gathers_once_and_then_goes_from_round_to_round(monkeypatch):
    seen = []

    def noting(state, following):
        seen.append(type(following).__name__)
        return moved(state, following)

    monkeypatch.setattr(coordinator, "moved", noting)
    run(make_job(rounds=2), 4)
    assert seen[seen.index("Gathering") :] == ["Gathering", *["InRound", "BetweenRounds"] * 2, "Finished"]


@pytest.mark.parametrize(
    ("state", "following"), [(Waiting(), InRound(None)), (InRound(None), Finished()), (Finished(), Waiting())]
)
def test_an_illegal_move_is_an_error(state, following):
    with pytest.raises(RuntimeError, match="cannot go from"):
        moved(state, following)
