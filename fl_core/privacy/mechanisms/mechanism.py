"""What the rest of the code may ask about a job's differential privacy.

A mechanism never states a price on its own. It hands over an object that adds the noise, and the site is charged that
object's `event`. So a round cannot be charged for one thing and run another.

Nothing else compares a unit's name. What a unit implies elsewhere follows from where it clips.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import ClassVar

from fl_core.base.errors import ProtocolError, Reason
from fl_core.job.schema import Job
from fl_core.job.sections.privacy import MAX_NOISE, Privacy, Unit
from fl_core.privacy.events import MAX_MEMBERS, ConvertedGaussian, Cost, Event, Gaussian
from fl_core.privacy.gaussian import DpSgd, GaussianNoise
from fl_core.privacy.skellam import UpdateNoise
from fl_core.privacy.tally_noise import TallyNoise
from fl_core.vectors.codec import MAX_RING_BITS

RoundNoise = DpSgd | UpdateNoise
Conversion = Callable[[Event], Cost | None]
"""From an event to what it costs one account. None if it gives that account no bound."""


class Mechanism(ABC):
    """The coordinator and the sites derive the same one from the job."""

    clips_records: ClassVar[bool]
    """Whether training clips each record's gradient. The model must then treat each record alone."""

    clips_update: ClassVar[bool]
    """Whether the finished update is clipped and noised, which covers all that the site did to make it.

    The noise is then shared within a group. A site sends zeros where its work failed, since a refusal would not be
    covered. Under any other DP, whatever reads the data outside the gradients is noised too, or refused.
    """

    counts_people: ClassVar[bool] = False
    """Whether it samples, clips and counts people, where any other takes records."""

    noises_on_grid: ClassVar[bool] = False
    """Whether the noise is added as the update is encoded, once the group is known. Its members agree on how much."""

    needs_pinned_peers: ClassVar[bool] = False
    """Whether a site that has not pinned its peers adds the whole noise itself, whatever else its policy says."""

    def __init__(self, job: Job) -> None:
        self.job = job

    @property
    def shares_noise(self) -> bool:
        """A job that does not train lets each site fit its noise to its cap, so none can count on another's."""
        return self.noises_on_grid and self.job.masked and self.job.trains

    @abstractmethod
    def grid_step(self, count: int) -> float | None:
        """The step that the charge assumes for an update of that many values. None where any grid will do."""

    @abstractmethod
    def sum_bits(self, count: int, bits: int, group_size: int, noise_multiplier: float) -> int:
        """The bits that hold a group's sum of updates, with any noise that is added on the grid."""

    @abstractmethod
    def tally_noise(self) -> TallyNoise | None:
        """For one evaluation in a job that trains. `calibration.tally_noise_of` serves a job of any kind."""

    def ring_width(self, count: int, bits: int, group_size: int, noise_multiplier: float) -> int:
        """Raises ProtocolError if the sum could wrap."""
        width = self.sum_bits(count, bits, group_size, noise_multiplier)
        if width > MAX_RING_BITS:
            raise ProtocolError(Reason.UNSUITABLE_JOB, f"a sum of {group_size} needs a ring of {width} bits")
        return width


class PrivateMechanism(Mechanism):
    protects: ClassVar[str]
    """Completes "the site caps its epsilon for"."""

    words: ClassVar[str]
    """Follows an ε in a report."""

    accounts: ClassVar[Mapping[Unit, Conversion]]
    """Those that its rounds are charged to. One such round leaves every other account unbounded."""

    grouped_accounts: ClassVar[Collection[Unit]] = ()
    """Those that are charged too, by group privacy, if the site has held each person to a number of records."""

    def __init__(self, job: Job, privacy: Privacy) -> None:
        super().__init__(job)
        self.privacy = privacy

    @abstractmethod
    def round_noise(self, multiplier: float, *, records: int, coordinates: int) -> RoundNoise:
        """For one round at a site of that many records or people, whose update has that many values."""

    @abstractmethod
    def tally_noise_at(self, multiplier: float) -> TallyNoise: ...

    def tally_noise(self) -> TallyNoise:
        return self.tally_noise_at(self.tally_multiplier)

    @abstractmethod
    def contrast_noise(self, first_multiplier: float) -> GaussianNoise | None:
        """For the job's one release of the pixels' σ. None only where the update's own noise covers σ."""

    @classmethod
    def converted(cls, events: Sequence[Event], account: Unit, max_records_per_person: int | None) -> list[Cost] | None:
        """What its own events cost that account. None if they give it no bound."""
        convert = cls.accounts.get(account)
        if account in cls.grouped_accounts and max_records_per_person:
            convert = functools.partial(_for_a_group, members=max_records_per_person)
        if convert is None:
            return None
        converted = [own for event in events if (own := convert(event))]
        return converted if len(converted) == len(events) else None

    @property
    def tally_multiplier(self) -> float:
        """Such that all of a job's evaluations together take about a twentieth of its budget, or less."""
        if self.privacy.epsilon:
            for_one = 20 / self.privacy.epsilon
        else:
            for_one = 4 * (self.privacy.noise_multiplier or 0)
        return min(MAX_NOISE, max(1, for_one) * math.sqrt(self.job.site_evaluations))


def as_charged(event: Event) -> Event:
    """The conversion to a mechanism's own account."""
    return event


def _for_a_group(event: Event, members: int) -> Cost | None:
    if not isinstance(event, Gaussian) or members > MAX_MEMBERS:
        return None
    return event if members == 1 else ConvertedGaussian(event, members)
