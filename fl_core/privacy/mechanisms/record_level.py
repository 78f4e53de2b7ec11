"""`unit: record`: DP-SGD at the site.

It hides any one record from everyone, even a coordinator that breaks the protocol, since all of the noise is added
before anything leaves. Compression and masks are post-processing. It bounds nothing for a site as a whole, and
something for a person only where the site limits each person's records.
"""

from collections.abc import Collection, Mapping
from typing import ClassVar

from fl_core.job.sections.privacy import Unit
from fl_core.privacy import contrast
from fl_core.privacy.events import Gaussian, usable_multiplier
from fl_core.privacy.fixed_work import OVERFLOW_SHARE
from fl_core.privacy.gaussian import DpSgd, GaussianNoise
from fl_core.privacy.mechanisms.mechanism import Conversion, PrivateMechanism, as_charged
from fl_core.privacy.tally_noise import GaussianTallyNoise
from fl_core.vectors.codec import ring_bits


class RecordLevel(PrivateMechanism):
    clips_records = True
    clips_update = False
    protects = "each record"
    words = "per record (one photo, one volume, or one row of a table)"
    accounts: ClassVar[Mapping[Unit, Conversion]] = {"record": as_charged}
    grouped_accounts: ClassVar[Collection[Unit]] = frozenset(["person"])

    def round_noise(self, multiplier: float, *, records: int, coordinates: int) -> DpSgd:
        training = self.job.training
        event = Gaussian(
            noise_multiplier=multiplier,
            sample_rate=training.rate_for(records),
            steps=training.steps_for(records),
        )
        return DpSgd(
            event, sensitivity=self.privacy.clip, overflow=OVERFLOW_SHARE * self.privacy.delta, priced_for=records
        )

    def tally_noise_at(self, multiplier: float) -> GaussianTallyNoise:
        return GaussianTallyNoise(Gaussian(noise_multiplier=multiplier))

    def contrast_noise(self, first_multiplier: float) -> GaussianNoise:
        """It takes about 1% of the budget."""
        if self.privacy.epsilon:
            multiplier = 50 / self.privacy.epsilon
        else:
            multiplier = 10 * first_multiplier
        return GaussianNoise(Gaussian(noise_multiplier=usable_multiplier(multiplier)), contrast.SENSITIVITY)

    def grid_step(self, count: int) -> float | None:
        return None

    def sum_bits(self, count: int, bits: int, group_size: int, noise_multiplier: float) -> int:
        return ring_bits(bits, group_size)
