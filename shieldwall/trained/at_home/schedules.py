"""How long a site trains by itself, and in what batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fl_core.job.schema import Job

# DP wants few steps on large batches, so that the noise is small. A site alone has no such reason.
_LARGEST_BATCH = 64
_FEWEST_STEPS = 200
_MOST_EPOCHS_FOR_THE_FEWEST_STEPS = 100
_FEWEST_ROUNDS = 10
# The optimiser starts afresh in each round, and needs some steps to gather its momentum.
_FEWEST_STEPS_A_ROUND = 10
_LARGEST_TUNING_BATCH = 32


@dataclass(frozen=True)
class Schedule:
    rounds: int
    steps_a_round: int
    batch_size: int
    stops_early: bool
    """Whether it may end after whichever round does best on validation records."""


def epochs_in_the_job(job: Job, sites: Sequence[int]) -> float:
    """How often the job passes over a record, on average, if sites with so many records are in every round."""
    training = job.training
    passed = sum(
        job.rounds * training.steps_for(records) * records / math.ceil(records / training.batch_for(records))
        for records in sites
    )
    return passed / sum(sites)


def baseline_schedule(job: Job, sites: Sequence[int]) -> Schedule:
    """For the records of those sites together. It is at least as much training as the job gives them."""
    records = sum(sites)
    steps_an_epoch, batch_size = _even_batches(job, records, _LARGEST_BATCH)
    fewest = min(_FEWEST_STEPS, _MOST_EPOCHS_FOR_THE_FEWEST_STEPS * steps_an_epoch)
    steps = max(fewest, math.ceil(epochs_in_the_job(job, sites) * steps_an_epoch))
    rounds = max(_FEWEST_ROUNDS, min(job.rounds, steps // _FEWEST_STEPS_A_ROUND))
    return Schedule(rounds, math.ceil(steps / rounds), batch_size, stops_early=True)


def tuning_schedule(job: Job, records: int, epochs: int) -> Schedule:
    steps_an_epoch, batch_size = _even_batches(job, records, _LARGEST_TUNING_BATCH)
    return Schedule(epochs, steps_an_epoch, batch_size, stops_early=False)


def _even_batches(job: Job, records: int, largest: int) -> tuple[int, int]:
    """How many make an epoch, and their size. A last batch of a few records would jolt the model as it finishes."""
    count = math.ceil(records / min(job.training.batch_for(records), largest))
    return count, math.ceil(records / count)
