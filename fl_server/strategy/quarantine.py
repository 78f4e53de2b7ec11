"""Finds the culprit behind the masks, from nothing but how each client's groups fared.

Where groups are dealt afresh, an honest client lands in a failed group with at most the chance
`p` that any of the round's clients did, and a poisoner lands in one every time. So each client
has a running bet on its failing, at odds that are fair for `p`. If the client is no likelier than
the others to spoil a group, the stake never grows on average, and by Ville's inequality the chance
that it ever reaches 1/α is at most α. That is the job's `quarantine` rate.

Poisoners could frame a client by striking only when it is in their group, so it must also have
failed in nearly all of its recent rounds. That makes framing rare, though not impossible.

The stake of 1 is paid in over time, so that a client which turns bad late still has some to bet.
Fixed groups give no such evidence about one member, so there the group is only flagged.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic import BaseModel

from fl_core.base.errors import Reason
from fl_core.job.schema import Job
from fl_server.records.rounds import GroupRecord, RoundRecord

# The bet is that a poisoner's group fails this often. Less than always, so that one escape does not clear it.
_FAILURE_RATE_OF_A_POISONER = 0.97
_QUARANTINE_WINDOW, _QUARANTINE_FAILURES = 8, 7
_LARGEST_STAKE = 1e30
_FLAG_WINDOW, _FLAG_FAILURES = 5, 3


class Suspicion(BaseModel):
    clients: list[str]
    quarantined: bool
    """If not, it is a fixed group that is only flagged."""
    since_round: int
    why: str

    def describe(self) -> str:
        state = "in quarantine" if self.quarantined else "flagged"
        return f"{', '.join(self.clients)}: {state} since round {self.since_round}, as {self.why}"


@dataclass
class Record:
    """One client's groups' outcomes, since the job began or it was last released."""

    rounds: int = 0
    failures: int = 0
    expected_failures: float = 0.0
    bets: int = 0
    stake: float = 0.0
    recent: deque[bool] = field(default_factory=lambda: deque(maxlen=_QUARANTINE_WINDOW))

    def note(self, failed: bool, chance: float) -> None:
        self.rounds += 1
        self.failures += failed
        self.recent.append(failed)
        self.expected_failures += chance
        if 0 < chance < _FAILURE_RATE_OF_A_POISONER:
            self.bets += 1
            won, lost = _FAILURE_RATE_OF_A_POISONER / chance, (1 - _FAILURE_RATE_OF_A_POISONER) / (1 - chance)
            staked = self.stake + 1 / (self.bets * (self.bets + 1))
            self.stake = min(staked * (won if failed else lost), _LARGEST_STAKE)

    def is_damning(self, rate: float) -> bool:
        return self.stake * rate >= 1 and sum(self.recent) >= _QUARANTINE_FAILURES


@dataclass
class Quarantine:
    records: dict[str, Record] = field(default_factory=dict)
    quarantined: dict[str, Suspicion] = field(default_factory=dict)
    _recent: dict[tuple[str, ...], deque[bool]] = field(default_factory=dict)
    _flagged: dict[tuple[str, ...], Suspicion] = field(default_factory=dict)

    @property
    def suspicions(self) -> list[Suspicion]:
        return [*self.quarantined.values(), *self._flagged.values()]

    def observe(self, record: RoundRecord, job: Job) -> None:
        """Abandoned rounds count too. A group lost to absences does not: a flaky link is no poisoner."""
        outcomes = list(_outcomes(record))
        if not job.regroups:
            for group, _, failed in outcomes:
                self._watch_group(tuple(group.members), failed, record.round)
            return
        seats = [(name, failed) for _, names, failed in outcomes for name in names]
        chance = sum(failed for _, failed in seats) / max(1, len(seats))
        for name, failed in seats:
            own = self.records.setdefault(name, Record())
            own.note(failed, chance)
            if job.quarantine_rate and own.is_damning(job.quarantine_rate):
                why = (
                    f"its group failed in {own.failures} of {own.rounds} rounds, "
                    f"where chance gives {own.expected_failures:.1f}; "
                    f"a typical client looks this bad with a chance of at most {1 / own.stake:.2g}"
                )
                self.quarantined[name] = Suspicion(clients=[name], quarantined=True, since_round=record.round, why=why)

    def release(self, name: str) -> None:
        """The client starts with a clean record."""
        self.quarantined.pop(name, None)
        self.records.pop(name, None)

    def _watch_group(self, members: tuple[str, ...], failed: bool, round_number: int) -> None:
        recent = self._recent.setdefault(members, deque(maxlen=_FLAG_WINDOW))
        recent.append(failed)
        earlier = self._flagged.pop(members, None)
        if sum(recent) >= _FLAG_FAILURES:
            why = f"it failed in {sum(recent)} of its last {len(recent)} rounds"
            since = earlier.since_round if earlier else round_number
            self._flagged[members] = Suspicion(clients=list(members), quarantined=False, since_round=since, why=why)


def _outcomes(record: RoundRecord) -> Iterator[tuple[GroupRecord, list[str], bool]]:
    """Each group that was judged, who had a hand in it, and whether it failed."""
    complainants = {fault.client for fault in record.faults if fault.reason is Reason.BAD_SHARES}
    for group in record.groups:
        if group.survivors:
            yield group, group.survivors, group.screened
        elif group.left_out is Reason.BAD_SHARES or complainants.intersection(group.members):
            yield group, group.members, True
