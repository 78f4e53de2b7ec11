"""The states of a job at the coordinator, and the moves between them that are legal.

    Waiting ⇄ Gathering → InRound ⇄ BetweenRounds → Waiting

Any state but InRound may move to Finished, or to Repairing, which leads on to BetweenRounds or Finished. A round is
never cut short by the machine itself, since its sites have paid for it. A pause is no state: it only keeps the next
round from opening.
"""

from dataclasses import dataclass

from typing_extensions import assert_never

from fl_server.protocol.effects import Finish
from fl_server.protocol.round import Round


@dataclass(frozen=True)
class Waiting:
    """Too few clients are available for a round. A job starts here, and so does a restart."""


@dataclass(frozen=True)
class Gathering:
    """A round could open, and the enrolled clients that are not here yet have a little longer to arrive."""

    since: float


@dataclass(frozen=True)
class InRound:
    round: Round


@dataclass(frozen=True)
class BetweenRounds:
    """A round has just closed. The next opens at once if it can, with whoever is here."""


@dataclass(frozen=True)
class Repairing:
    """The training has ended so, and the driver is carrying out `backdoor_defence`."""

    ending: Finish
    since: float


@dataclass(frozen=True)
class Finished:
    pass


State = Waiting | Gathering | InRound | BetweenRounds | Repairing | Finished


def successors(state: State) -> tuple[type[State], ...]:
    match state:
        case Waiting():
            return Waiting, Gathering, Repairing, Finished
        case Gathering():
            return Waiting, InRound, Repairing, Finished
        case InRound():
            return (BetweenRounds,)
        case BetweenRounds():
            return Waiting, InRound, Repairing, Finished
        case Repairing():
            return BetweenRounds, Finished
        case Finished():
            return ()
        case _:
            assert_never(state)


def moved(state: State, following: State) -> State:
    """An illegal move is a fault in this program. No message from a client can ask for one."""
    if not isinstance(following, successors(state)):
        raise RuntimeError(f"A job cannot go from {type(state).__name__} to {type(following).__name__}.")
    return following
