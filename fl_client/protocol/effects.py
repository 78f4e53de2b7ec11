"""What the participant asks of its driver, and what it asks of the site's data.

Effects are carried out in order, and one that stores something must be durable before the next
begins. That is what makes "nothing leaves uncharged" true across a crash.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from typing_extensions import assert_never

from fl_client.protocol.kept_tally import KeptTally
from fl_core.base.arrays import Floats, Integers
from fl_core.base.randomness import SecureRandom
from fl_core.job.schema import Job
from fl_core.learning.algorithms.terms import Term
from fl_core.privacy.charges import Charge
from fl_core.privacy.gaussian import DpSgd
from fl_core.vectors.weights import Shapes
from fl_core.wire.messages import Message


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
class StoreCohort:
    """The peers that this client will hold every later job without DP to."""

    fingerprints: tuple[str, ...]


@dataclass(frozen=True)
class StoreTally:
    job_id: str
    tally: KeptTally


@dataclass(frozen=True)
class StoreModel:
    """So that a restart neither downloads the frozen values again nor loses SCAFFOLD's control variates."""

    job_id: str
    version: int
    weights: Floats = field(repr=False)
    control: Floats | None = field(default=None, repr=False)
    own_control: Floats | None = field(default=None, repr=False)


@dataclass(frozen=True)
class _Work:
    job: Job
    round: int
    """Its number among the rounds of its kind."""
    version: int
    weights: Floats = field(repr=False)
    seed: int
    max_records_per_person: int | None = field(default=None, kw_only=True)
    """What the round's charge says of the data. The work is refused if the data no longer keeps to it."""


@dataclass(frozen=True)
class Score(_Work):
    """Make the job's tally: of the model's answers on the site's held-out records, or of the records themselves."""

    full_tally: bool = True
    """False in a round with a daemon of 0.1.0, whose tally has fewer parts."""


@dataclass(frozen=True)
class Train(_Work):
    radius: float | None
    dp_sgd: DpSgd | None
    """The very object whose event was charged."""
    rng: SecureRandom = field(repr=False)
    terms: tuple[Term, ...] = ()
    """What the job's algorithm adds."""


@dataclass(frozen=True)
class StopTraining:
    pass


Work = Train | Score
"""The driver has it carried out by `perform`, and answers with `Participant.trained`."""

Effect = Send | StoreCharge | StoreGroup | StoreCohort | StoreTally | StoreModel | Work | StopTraining


@dataclass(frozen=True)
class Profile:
    """How a job fits this site. All of its figures follow from the job and the site's card."""

    records: int
    """Or people, where the job's unit is a person."""
    parameters: int
    size: int
    pixel_moments: Callable[[], tuple[float, float]] = field(repr=False, compare=False)
    """Readies the records for the job, and sums their `contrast.moments`. It is called only once a round is accepted.

    Only a charged release may use the sums. It raises ShieldwallError if the site's own machine fails it.
    """
    statistics: int = 0
    layout_digest: bytes = b""
    validating: int = 0
    """How many of the records tune the attack, and are not trained on."""
    derives: bool = False
    """Whether the site works out tokens or features from the model's frozen values, and so wants them early."""
    max_records_per_person: int | None = None
    """If the site has held all of the data that the job reads to one."""
    shapes: Shapes = ()
    """Of the tensors that the parameters are in."""
    edition: bytes = field(default=b"", repr=False)
    """It changes whenever the files show that a record may have been withdrawn. It never leaves the site."""

    @property
    def trained_on(self) -> int:
        return self.records - self.validating

    @property
    def moving(self) -> int:
        return self.parameters + self.statistics


class Learner(Protocol):
    def profile(self, job: Job) -> Profile:
        """Raises InputError if the job does not suit the site. It goes by the card, and reads no record."""

    def train(self, work: Train, stopped: Callable[[], bool]) -> Floats:
        """The trained parameters less the given ones, and then the change in any shared statistics.

        For a `SharedStep` it is minus the sum of the clipped gradients, in double precision and with no noise.

        An error is reported to the coordinator, so it may not depend on any record. It may return anything once
        `stopped()` is true.
        """

    def score(self, work: Score, stopped: Callable[[], bool]) -> Integers:
        """A tally, as `tally_of` lays it out for the job."""


Result = Floats | Integers


def perform(learner: Learner, work: Work, stopped: Callable[[], bool]) -> Result:
    match work:
        case Train():
            return learner.train(work, stopped)
        case Score():
            return learner.score(work, stopped)
        case _:
            assert_never(work)
