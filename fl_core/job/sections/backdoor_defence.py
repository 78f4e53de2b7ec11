"""The job's `backdoor_defence`: after the last round, the coordinator repairs the model on its own data."""

from typing import Any

from pydantic import Field, model_validator

from fl_core.base.documents import Section

USUAL_RECORDS = 500
FEWEST_RECORDS = 20


class BackdoorDefence(Section):
    records: int = Field(default=USUAL_RECORDS, ge=FEWEST_RECORDS, le=10_000)
    """The most test records that are set aside for it. It never takes over half."""
    passes: int = Field(default=2, ge=1, le=20)
    """How many times it searches and trains."""

    @model_validator(mode="before")
    @classmethod
    def _is_no_switch(cls, given: Any) -> Any:
        if isinstance(given, str | bool):
            raise ValueError("write {} to switch it on with its defaults, or null to switch it off")
        return given
