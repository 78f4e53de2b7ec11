"""What a job's uploads may hold, and how large they are. The coordinator plans by it, and the sites check by it."""

import functools

from fl_core.job.schema import Job
from fl_core.learning.algorithms.table import algorithm_of
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.privacy.skellam import USUAL_COLLUDERS, least_assured
from fl_core.review.tallies import tally_of
from fl_core.secagg import homomorphic
from fl_core.secagg.group import possible_sizes
from fl_core.vectors.low_rank import Factoring
from fl_core.vectors.packing import packed_size
from fl_core.vectors.weights import Layout, Shapes


def factoring_of(job: Job, shapes: Shapes) -> Factoring | None:
    """For trainable tensors of those shapes. None unless the job has `compression.rank`."""
    if job.compression is None or job.compression.rank is None:
        return None
    return _factoring(shapes, job.compression.rank)


# Its flags are as long as the model, and are not worked out again in each round.
_factoring = functools.lru_cache(maxsize=4)(Factoring)


def update_length(job: Job, shapes: Shapes, parameters: int) -> int:
    """How many values an update has, before any are left out for `compression.density`."""
    factoring = factoring_of(job, shapes)
    return factoring.count if factoring else parameters


def adapts_bits(job: Job) -> bool:
    """Whether a round may take a coarser grid. Noise that is added on the grid is sized for one."""
    given = job.compression is not None and "bits" in job.compression.model_fields_set
    return job.adapts_density and not given and not mechanism_of(job).noises_on_grid


def own_coordinates(job: Job) -> bool:
    """Whether each client sends its own largest values."""
    if job.masked or algorithm_of(job).sends_control:
        return False
    if job.aggregation.is_robust:
        # It would zero or outvote the coordinates that few clients sent.
        return False
    if mechanism_of(job).clips_update:
        # The choice of coordinates would leave without noise.
        return False
    return job.adapts_density


def upload_size(job: Job, coordinates: int, width: int, *, statistics: int = 0, parameters: int = 0) -> int:
    """In bytes. With `parameters`, it includes the bitmap of a client that picks its own coordinates."""
    values = coordinates * (2 if algorithm_of(job).sends_control else 1) + statistics
    if job.keyholder:
        return homomorphic.largest_size(values)
    return packed_size(values, width) + packed_size(parameters, 1) * own_coordinates(job)


def largest_upload(job: Job, layout: Layout) -> int:
    counts = tally_of(job).shape.length if job.evaluates_at_clients else 0
    # At a narrower width, each of up to seven planes of bits is padded to a whole byte.
    return upload_size(job, max(layout.moving, counts), 32, parameters=layout.parameters) + 7


def usual_raise(job: Job) -> float:
    """By how much sites raise the job's shared noise, at most, under the default policy's `min_colluders`."""
    if job.privacy is None or not mechanism_of(job).shares_noise:
        return 1.0
    return least_assured(job.privacy.colluders, USUAL_COLLUDERS, possible_sizes(job)) ** -0.5
