"""A job without a `privacy` section. It adds no noise, and its rounds leave every account unbounded."""

from fl_core.privacy.mechanisms.mechanism import Mechanism
from fl_core.vectors.codec import ring_bits


class NoPrivacy(Mechanism):
    clips_records = False
    clips_update = False

    def grid_step(self, count: int) -> None:
        return None

    def sum_bits(self, count: int, bits: int, group_size: int, noise_multiplier: float) -> int:
        return ring_bits(bits, group_size)

    def tally_noise(self) -> None:
        return None
