"""The job's `secure_aggregation`: the groups within which updates are hidden."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from fl_core.base.documents import AnyCase, Section, expecting
from fl_core.base.identity import NAME_PATTERN
from fl_core.job.sections.fields import only_with

MIN_GROUP = 3
MAX_GROUP = 128


class SecureAggregation(Section):
    scheme: Annotated[Literal["masks", "homomorphic"], AnyCase] = "masks"
    """`masks` adds random numbers that cancel in the sum. `homomorphic` encrypts updates, and a separate *key holder*
    decrypts only sums.
    """
    group_size: Annotated[
        Literal["all"] | Annotated[int, Field(ge=MIN_GROUP, le=MAX_GROUP)],
        AnyCase,
        expecting(f"'all' or {MIN_GROUP} to {MAX_GROUP} (in a pair, each could subtract its own update)"),
    ]
    """The sites in a group. Leftover sites make some larger. `all` makes one group, of at least two thirds of
    `clients.minimum`, so it goes only with a plain mean.
    """
    regroup: Annotated[Literal["never", "every_round"] | None, AnyCase] = None
    """Whether groups are dealt afresh. Without DP, `every_round` needs each site's consent.

    Default: `never`; `every_round` under DP
    """
    keyholder: str = Field(default="keyholder", pattern=NAME_PATTERN)
    """The name under which the key holder joined."""

    @model_validator(mode="after")
    def _keys_apply(self) -> "SecureAggregation":
        only_with(self, self.scheme == "homomorphic", "scheme: homomorphic", "keyholder")
        return self
