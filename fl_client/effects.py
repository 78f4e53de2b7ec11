"""What the participant asks of its driver, and what it asks of the site's data.

Effects are carried out in order, and one that stores something must be durable before the next
begins. That is what makes "nothing leaves uncharged" true across a crash.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from fl_core.arrays import Floats
from fl_core.job import Job
from fl_core.messages import Message
from fl_core.privacy.charges import Charge
from fl_core.privacy.events import Gaussian
from fl_core.randomness import SecureRandom


@dataclass(frozen=True)
class Send:
    message: Message


@dataclass(frozen=True)
class StoreCharge:
    charge: Charge


@dataclass(frozen=True)
class StoreGroup:
    """The fixed group that this client will hold the job to."""

    job_id: str
    fingerprints: tuple[str, ...]


@dataclass(frozen=True)
class Train:
    """The driver answers with `Participant.trained`."""

    job: Job
    round: int
    version: int
    weights: Floats = field(repr=False)
    seed: int
    radius: float | None
    dp_sgd: Gaussian | None
    """Under record-level DP, the very event that was charged."""
    rng: SecureRandom = field(repr=False)


@dataclass(frozen=True)
class StopTraining:
    pass


Effect = Send | StoreCharge | StoreGroup | Train | StopTraining


@dataclass(frozen=True)
class Profile:
    """How a job fits this site's data."""

    records: int
    parameters: int
    size: int
    pixel_moments: tuple[float, float] = field(repr=False)
    """Sums over the records of their `contrast.moments`. Private: only a charged release may use them."""


class Learner(Protocol):
    def profile(self, job: Job) -> Profile:
        """Raises InputError if the job does not suit the site. That may not depend on any record's content."""

    def train(self, task: Train, stopped: Callable[[], bool]) -> Floats:
        """The trained parameters less the given ones. It may return anything once `stopped()` is true."""
