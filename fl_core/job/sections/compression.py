"""The job's `compression`: which values an upload holds, and at how many bits."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from fl_core.base.documents import AnyCase, Section, expecting
from fl_core.job.sections.fields import Positive, only_with

# What `density: adaptive` chooses among.
ADAPTIVE_DENSITIES = (0.05, 0.1, 0.2, 0.3, 0.5)
COARSE_BITS = 4
UNCOMPRESSED_BITS = 22
MIN_BITS = 2
MAX_BITS = 32
MAX_RANK = 256


class Compression(Section):
    density: Annotated[
        Literal["adaptive"] | Annotated[float, Field(gt=0, le=1)],
        AnyCase,
        expecting("'adaptive', or a share above 0 and at most 1"),
    ] = Field(default=1, validate_default=True)
    """The share of an update's values that is sent after round 1. `adaptive` chooses 5% to 50% each round."""
    rank: int | None = Field(default=None, ge=1, le=MAX_RANK)
    """In place of `density`, each large matrix is sent as a thin factor of this rank, from round 1. It excludes
    `scaffold`.
    """
    bits: int = Field(default=8, ge=MIN_BITS, le=MAX_BITS)
    """The bits for each value, which are 22 without this section. A group's sum must fit in 32.

    Default: 8; 4 or 8 with `adaptive`
    """
    upload_seconds: Positive = 60
    """With `adaptive`, the longest that an upload should take."""

    @model_validator(mode="after")
    def _keys_apply(self) -> "Compression":
        only_with(self, self.density == "adaptive", "density: adaptive", "upload_seconds")
        if self.rank and "density" in self.model_fields_set:
            raise ValueError("give density or rank, not both")
        return self

    @property
    def densities(self) -> tuple[float, ...]:
        return ADAPTIVE_DENSITIES if self.density == "adaptive" else (self.density,)
