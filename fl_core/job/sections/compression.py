"""The job's `compression`: which values an upload holds, and at how many bits."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from fl_core.base.documents import AnyCase, Section, expecting
from fl_core.job.sections.fields import Positive, only_with

# What `density: adaptive` chooses among.
ADAPTIVE_DENSITIES = (0.05, 0.1, 0.2, 0.3, 0.5)
COARSE_BITS = 4
UNCOMPRESSED_BITS = 22
MAX_RANK = 256


class Compression(Section):
    density: Annotated[
        Literal["adaptive"] | Annotated[float, Field(gt=0, le=1)],
        AnyCase,
        expecting("'adaptive', or a share above 0 and at most 1"),
    ] = 1
    rank: int | None = Field(default=None, ge=1, le=MAX_RANK)
    bits: int = Field(default=8, ge=2, le=32)
    upload_seconds: Positive = 60

    @model_validator(mode="after")
    def _keys_apply(self) -> "Compression":
        only_with(self, self.density == "adaptive", "density: adaptive", "upload_seconds")
        if self.rank and "density" in self.model_fields_set:
            raise ValueError("give density or rank, not both")
        return self

    @property
    def densities(self) -> tuple[float, ...]:
        return ADAPTIVE_DENSITIES if self.density == "adaptive" else (self.density,)
