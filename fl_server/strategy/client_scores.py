"""What the rounds so far say of each client. Weights, selection and compression read it.

Under masks only groups are seen, so every member gets its group's marks. All of it is rebuilt from
the stored records.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from fl_core.job.sections.aggregation import Aggregation
from fl_server.records.rounds import NOBODYS_FAULT, Marks, RoundRecord

_LEAST_MERIT = 1e-4


@dataclass
class ClientScore:
    """Running means, but for `last_called`. None until there is something to go by."""

    last_called: int = 0
    availability: float = 1.0
    training_seconds: float | None = None
    bytes_per_second: float | None = None
    marks: Marks | None = None


class ClientScores(dict[str, ClientScore]):
    def __missing__(self, name: str) -> ClientScore:
        return self.setdefault(name, ClientScore())

    def observe(self, record: RoundRecord, rule: Aggregation) -> None:
        if record.reason in NOBODYS_FAULT:
            return
        failed = {fault.client for fault in record.faults} - set(record.summed)
        for name in record.selected:
            own = self[name]
            own.last_called = record.round
            own.availability = _blend(own.availability, name not in failed, rule.memory)
        for name, seconds in record.training_seconds.items():
            self[name].training_seconds = _blend(self[name].training_seconds, seconds, rule.memory)
        for name, speed in record.bytes_per_second.items():
            self[name].bytes_per_second = _blend(self[name].bytes_per_second, speed, rule.memory)
        for group in record.groups:
            for name in group.survivors if group.marks else []:
                self[name].marks = group.marks and _blend_marks(self[name].marks, group.marks, rule.memory)

    def group_merit(self, names: Iterable[str], now: Marks, rule: Aggregation) -> float:
        """From the members' marks with this round's. A good past does not excuse an outsize update now."""
        marks = [_blend_marks(self[name].marks, now, rule.memory) for name in names]
        reliability = min(now.reliability, fmean(own.reliability for own in marks))
        return merit(Marks(reliability=reliability, contribution=fmean(own.contribution for own in marks)), rule)

    def slow_link(self, names: Iterable[str]) -> float | None:
        """The lower quartile of their speeds, so that a few slow or stalling clients do not set everyone's density."""
        speeds = sorted(filter(None, (self[name].bytes_per_second for name in names)))
        return speeds[len(speeds) // 4] if speeds else None


def merit(marks: Marks, rule: Aggregation) -> float:
    return max(_LEAST_MERIT, marks.reliability * math.exp(rule.sharpness * marks.contribution))


def _blend(past: float | None, now: float, memory: float) -> float:
    return now if past is None else memory * past + (1 - memory) * now


def _blend_marks(past: Marks | None, now: Marks, memory: float) -> Marks:
    past = past or now
    return Marks(
        reliability=_blend(past.reliability, now.reliability, memory),
        contribution=_blend(past.contribution, now.contribution, memory),
    )
