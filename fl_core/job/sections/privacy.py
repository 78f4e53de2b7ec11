"""The job's `privacy`: the unit that differential privacy protects, and how strongly."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from fl_core.base.documents import AnyCase, Section, expecting
from fl_core.base.errors import refuse_unknown
from fl_core.job.sections.fields import only_with

MIN_NOISE = 0.1
MAX_NOISE = 1e6
MAX_RECORDS_PER_PERSON = 1000

Unit = Literal["record", "person", "client"]
"""Each has a mechanism in `fl_core.privacy.mechanisms.table`, and an account in every ledger."""

Delta = Annotated[float, Field(ge=1e-10, le=1e-2)]


class Privacy(Section):
    unit: Annotated[Unit, AnyCase]
    """DP hides one record, all of one person's records, or a whole site (`client`)."""
    epsilon: float | None = Field(default=None, ge=0.01, le=1000)
    """The whole job's ε at each site. Give this or `noise_multiplier`."""
    noise_multiplier: float | None = Field(default=None, ge=MIN_NOISE, le=MAX_NOISE)
    """The first round's noise, in multiples of `clip`."""
    delta: Delta = 1e-5
    """The job's δ."""
    clip: float = Field(default=1, ge=1e-6, le=1e6)
    """The greatest length of a record's or a person's gradient, or of a site's update."""
    schedule: Annotated[
        Literal["constant", "increasing", "decreasing"] | Annotated[float, Field(ge=0.1, le=10)],
        AnyCase,
        expecting("constant, increasing, decreasing, or the last round's noise over the first's (0.1 to 10)"),
    ] = "constant"
    """Over the job, `increasing` doubles the noise, `decreasing` halves it, and a number multiplies it."""
    colluders: int = Field(default=0, ge=0)
    """Where a group shares its noise, how many members' shares are not counted on. A site assumes at least its policy's
    `min_colluders`.
    """
    noise: Annotated[Literal["own", "shared"], AnyCase] = "own"
    """For `record` and `person`, each site adds the whole noise (`own`), or a group adds it between them (`shared`).
    Under secure aggregation, `client` always shares.
    """
    records_per_person: int = Field(default=1, ge=1, le=MAX_RECORDS_PER_PERSON)
    """For `person`, the most of one person's records that a step averages."""

    @model_validator(mode="after")
    def _one_strength(self) -> "Privacy":
        if (self.epsilon is None) == (self.noise_multiplier is None):
            raise ValueError("give either epsilon or noise_multiplier")
        return self

    @model_validator(mode="after")
    def _keys_apply(self) -> "Privacy":
        only_with(self, self.unit == "person", "unit: person", "records_per_person")
        only_with(self, self.unit in ("record", "person"), "unit: record or person", "noise")
        return self

    @property
    def is_shared(self) -> bool:
        match self.noise:
            case "own":
                return False
            case "shared":
                return True
            case _:
                refuse_unknown("privacy.noise", self.noise)

    @property
    def final_noise_ratio(self) -> float:
        match self.schedule:
            case "constant":
                return 1.0
            case "increasing":
                return 2.0
            case "decreasing":
                return 0.5
            case float() | int():
                return self.schedule
            case _:
                refuse_unknown("privacy.schedule", self.schedule)
