"""`unit: client`: each site's whole update is clipped, and its group adds Skellam noise (Paper B).

It hides all of a site's records together, on the assumptions in `fl_core.privacy.skellam`. It therefore hides each
record and each person too, at twice the sensitivity.
"""

from collections.abc import Mapping
from typing import ClassVar

from fl_core.job.sections.privacy import Unit
from fl_core.privacy.events import Event, Skellam
from fl_core.privacy.mechanisms.mechanism import Conversion, PrivateMechanism, as_charged
from fl_core.privacy.skellam import UpdateNoise, noisy_sum_bits, private_step
from fl_core.privacy.tally_noise import SkellamTallyNoise
from fl_core.vectors.codec import ring_bits


def _for_a_part(event: Event) -> Event | None:
    return event.doubled() if isinstance(event, Skellam) else None


class ClientLevel(PrivateMechanism):
    clips_records = False
    clips_update = True
    noises_on_grid = True
    protects = "the whole site"
    words = "per site (all of its records together)"
    accounts: ClassVar[Mapping[Unit, Conversion]] = {"client": as_charged, "record": _for_a_part, "person": _for_a_part}

    def round_noise(self, multiplier: float, *, records: int, coordinates: int) -> UpdateNoise:
        return UpdateNoise(self.privacy.clip, coordinates, self.job.bits, multiplier)

    def tally_noise_at(self, multiplier: float) -> SkellamTallyNoise:
        return SkellamTallyNoise(multiplier)

    def contrast_noise(self, first_multiplier: float) -> None:
        """σ only shapes the update, which is clipped and noised whatever shaped it."""

    def grid_step(self, count: int) -> float:
        return private_step(self.privacy.clip, count, self.job.bits)

    def sum_bits(self, count: int, bits: int, group_size: int, noise_multiplier: float) -> int:
        with_noise = noisy_sum_bits(self.privacy.clip, count, bits, group_size, noise_multiplier)
        return max(ring_bits(bits, group_size), with_noise)
