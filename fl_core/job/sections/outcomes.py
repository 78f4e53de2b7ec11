"""The job's `regression`, `survival` and `segmentation`: what a task needs to know of its labels."""

from pydantic import Field

from fl_core.base.documents import Section
from fl_core.job.sections.fields import Range

MAX_MASK_VALUE = 65_535
MAX_MASK_CLASSES = 255


class Regression(Section):
    range: Range
    """The lowest and the highest label."""


class Survival(Section):
    horizon: float = Field(gt=0, le=1e12)
    """How far ahead the model looks, in the units of the data's times."""
    intervals: int = Field(default=4, ge=1, le=1000)
    """How many equal steps the horizon is cut into."""

    @property
    def ends(self) -> list[float]:
        """When each interval ends."""
        return [self.horizon * (place + 1) / self.intervals for place in range(self.intervals)]


class Segmentation(Section):
    ignore: int | None = Field(default=None, ge=0, le=MAX_MASK_VALUE)
    """Pixels with this label count for nothing.

    Default: 255; none with two classes
    """
