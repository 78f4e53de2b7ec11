"""Who takes part in a round, and who is grouped with whom."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fl_core.base.errors import refuse_unknown
from fl_core.job.schema import Job
from fl_core.secagg.group import group_sizes, threshold
from fl_core.wire.messages import Member
from fl_server.strategy.participation import Groups, Participation
from fl_server.strategy.utility import order_by_utility


@dataclass(frozen=True)
class Selection:
    clients: tuple[Member, ...]
    fixed_groups: Groups
    """All of the job's fixed groups so far, or none if groups are dealt each round."""
    eligible: frozenset[Member]


def deal(job: Job, clients: Collection[Member], rng: np.random.Generator) -> Groups:
    ordered = sorted(clients)
    shuffled = iter([ordered[index] for index in rng.permutation(len(ordered))] if job.masked else ordered)
    return tuple(tuple(sorted(islice(shuffled, size))) for size in group_sizes(job, len(ordered)))


def select(
    job: Job, available: set[Member], past: Participation, rng: np.random.Generator, fixed: Groups
) -> Selection | None:
    """None if these clients cannot fill a round. Fixed groups are picked whole; late joiners form new ones."""
    units, fixed = _units(job, available, fixed, rng)
    units_needed = job.aggregation.groups_needed * _units_in_a_group(job)
    if len(units) < units_needed:
        return None
    eligible = frozenset(member for unit in units for member in unit)
    picked: list[Member] = []
    for count, unit in enumerate(_in_order_of_call(job, units, past, rng)):
        if count >= units_needed and len(picked) >= job.selected_of(len(eligible)):
            break
        picked += unit
    return Selection(tuple(sorted(picked)), fixed, eligible)


def select_evaluators(job: Job, available: set[Member], fixed: Groups, rng: np.random.Generator) -> Selection | None:
    """Everyone who can be in a sum. One group is enough."""
    units, fixed = _units(job, available, fixed, rng)
    clients = tuple(sorted(member for unit in units for member in unit))
    return Selection(clients, fixed, frozenset(clients)) if len(units) >= _units_in_a_group(job) else None


def _units(
    job: Job, available: set[Member], fixed: Groups, rng: np.random.Generator
) -> tuple[list[list[Member]], Groups]:
    """What can be picked, and the fixed groups with any new ones."""
    if not job.fixed_groups:
        return [[member] for member in sorted(available)], fixed
    fixed += deal(job, available.difference(*fixed), rng)
    present = ([member for member in group if member in available] for group in fixed)
    return [some for some, group in zip(present, fixed, strict=True) if len(some) >= threshold(len(group))], fixed


def _units_in_a_group(job: Job) -> int:
    return 1 if job.fixed_groups else job.smallest_group


def _in_order_of_call(
    job: Job, units: Sequence[list[Member]], past: Participation, rng: np.random.Generator
) -> list[list[Member]]:
    """At random, by turns, or by utility. Under DP the least used go first, since each has an even share of turns."""
    match job.clients.selection:
        case "random":
            order = rng.permutation(len(units)).tolist()
        case "rotation":
            waiting_since = [max(past.client_scores[own.name].last_called for own in unit) for unit in units]
            order = sorted(rng.permutation(len(units)).tolist(), key=waiting_since.__getitem__)
        case "utility":
            order = order_by_utility(job, units, past, rng)
        case _:
            refuse_unknown("clients.selection", job.clients.selection)
    shuffled = [units[index] for index in order]
    if job.privacy:
        shuffled.sort(key=lambda unit: max(past.turns[member.name] for member in unit))
    return shuffled
