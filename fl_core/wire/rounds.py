"""Which round a message is about: its kind, and its number among the rounds of that kind.

The wire, signatures and ledgers have room for one integer, the *serial number*. Each kind has a range of those to
itself, so that no key or mask can serve two rounds. Released peers and stored ledgers rely on these ranges.
Only this module knows them: everything else reads a `RoundId`, and so do people.
"""

from dataclasses import dataclass
from enum import Enum

from typing_extensions import assert_never

MAX_SERIAL = 2**53
_BEFORE_FIRST_EVALUATION = 2**52


class RoundKind(Enum):
    """Each value is the word that people read."""

    TRAINING = "round"
    EVALUATION = "evaluation"


@dataclass(frozen=True)
class RoundId:
    kind: RoundKind
    number: int
    """From 1. It counts attempts, so an abandoned round has one too."""

    @classmethod
    def from_serial(cls, serial: int) -> "RoundId":
        if serial > _BEFORE_FIRST_EVALUATION:
            return cls(RoundKind.EVALUATION, serial - _BEFORE_FIRST_EVALUATION)
        return cls(RoundKind.TRAINING, serial)

    @property
    def serial(self) -> int:
        match self.kind:
            case RoundKind.TRAINING:
                return self.number
            case RoundKind.EVALUATION:
                return _BEFORE_FIRST_EVALUATION + self.number
            case _:
                assert_never(self.kind)

    def __str__(self) -> str:
        return f"{self.kind.value} {self.number}"
