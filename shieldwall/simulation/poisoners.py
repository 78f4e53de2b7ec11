"""Clients that corrupt training, for simulations and the demo. All of them follow the protocol."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from typing_extensions import assert_never

from fl_client.protocol.effects import Learner, Profile, Score, Train, Work
from fl_core.base.arrays import Floats, Integers
from fl_core.base.randomness import derive_seed
from fl_core.data.dataset import Dataset
from fl_core.job.schema import Job
from fl_core.learning.tasks.table import task_of
from fl_core.vectors.codec import norm
from fl_core.wire.messages import Message, Upload
from shieldwall.simulation import backdoors
from shieldwall.simulation.poisonings import Poisoning
from shieldwall.trained.backdoor import Trigger


class Spy:
    """Gives colluding poisoners the round's honest updates, which is more than masks would let them see."""

    def __init__(self) -> None:
        self._round, self._count = 0, 0
        self._sum = self._sum_of_squares = np.zeros(0)

    def see(self, round_number: int, update: Floats) -> None:
        if round_number != self._round:
            self._round, self._count = round_number, 0
            self._sum, self._sum_of_squares = np.zeros(len(update)), np.zeros(len(update))
        self._count += 1
        self._sum += update
        self._sum_of_squares += np.square(update, dtype=np.float64)

    def mean_and_std(self, round_number: int, own: Floats) -> tuple[Floats, Floats]:
        """With no honest client in the round, the poisoner's own update stands in."""
        if round_number != self._round:
            return own, np.zeros_like(own)
        mean = self._sum / self._count
        return mean, np.sqrt(np.maximum(self._sum_of_squares / self._count - mean**2, 0))


@dataclass(frozen=True)
class Poisoner:
    """With no `poisoning`, it is an honest client that is spied on."""

    honest: Learner
    poisoning: Poisoning | None
    spy: Spy = dataclasses.field(default_factory=Spy)
    misled: Learner | None = None
    """The same learner on `poisoned_data`, for the kinds that have any."""
    poisoners_in_its_group: Callable[[], int] = lambda: 1

    def profile(self, job: Job) -> Profile:
        return self.honest.profile(job)

    def learner_for(self, work: Work) -> Learner:
        return self.misled if self._poisons(work) and self.misled else self.honest

    def as_done(self, work: Work) -> Work:
        """Nobody can see whether a site adds its own noise, so one that plants a backdoor leaves it out."""
        if not (self._poisons(work) and self.poisoning and self.poisoning.trigger):
            return work
        if not (isinstance(work, Train) and work.dp_sgd):
            return work
        noiseless = dataclasses.replace(work.dp_sgd, event=work.dp_sgd.event.thinned(0))
        return dataclasses.replace(work, dp_sgd=noiseless)

    def _poisons(self, work: Work) -> bool:
        return isinstance(work, Train) and self.poisoning is not None and work.round in self.poisoning.rounds

    def train(self, work: Train, stopped: Callable[[], bool]) -> Floats:
        update = self.learner_for(work).train(work, stopped)
        if self.poisoning and self._poisons(work):
            return self._corrupt(self.poisoning, update, work)
        if self.poisoning is None:
            self.spy.see(work.round, update)
        return update

    def score(self, work: Score, stopped: Callable[[], bool]) -> Integers:
        return self.honest.score(work, stopped)

    def _corrupt(self, poisoning: Poisoning, update: Floats, work: Train) -> Floats:
        match kind := poisoning.kind:
            case "sign-flip":
                return update * np.float32(-poisoning.scale)
            case "nan":
                return update * np.float32(np.nan)
            case "noise":
                noise = np.random.default_rng([work.seed, 2]).standard_normal(len(update))
                return (noise * (poisoning.scale * norm(update) / norm(noise))).astype(np.float32)
            case "alie":
                mean, std = self.spy.mean_and_std(work.round, update)
                return (mean - 1.5 * std).astype(np.float32)
            case "ipm":
                mean, _ = self.spy.mean_and_std(work.round, update)
                return (-3 * mean).astype(np.float32)
            case "scaled" | "blended" | "dba" | "adaptive":
                mean, std = self.spy.mean_and_std(work.round, update)
                return backdoors.just_past_the_screen(update, mean, std, work.job, self.poisoners_in_its_group())
            case "neurotoxin":
                mean, std = self.spy.mean_and_std(work.round, update)
                quiet = backdoors.on_quiet_coordinates(update, mean)
                return backdoors.just_past_the_screen(quiet, mean, std, work.job, self.poisoners_in_its_group())
            case "label-flip" | "backdoor" | "junk":
                # These spoil the data, or the upload.
                return update
            case _:
                assert_never(kind)


def poisoned_data(poisoning: Poisoning, data: Dataset, job: Job) -> Dataset | None:
    """None for a kind that trains on the true data."""
    task = task_of(job)
    trigger = poisoning.trigger or Trigger()
    match kind := poisoning.kind:
        case "label-flip":
            return task.with_flipped_labels(data)
        case "backdoor" | "blended" | "scaled" | "neurotoxin":
            return backdoors.backdoored(data, task, trigger)
        case "dba":
            return backdoors.backdoored(data, task, trigger, strip=poisoning.place, strips=poisoning.accomplices)
        case "adaptive":
            return backdoors.with_decoys(backdoors.backdoored(data, task, trigger), trigger)
        case "sign-flip" | "noise" | "junk" | "nan" | "alie" | "ipm":
            return None
        case _:
            assert_never(kind)


def junk_in_place_of(message: Message, name: str, poisonings: Mapping[str, Poisoning], seed: int) -> Message:
    """Random bytes are random ring elements, far outside the grid that an honest client keeps to."""
    poisoning = poisonings.get(name)
    if isinstance(message, Upload) and poisoning and poisoning.kind == "junk" and message.round in poisoning.rounds:
        rng = np.random.default_rng(derive_seed(seed, "junk", message.round, name))
        return dataclasses.replace(message, packed=rng.bytes(len(message.packed)))
    return message
