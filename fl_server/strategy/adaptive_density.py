"""`density: adaptive`: how many coordinates a round sends, and at how many bits.

The more the groups disagree, the more of an update is noise, and the less of it is worth sending.
"""

from collections.abc import Collection, Sequence

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.job.schema import Job
from fl_core.job.sections.compression import COARSE_BITS
from fl_core.review.uploads import upload_size
from fl_core.vectors import codec

# Until two groups have been compared.
UNKNOWN_DISAGREEMENT = 0.5
_ENERGY_RANGE = (0.5, 0.9)
# Rounding may add this share of the variance that there is between groups anyway.
_ROUNDING_ALLOWED = 0.1
# Over the job, each client is to send as many values as this many whole updates.
_PASSES = 6


def disagreement(means: Collection[Floats], centre: Floats) -> float:
    """The variance between groups, as a share of their mean square. By medians, which no one group controls."""
    square = float(np.median([codec.norm(mean) ** 2 for mean in means]))
    if len(means) < 2 or square == 0:
        return UNKNOWN_DISAGREEMENT
    variance = float(np.median([codec.norm(mean - centre) ** 2 for mean in means])) * len(means) / (len(means) - 1)
    return min(1.0, variance / square)


def wanted_count(activity: Floats, disagreeing: float, counts: Sequence[int]) -> int:
    """The fewest coordinates that hold as much of the updates' energy as the groups agree on."""
    energy = np.cumsum(np.sort(np.square(activity, dtype=np.float64))[::-1])
    wanted = np.clip(1 - disagreeing, *_ENERGY_RANGE) * energy[-1]
    return next((count for count in counts if energy[count - 1] >= wanted), counts[-1])


def least_count(counts: Sequence[int], parameters: int, turns: int) -> int:
    """What a client holds back waits for its later turns. With too few of those it comes late, or never."""
    return next((count for count in counts if round(count / parameters * turns, 2) >= _PASSES), counts[-1])


def wanted_bits(job: Job, disagreeing: float) -> int:
    """Stochastic rounding adds step² / 6 to each member's values, and a group's mean divides that."""
    rounding = codec.grid_step(1, COARSE_BITS) ** 2 / 6 / job.smallest_group
    return COARSE_BITS if rounding <= _ROUNDING_ALLOWED * disagreeing else job.bits


def affordable_count(job: Job, parameters: int, wanted: int, bits: int, bytes_per_second: float | None) -> int:
    """The most, up to `wanted`, that a link of that speed uploads in the job's `upload_seconds`. Or else the fewest."""
    counts = job.sparse_counts(parameters)
    if job.compression is None or bytes_per_second is None:
        return wanted
    width, allowed = codec.ring_bits(bits, job.smallest_group), bytes_per_second * job.compression.upload_seconds
    fitting = (count for count in counts if upload_size(job, count, width, parameters=parameters) <= allowed)
    return min(wanted, max(fitting, default=counts[0]))
