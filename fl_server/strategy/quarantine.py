"""Finds the culprit behind the masks, from nothing but how each client's groups fared.

Each group of a round has a suspicion, from 0 to 1, which `evidence` works out. Where groups are dealt afresh, an honest
client's group has on average no more than the round's mean over all seats, and a poisoner's has more. So each client
has a running bet: its stake is multiplied by its group's suspicion over that mean. If the client is no likelier than
the others to spoil a group, the stake never grows on average, however suspicions are worked out. By Ville's inequality
the chance that it ever reaches 1/α is then at most α. That is the job's `quarantine` rate.

Poisoners could frame a client by striking only when it is in their group, so it must also have
failed in nearly all of its recent rounds. That makes framing rare, though not impossible.

The stake of 1 is paid in over time, so that a client which turns bad late still has some to bet.
Fixed groups give no such evidence about one member, so there the group is only flagged.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean

from pydantic import BaseModel

from fl_core.base.errors import Reason
from fl_core.job.schema import Job
from fl_server.records.rounds import GroupRecord, RoundRecord

# Added to every suspicion, so that one escape does not clear a poisoner.
_HEDGE = 0.05
_FAILING_SUSPICION = 0.4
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

    def bet(self, suspicion: float, usual: float) -> None:
        self.bets += 1
        staked = self.stake + 1 / (self.bets * (self.bets + 1))
        self.stake = min(staked * (suspicion + _HEDGE) / (usual + _HEDGE), _LARGEST_STAKE)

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

    def observe(self, record: RoundRecord, job: Job, *, is_replayed: bool = False) -> None:
        """Abandoned rounds count too. A group lost to absences does not: a flaky link is no poisoner.

        A stored round is replayed with the verdicts that it holds, which an earlier release may have reached otherwise.
        """
        outcomes = list(_outcomes(record))
        if not job.regroups:
            for group, _, suspicion in outcomes:
                self._watch_group(tuple(group.members), suspicion >= _FAILING_SUSPICION, record.round)
            return
        seats = {name: suspicion for _, names, suspicion in outcomes for name in names}
        if not seats:
            return
        usual = fmean(seats.values())
        chance = fmean(suspicion >= _FAILING_SUSPICION for suspicion in seats.values())
        tells_apart = len(set(seats.values())) > 1
        for name, suspicion in seats.items():
            own = self.records.setdefault(name, Record())
            own.note(suspicion >= _FAILING_SUSPICION, chance)
            if tells_apart:
                own.bet(suspicion, usual)
            is_damning = job.quarantine_rate is not None and own.is_damning(job.quarantine_rate)
            if name in record.quarantined if is_replayed else is_damning:
                why = (
                    f"its group failed in {own.failures} of {own.rounds} rounds, "
                    f"where chance gives {own.expected_failures:.1f}; "
                    f"a typical client looks this bad with a chance of at most {1 / max(own.stake, 1):.2g}"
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


def _outcomes(record: RoundRecord) -> Iterator[tuple[GroupRecord, list[str], float]]:
    """Each group that was judged, who had a hand in it, and its suspicion."""
    complainants = {fault.client for fault in record.faults if fault.reason is Reason.BAD_SHARES}
    for group in record.groups:
        if group.survivors:
            yield group, group.survivors, 1.0 if group.screened else group.suspicion or 0.0
        elif group.left_out is Reason.BAD_SHARES or complainants.intersection(group.members):
            yield group, group.members, 1.0
