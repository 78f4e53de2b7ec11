"""`selection: utility`: the order in which clients, or fixed groups, are called on."""

from collections.abc import Sequence
from statistics import fmean, median

import numpy as np

from fl_core.job.schema import Job
from fl_core.wire.messages import Member
from fl_server.strategy.client_scores import merit
from fl_server.strategy.participation import Participation

# Nobody waits for more than this many times as long as with equal turns, and then for those that waited longer.
PATIENCE = 4
_GREED = 2
_LEAST_UTILITY = 1e-3


def utilities(job: Job, units: Sequence[Sequence[Member]], past: Participation) -> list[float]:
    """Availability × speed × merit. What is not known of a client is taken to be the best that is known."""
    known = {member.name: past.client_scores[member.name] for unit in units for member in unit}
    seconds = median([own.training_seconds for own in known.values() if own.training_seconds] or [0])
    merits = {name: merit(own.marks, job.aggregation) for name, own in known.items() if own.marks}
    best = max(merits.values(), default=1)

    def utility(names: list[str]) -> float:
        slowest = max(known[name].training_seconds or 0 for name in names)
        speed = seconds / slowest if slowest > seconds else 1
        availability = fmean(known[name].availability for name in names)
        return max(_LEAST_UTILITY, availability * speed * fmean(merits.get(name, best) for name in names) / best)

    return [utility([member.name for member in unit]) for unit in units]


def order_by_utility(
    job: Job, units: Sequence[Sequence[Member]], past: Participation, rng: np.random.Generator
) -> list[int]:
    """Those that are overdue, longest first. Then a draw without replacement, by the square of utility."""
    drawn = _GREED * np.log(utilities(job, units, past)) + rng.gumbel(size=len(units))
    clients = sum(map(len, units))
    longest_wait = PATIENCE * -(-clients // job.selected_of(clients))
    waits = [past.last_round + 1 - min(past.client_scores[own.name].last_called for own in unit) for unit in units]
    return sorted(range(len(units)), key=lambda place: (-waits[place] * (waits[place] >= longest_wait), -drawn[place]))
