"""The job's `backdoor_defence`: after the last round, the coordinator repairs the model on its own data."""

from pydantic import Field

from fl_core.base.documents import Section

USUAL_RECORDS = 500
FEWEST_RECORDS = 20


class BackdoorDefence(Section):
    records: int = Field(default=USUAL_RECORDS, ge=FEWEST_RECORDS, le=10_000)
    """How many of the coordinator's are set aside for it, if that is no more than half of them."""
    passes: int = Field(default=2, ge=1, le=20)
    """How many times it searches for triggers and trains them away."""
