"""The job's `clients`: who is called to a round, and for how long they are waited for."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from fl_core.base.documents import AnyCase, Section, expecting
from fl_core.base.identity import NAME_PATTERN
from fl_core.base.names import AsTyped
from fl_core.job.sections.fields import Count, Positive

_Name = Annotated[str, Field(pattern=NAME_PATTERN), AsTyped, expecting("a client's name, as `fleet list` gives it")]


class Clients(Section):
    names: tuple[_Name, ...] | None = Field(default=None, min_length=1, max_length=10_000)
    """Only these sites are offered the job.

    Default: all
    """
    minimum: Count = 1
    """No round starts with fewer sites available, or with too few for the groups that `aggregation` needs."""
    per_round: Annotated[Literal["all"] | Count, AnyCase, expecting("'all' or a count")] = "all"
    """How many sites a round calls. Fixed groups are called whole, which may round it up."""
    selection: Annotated[Literal["random", "rotation", "utility"], AnyCase] = "random"
    """`rotation` calls those that have waited longest. `utility` favours fast, reliable and helpful sites. Under DP the
    least used go first.
    """
    deadline_seconds: Positive = 600
    """The time for download and training, and again for the upload. Each other step gets at most 60 seconds."""

    @model_validator(mode="after")
    def _distinct_names(self) -> "Clients":
        if self.names and len(set(self.names)) < len(self.names):
            raise ValueError("names has a client twice; keep one")
        return self

    def includes(self, name: str) -> bool:
        return self.names is None or name in self.names
