"""Fits a client's noise to the job's ε, over the rounds that this client expects to take part in.

The search assumes only that more noise never costs more. No guarantee rests on it: the site adds up its ledger before
every round, and stops when the next would pass the job's ε or its own cap.
"""

import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from scipy.optimize import brentq

from fl_core.base.errors import InputError
from fl_core.job.schema import Job
from fl_core.job.sections.privacy import MAX_NOISE, MIN_NOISE, Privacy, Unit
from fl_core.privacy import accountant
from fl_core.privacy.events import Cost, Event, usable_multiplier
from fl_core.privacy.fixed_work import OVERFLOW_SHARE
from fl_core.privacy.gaussian import GaussianNoise
from fl_core.privacy.mechanisms.mechanism import PrivateMechanism, RoundNoise
from fl_core.privacy.mechanisms.table import private_mechanism_of
from fl_core.privacy.renyi_filter import filter_for
from fl_core.privacy.tally_noise import TallyNoise

# A schedule is a staircase, so that a long job still leaves few distinct events to compose.
_STAGES = 16


@dataclass(frozen=True)
class NoisePlan:
    """One client's noise in one job. A *turn* is a round that it takes part in, counted from 0."""

    mechanism: PrivateMechanism
    records: int
    """Or people, where the mechanism counts those."""
    parameters: int
    turns: int
    first_multiplier: float
    max_records_per_person: int | None = None
    """If the site enforces one."""

    def multiplier(self, turn: int) -> float:
        stages = min(self.turns, _STAGES)
        stage = min(turn * stages // self.turns, stages - 1)
        progress = stage / max(1, stages - 1)
        return usable_multiplier(self.first_multiplier * self.mechanism.privacy.final_noise_ratio**progress)

    def round_noise(self, turn: int, coordinates: int | None = None) -> RoundNoise:
        """Without a count of coordinates, the dearest that the job allows."""
        count = coordinates or self.mechanism.job.sparse_counts(self.parameters)[0]
        return self.mechanism.round_noise(self.multiplier(turn), records=self.records, coordinates=count)

    @property
    def contrast_noise(self) -> GaussianNoise | None:
        """For the one release of σ, in a job whose attack takes its radius from that."""
        adversarial = self.mechanism.job.adversarial
        if adversarial and adversarial.radius_scale:
            return self.mechanism.contrast_noise(self.first_multiplier)
        return None

    @property
    def tally_noise(self) -> TallyNoise | None:
        job = self.mechanism.job
        if not job.trains:
            # The one tally has the job's whole budget.
            return self.mechanism.tally_noise_at(self.multiplier(0))
        return self.mechanism.tally_noise() if job.evaluates_at_clients else None

    def events(self, turns: int | None = None) -> list[Event]:
        """All that the job will charge, or that its first turns will with their share of the evaluations."""
        turns = self.turns if turns is None else turns
        events: list[Event] = []
        if contrast_noise := self.contrast_noise:
            events.append(contrast_noise.event)
        if tally_noise := self.tally_noise:
            events += [tally_noise.event] * math.ceil(self.mechanism.job.site_evaluations * turns / self.turns)
        if not self.mechanism.job.trains:
            return events

        stages = min(self.turns, _STAGES)
        starts = [math.ceil(stage * self.turns / stages) for stage in range(stages + 1)]
        for first, following in itertools.pairwise(starts):
            events += [self.round_noise(first).event] * (min(following, turns) - first)
        return events

    def epsilon(self) -> float:
        delta = self.mechanism.privacy.delta
        return accountant.epsilon(self.events(), delta * (1 - OVERFLOW_SHARE * self.turns))

    def costs(self, account: Unit) -> list[Cost] | None:
        return self.mechanism.converted(self.events(), account, self.max_records_per_person)


@functools.lru_cache(maxsize=4096)
def affordable_events(plan: NoisePlan) -> Counter[Event]:
    """The plan's, if together they are within the job's ε. Any of them then are, so no round need add them up again."""
    target = plan.mechanism.privacy.epsilon
    return Counter(plan.events() if target and plan.epsilon() <= target else ())


@functools.lru_cache(maxsize=4096)
def calibrate(job: Job, privacy: Privacy, *, records: int, parameters: int, turns: int) -> NoisePlan:
    """The least noise, to about 0.1%, whose whole plan costs no more than the job's ε."""
    mechanism = private_mechanism_of(job, privacy)
    plan = functools.partial(NoisePlan, mechanism, records, parameters, turns)
    if privacy.noise_multiplier is not None:
        return plan(privacy.noise_multiplier)
    target = privacy.epsilon or 0.0

    multiplier = _least_noise(lambda noise: plan(noise).epsilon() / target)
    if multiplier is None:
        raise InputError(f"No amount of noise meets epsilon {target:g}. Raise it, or train for less.")
    return plan(multiplier)


def tally_noise_of(job: Job) -> TallyNoise | None:
    """What the job asks of each site. In a job that does not train, a site may add more to fit its cap."""
    if job.privacy is None:
        return None
    if job.trains:
        return private_mechanism_of(job, job.privacy).tally_noise()
    return calibrate(job, job.privacy, records=1, parameters=1, turns=1).tally_noise


@functools.lru_cache(maxsize=4096)
def fitted_to_cap(plan: NoisePlan, account: Unit, cap: float, delta: float) -> NoisePlan:
    """With more noise if need be, so that the job takes no larger a share of the filter than its ε is of the cap.

    Jobs whose ε add up to the cap then all run to their ends. A job that is over the cap is left to be refused.
    """
    if (events := plan.costs(account)) is None or not (asked := accountant.epsilon(events, delta)) <= cap:
        return plan

    def excess(noise: float) -> float:
        louder = dataclasses.replace(plan, first_multiplier=noise)
        return filter_for(cap, delta).share_taken(louder.costs(account) or []) * cap / asked

    if excess(plan.first_multiplier) <= 1:
        return plan
    multiplier = _least_noise(excess) or plan.first_multiplier
    return dataclasses.replace(plan, first_multiplier=max(multiplier, plan.first_multiplier))


def _least_noise(ratio: Callable[[float], float]) -> float | None:
    """The least multiplier, to about 0.1%, at which a cost's ratio to its target is at most 1. None if none is."""

    @functools.cache
    def excess(log_noise: float) -> float:
        return math.log(min(ratio(2**log_noise), 1e12))

    high = 0.0
    while excess(high) > 0:
        high += 1
        if 2**high > MAX_NOISE:
            return None
    while excess(high - 1) <= 0:
        high -= 1
        if 2 ** (high - 1) < MIN_NOISE:
            return 2**high
    log_noise = brentq(excess, high - 1, high, xtol=5e-4) + 5e-4
    while excess(log_noise) > 0:
        log_noise += 1e-3
    return 2**log_noise


def expected_turns(job: Job, *, available: int, rounds_left: int) -> int:
    """How many of the remaining rounds fall to one client, when turns are shared out evenly."""
    return -(-rounds_left * job.selected_of(available) // available)
