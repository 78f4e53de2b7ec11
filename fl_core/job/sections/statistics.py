"""The job's `statistics`: how finely a job of that kind describes a column of numbers."""

from typing import Annotated

from pydantic import Field

from fl_core.base.documents import Section


class Statistics(Section):
    bins: int = Field(default=10, ge=1, le=1000)
    """The bins in each histogram."""
    quantiles: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(default=(0.25, 0.5, 0.75), max_length=99)
    """The quantiles to report. 0.5 is the median."""
