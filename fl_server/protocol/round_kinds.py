"""What the kinds of round ask of the sites. All else in a round is the same for each."""

from dataclasses import dataclass

from typing_extensions import assert_never

from fl_core.job.schema import Job
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.review.tallies import tally_of
from fl_core.review.uploads import own_coordinates
from fl_core.vectors.codec import Codec
from fl_core.wire.rounds import RoundKind
from fl_server.protocol.global_model import GlobalModel


@dataclass(frozen=True)
class Request:
    """What one round has each site add to its group's sum."""

    doing: str
    """What the sites are busy with until they report ready."""
    codec: Codec
    weighs_records: bool = False
    """Whether a group's members are weighted by the records that they declare."""
    own_coordinates: bool = False
    """Whether each site sends its own largest values."""
    agrees_on_noise: bool = False
    """Whether each member asks for a noise multiplier, and all of them use the largest."""


def request_of(
    kind: RoundKind, job: Job, model: GlobalModel, bytes_per_second: float | None, turns: int, full_tally: bool
) -> Request:
    """For clients with links of that speed, and so many turns in the job."""
    match kind:
        case RoundKind.TRAINING:
            return Request(
                "training",
                model.next_codec(job, bytes_per_second, turns),
                weighs_records=job.aggregation.weighting == "samples",
                own_coordinates=own_coordinates(job) and model.version > 0,
                agrees_on_noise=mechanism_of(job).noises_on_grid,
            )
        case RoundKind.EVALUATION:
            return Request("evaluating" if job.has_model else "counting", tally_of(job, full=full_tally).codec)
        case _:
            assert_never(kind)


def sum_width(job: Job, kind: RoundKind, codec: Codec, group_size: int, noise_multiplier: float) -> int:
    """In bits. Raises ProtocolError if no ring has room for that noise."""
    match kind:
        case RoundKind.TRAINING:
            return mechanism_of(job).ring_width(codec.count, codec.bits, group_size, noise_multiplier)
        case RoundKind.EVALUATION:
            return codec.bits
        case _:
            assert_never(kind)
