"""How large a job's uploads are."""

from fl_core.job.schema import Job
from fl_core.secagg import homomorphic
from fl_core.vectors import tally
from fl_core.vectors.packing import packed_size
from fl_core.vectors.weights import Layout


def upload_size(job: Job, coordinates: int, width: int, *, statistics: int = 0, parameters: int = 0) -> int:
    """In bytes. With `parameters`, it includes the bitmap of a client that picks its own coordinates."""
    values = coordinates * (2 if job.sends_control else 1) + statistics
    if job.keyholder:
        return homomorphic.largest_size(values)
    return packed_size(values, width) + packed_size(parameters, 1) * job.own_coordinates


def largest_upload(job: Job, layout: Layout) -> int:
    counts = tally.codec_of(job).length if job.evaluates_at_clients else 0
    # At a narrower width, each of up to seven planes of bits is padded to a whole byte.
    return upload_size(job, max(layout.moving, counts), 32, parameters=layout.parameters) + 7
