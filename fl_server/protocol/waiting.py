"""What a job is waiting for, in an operator's words. Each completes "Waiting for"."""

from collections.abc import Collection

from typing_extensions import assert_never

from fl_core.base.names import in_natural_order
from fl_core.base.plurals import counted
from fl_core.job.schema import Job
from fl_core.wire.rounds import RoundId, RoundKind
from fl_server.protocol.fleet import Fleet
from fl_server.protocol.round import Round


def for_holder(name: str, fleet: Fleet) -> str:
    why = fleet.refusals.get(name, "it is not running `shieldwall keyholder run`")
    return f"the key holder '{name}': {why}"


def for_round(opened: Round, fleet: Fleet) -> str:
    phase, names = opened.awaited
    words = f"{_round_words(opened.id)}: {some_names(names)} still {phase}"
    if away := names & fleet.out_of_reach:
        words += f"; out of reach: {some_names(away)}"
    return words


def for_latecomers(available: int, seconds: float, fleet: Fleet) -> str:
    whom = f"{some_names(fleet.undecided)} to approve it" if fleet.undecided else "the other enrolled clients"
    return f"{whom}, for up to {seconds} s ({available} are here)"


def for_clients(job: Job, quorum: int, fleet: Fleet, without_cohort: set[str]) -> str:
    available = len(fleet.available())
    if available >= quorum:
        parts = [f"{job.aggregation.groups_needed} of its fixed groups to have enough members present"]
    else:
        parts = [counted(quorum, "client")]
    parts.append(f"{available} available")
    refusers: dict[str, list[str]] = {}
    for name, why in fleet.refusals.items():
        if name not in fleet.undecided:
            refusers.setdefault(why, []).append(name)
    if fleet.undecided:
        parts.append(f"yet to approve it: {some_names(fleet.undecided)}")
    parts += [f"refused by {some_names(names)}: {why}" for why, names in sorted(refusers.items())[:3]]
    if without_cohort:
        parts.append(f"lacking a peer of their fixed cohort: {some_names(without_cohort)}")
    if fleet.quarantined:
        parts.append(f"in quarantine: {some_names(fleet.quarantined)}")
    if away := set(job.clients.names or fleet.enrolled) - fleet.connected - fleet.out_of_reach:
        parts.append(f"not connected: {some_names(away)}")
    if fleet.busy:
        parts.append(f"working on another job: {some_names(fleet.busy)}")
    if fleet.out_of_reach:
        parts.append(f"out of reach: {some_names(fleet.out_of_reach)}")
    return "; ".join(parts)


def some_names(names: Collection[str]) -> str:
    shown = in_natural_order(names)[:4]
    return ", ".join(shown) + (f" and {len(names) - len(shown)} more" if len(names) > len(shown) else "")


def _round_words(round_id: RoundId) -> str:
    match round_id.kind:
        case RoundKind.TRAINING:
            return str(round_id)
        case RoundKind.EVALUATION:
            return "the sites' evaluation"
        case _:
            assert_never(round_id.kind)
