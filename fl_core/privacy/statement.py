"""What one site has given away, summed up from its ledger or from the coordinator's copy of it.

Every report of ε is made from this. It never understates: figures are rounded up, an account that cannot be added up is
unbounded, and `caveats` lists all that the figures rest on besides the site's own machine.
"""

import math
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from typing import get_args

from pydantic import BaseModel

from fl_core.base.plurals import counted
from fl_core.job.kinds import Kind
from fl_core.job.sections.privacy import Unit
from fl_core.privacy.charges import Charge
from fl_core.privacy.events import Gaussian
from fl_core.privacy.renyi_filter import filter_for
from fl_core.privacy.totals import Entries, Totals, share_of_cap, spent
from fl_core.wire.rounds import RoundKind


class JobSpending(BaseModel):
    job_id: str
    name: str
    kind: Kind = "train"
    unit: Unit | None
    epsilon: float | None
    """This job alone, for its own unit, at the site's δ. None without DP."""
    rounds: int
    values: int
    evaluations: int
    """How many tallies it sent: counts of a model's answers, or in a statistics job counts of its records."""
    masked: bool
    peers_pinned: bool | None = None
    """In every masked round. None without masks, and where the ledger does not say."""
    keyholders: list[str] = []
    """The fingerprints of those that it trusted not to work with the coordinator."""
    shared_noise: bool = False
    """Whether it relied on its peers for part of the noise."""
    colluders: int
    released_pixel_std: bool
    first_time: float
    last_time: float


class Cap(BaseModel):
    epsilon: float
    unit: Unit
    delta: float

    def describe(self) -> str:
        return f"ε = {self.epsilon:g} per {self.unit} at δ = {self.delta:g}"

    def is_kept_by(self, other: "Cap | None") -> bool:
        """Whether the other is surely as tight. One for another unit is not taken to be."""
        return (
            other is not None
            and other.unit == self.unit
            and other.epsilon <= self.epsilon
            and other.delta <= self.delta
        )


class FormerCap(Cap):
    until: float
    passed: bool | None = None
    """Whether the site has now spent more, for that unit and at that δ. None where that cannot be added up."""


class Statement(BaseModel):
    """An ε of None is unbounded."""

    client: str
    unit: Unit
    delta: float
    epsilon_spent: float | None
    unbounded: bool
    lifetime_epsilon: float | None
    epsilon_remaining: float | None
    """None where there is no cap."""
    cap_used: float | None = None
    """The share of the cap's filter that is taken, from 0 to 1. None where there is no cap."""
    epsilon_if_replaced: float | None = None
    """`epsilon_spent` for a unit that is swapped for any other, and not zeroed. It is worked out only for reports."""
    accounts: dict[Unit, float | None]
    unverified_rounds: int
    history_unverified: bool = False
    """The device replaced another without its ledger, or after a restore, so rounds may be missing."""
    rounds_with_shared_noise: int
    rounds_with_unpinned_peers: int
    rounds_with_no_colluder: int = 0
    rounds_with_visible_samples: int = 0
    computed: bool = True
    """False where the coordinator's copy is past its limit or incomplete. Only the site has the figures then."""
    incomplete: bool = False
    """The coordinator's copy may lack entries, as it does after a restore until the site connects."""
    jobs: list[JobSpending]
    budget_known: bool = True
    """This and those below are the coordinator's to know. False until the present device has told it its budget."""
    former_caps: list[FormerCap] = []
    """For each unit, the tightest that the site has since raised or dropped."""
    replaced_at: float | None = None
    """When its present device took the place of another."""
    revoked_at: float | None = None
    quarantined: bool = False
    """In a job that has not ended."""


def statement(
    client: str, ledger: Entries, *, unit: Unit, delta: float, cap: float | None, min_colluders: int = 0
) -> Statement:
    totals = Totals.of(ledger)
    accounts: dict[Unit, float] = {account: spent(totals, account, delta) for account in get_args(Unit)}
    job_ids = dict.fromkeys(charge.job_id for charge, _ in totals.counted())
    used = remaining = None
    if cap is not None:
        used = min(1.0, share_of_cap(totals, unit, filter_for(cap, delta), min_colluders))
        remaining = max(0.0, cap - accounts[unit])
        if used:
            remaining = min(remaining, filter_for(cap, delta).epsilon_of(1 - used))

    def rounds(is_one: Callable[[Charge], bool]) -> int:
        return sum(count for charge, count in totals.counted() if is_one(charge))

    return Statement(
        client=client,
        unit=unit,
        delta=delta,
        epsilon_spent=_bounded(accounts[unit]),
        unbounded=math.isinf(accounts[unit]),
        lifetime_epsilon=cap,
        epsilon_remaining=remaining,
        cap_used=used,
        accounts={account: _bounded(value) for account, value in accounts.items()},
        unverified_rounds=rounds(lambda charge: not charge.verified),
        rounds_with_shared_noise=rounds(lambda charge: charge.noise_from != "site"),
        rounds_with_unpinned_peers=rounds(lambda charge: charge.noise_from == "unpinned_peers"),
        rounds_with_no_colluder=rounds(lambda charge: charge.noise_from != "site" and charge.colluders == 0),
        rounds_with_visible_samples=rounds(_showed_its_samples),
        jobs=[_job_spending(totals.of_job(job_id), delta) for job_id in job_ids],
    )


def with_replacement(own: Statement, ledger: Entries) -> Statement:
    if not own.computed:
        return own
    return own.model_copy(update={"epsilon_if_replaced": _bounded(spent(ledger, own.unit, own.delta, replaced=True))})


def caveats(own: Statement) -> Iterator[str]:
    """What its figures rest on, besides the site's own machine."""
    if own.incomplete:
        yield "The copy of its ledger here may lack rounds until the site sends it again. Ask for its own report."
    elif not own.computed:
        yield "Its ledger is too long or too varied to add up here. Ask the site for its own report."
    if own.replaced_at:
        yield f"Its device was replaced on {day_of(own.replaced_at)}."
    if own.history_unverified:
        yield (
            "It replaced another device, and is not known to have been given that one's whole ledger. "
            "Its earlier history is unverified, and may lack rounds."
        )
    for former in own.former_caps:
        yield _former_cap_words(own, former)
    if own.unverified_rounds:
        rounds = counted(own.unverified_rounds, "round is", "rounds are")
        yield f"{rounds} inherited on the coordinator's word alone, and unverified."
    if own.rounds_with_shared_noise:
        yield (
            f"In {counted(own.rounds_with_shared_noise, 'round')} its peers added part of the noise. "
            "Its figures hold only if no "
            "more of them colluded with the coordinator than it allowed for. They cover a person's records at this "
            "site alone. Someone who has records at two sites of one group loses more than the sum of the two ε."
        )
    if any(job.shared_noise and job.keyholders for job in own.jobs):
        yield (
            "Some of those rounds trusted a key holder. Together with the coordinator it could open one upload, which "
            "has only a share of the noise."
        )
    if own.rounds_with_unpinned_peers:
        yield f"In {own.rounds_with_unpinned_peers} of those, the peers were not pinned, and might not have been real."
    if own.rounds_with_no_colluder:
        yield (
            f"{counted(own.rounds_with_no_colluder, 'round')} allowed for no colluder. "
            "A member of the group knows its own share "
            "of the noise, so against it those rounds cost up to half as much again."
        )
    if own.rounds_with_visible_samples:
        rounds = counted(own.rounds_with_visible_samples, "round")
        yield (
            f"In {rounds}, the steps are not recorded as hiding the size of their samples, which "
            "release 0.1.0 did not. A coordinator that timed them may have learnt more than ε allows."
        )


def _former_cap_words(own: Statement, former: FormerCap) -> str:
    if not own.budget_known:
        now = "Its present cap is not known."
    elif own.lifetime_epsilon is None:
        now = "It now has no cap."
    else:
        now = f"It now has one of {Cap(epsilon=own.lifetime_epsilon, unit=own.unit, delta=own.delta).describe()}."
    since = {
        True: "It has spent more than the earlier cap.",
        False: "Its ε is still within the earlier cap.",
        None: "Whether it has spent more than the earlier cap is not known here.",
    }
    return f"Until {day_of(former.until)} it had a cap of {former.describe()}. {now} {since[former.passed]}"


def day_of(timestamp: float) -> str:
    """In UTC."""
    return datetime.fromtimestamp(timestamp, timezone.utc).strftime("%Y-%m-%d")


def rounded_up(epsilon: float | None) -> str:
    """For people. Rounding to the nearest would understate half of the time."""
    return "unbounded" if epsilon is None or math.isinf(epsilon) else f"{math.ceil(epsilon * 100) / 100:.2f}"


def rounded_down(epsilon: float) -> str:
    """For what is left of a cap, which must not be overstated."""
    return f"{math.floor(epsilon * 100) / 100:.2f}"


def _job_spending(totals: Totals, delta: float) -> JobSpending:
    charges = [charge for charge, _ in totals.counted()]
    first = charges[0]
    updates = [(charge, count) for charge, count in totals.counted() if charge.kind is RoundKind.TRAINING]
    tallies = totals.of_kind(RoundKind.EVALUATION).counted()
    shared = [charge for charge in charges if charge.noise_from != "site"]
    return JobSpending(
        job_id=first.job_id,
        name=first.job_name,
        kind=first.job_kind,
        unit=first.unit,
        epsilon=_bounded(spent(totals, first.unit, delta)) if first.unit else None,
        rounds=sum(count for _, count in updates),
        values=sum(count * charge.values for charge, count in updates),
        evaluations=sum(count for charge, count in tallies if not charge.repeat),
        masked=all(charge.masked for charge in charges),
        peers_pinned=_all_pinned(charges),
        keyholders=sorted({charge.keyholder for charge in charges if charge.keyholder}),
        shared_noise=bool(shared),
        colluders=min(charge.colluders for charge in shared or charges),
        released_pixel_std=any(charge.pixel_std is not None for charge in charges),
        first_time=first.time,
        last_time=(totals.latest or first).time,
    )


def _all_pinned(charges: list[Charge]) -> bool | None:
    """An entry of 0.1.0 says so only where its noise was shared."""
    by_noise = {"site": None, "pinned_peers": True, "unpinned_peers": False}
    pins = {by_noise[charge.noise_from] if charge.peers_pinned is None else charge.peers_pinned for charge in charges}
    if False in pins:
        return False
    return True if pins == {True} else None


def _showed_its_samples(charge: Charge) -> bool:
    return not charge.overflow and any(isinstance(event, Gaussian) and event.sample_rate < 1 for event in charge.events)


def _bounded(epsilon: float) -> float | None:
    return None if math.isinf(epsilon) else epsilon
