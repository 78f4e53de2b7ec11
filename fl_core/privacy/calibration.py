"""Fits a client's noise to the job's ε, over the rounds that this client expects to take part in."""

import functools
import math
from dataclasses import dataclass

from scipy.optimize import brentq

from fl_core.base.errors import InputError
from fl_core.job.schema import Job
from fl_core.job.sections.privacy import MAX_NOISE, MIN_NOISE, Privacy
from fl_core.privacy import accountant, skellam
from fl_core.privacy.events import Event, Gaussian
from fl_core.vectors import tally

# A schedule is a staircase, so that a long job still leaves few distinct events to compose.
_STAGES = 16


@dataclass(frozen=True)
class NoisePlan:
    """One client's noise in one job. A *turn* is a round that it takes part in, counted from 0."""

    job: Job
    privacy: Privacy
    records: int
    parameters: int
    turns: int
    first_multiplier: float

    def multiplier(self, turn: int) -> float:
        stages = min(self.turns, _STAGES)
        progress = min(turn * stages // self.turns, stages - 1) / max(1, stages - 1)
        return min(MAX_NOISE, max(MIN_NOISE, self.first_multiplier * self.privacy.final_noise_ratio**progress))

    def round_event(self, turn: int, coordinates: int | None = None) -> Event:
        """The charge for a turn. Without a count of coordinates, the dearest that the job allows."""
        if self.privacy.unit == "client":
            count = coordinates or self.job.sparse_counts(self.parameters)[0]
            return skellam.mechanism(self.privacy.clip, count, self.job.bits, self.multiplier(turn))
        return Gaussian(
            noise_multiplier=self.multiplier(turn),
            sample_rate=min(1.0, self.job.training.batch_size / self.records),
            steps=self.job.training.steps_for(self.records),
        )

    @property
    def contrast_event(self) -> Gaussian | None:
        """The one release of σ that sets the attack's radius. It takes about 1% of the budget.

        At client level σ only shapes the update, which is clipped and noised whatever shaped it.
        """
        if self.privacy.unit != "record" or not (self.job.adversarial and self.job.adversarial.radius_scale):
            return None
        multiplier = 50 / self.privacy.epsilon if self.privacy.epsilon else 10 * self.first_multiplier
        return Gaussian(noise_multiplier=min(MAX_NOISE, max(MIN_NOISE, multiplier)))

    @property
    def evaluation_event(self) -> Event | None:
        return tally.noise_event(self.job, self.privacy) if self.job.evaluates_at_clients else None

    def events(self) -> list[Event]:
        stages = min(self.turns, _STAGES)
        starts = [-(-stage * self.turns // stages) for stage in range(stages + 1)]
        events: list[Event] = [self.contrast_event] if self.contrast_event else []
        events += [self.evaluation_event] * tally.planned(self.job) if self.evaluation_event else []
        for stage in range(stages):
            events += [self.round_event(starts[stage])] * (starts[stage + 1] - starts[stage])
        return events

    def epsilon(self) -> float:
        return accountant.epsilon(self.events(), self.privacy.delta)


@functools.lru_cache(maxsize=4096)
def calibrate(job: Job, privacy: Privacy, *, records: int, parameters: int, turns: int) -> NoisePlan:
    """The least noise, to about 0.1%, whose whole plan costs no more than the job's ε."""
    plan = functools.partial(NoisePlan, job, privacy, records, parameters, turns)
    if privacy.noise_multiplier is not None:
        return plan(privacy.noise_multiplier)
    target = privacy.epsilon or 0.0

    @functools.cache
    def excess(log_noise: float) -> float:
        return math.log(min(plan(2**log_noise).epsilon(), 1e9) / target)

    high = 0.0
    while excess(high) > 0:
        high += 1
        if 2**high > MAX_NOISE:
            raise InputError(f"No amount of noise meets epsilon {target:g}. Raise it, or train for less.")
    while excess(high - 1) <= 0:
        high -= 1
        if 2 ** (high - 1) < MIN_NOISE:
            return plan(2**high)
    log_noise = brentq(excess, high - 1, high, xtol=5e-4) + 5e-4
    while excess(log_noise) > 0:
        log_noise += 1e-3
    return plan(2**log_noise)


def expected_turns(job: Job, *, available: int, rounds_left: int) -> int:
    """How many of the remaining rounds fall to one client, when turns are shared out evenly."""
    return -(-rounds_left * job.selected_of(available) // available)
