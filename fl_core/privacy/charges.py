"""A ledger's entries. `totals` derives the accounts from them.

An entry records what was released, and never an ε, so that a better accountant can add up an old ledger. An entry that
gives an account no bound makes that account unbounded for good. Entries are copied to the coordinator, and 0.1.0
rejects any field that it does not know.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from fl_core.base.names import Label
from fl_core.job.kinds import Kind
from fl_core.job.sections.privacy import MAX_RECORDS_PER_PERSON, Unit
from fl_core.privacy.events import Cost, Event
from fl_core.privacy.mechanisms.table import mechanism_for
from fl_core.wire.messages import PROTOCOL
from fl_core.wire.rounds import MAX_SERIAL, RoundId, RoundKind

JOB_ID_PATTERN = r"^[A-Za-z0-9_-]{1,64}$"
LOST_ROUNDS = "lost"
_SINCE_PROTOCOL_2 = ("overflow", "peers_pinned", "keyholder", "max_records_per_person", "job_kind", "repeat")


class Charge(BaseModel):
    """One round that a site agreed to. It is stored before training starts, and never refunded."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    version: Literal[1] = 1
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    time: float = Field(ge=0, le=1e11)
    job_id: Annotated[str, Field(pattern=JOB_ID_PATTERN)]
    job_name: Label
    spec_digest: str = Field(max_length=64)
    round: int = Field(ge=1, le=MAX_SERIAL)
    """The serial number. Read `round_id`."""
    values: int = Field(ge=1, le=2**53)
    """How many numbers the update, or the evaluation, held."""
    masked: bool
    unit: Unit | None
    """None for a round without DP."""
    events: tuple[Event, ...] = Field(max_length=8)
    planned_turns: int = Field(ge=1, le=1_000_000)
    pixel_std: float | None = Field(default=None, ge=0, le=1)
    """The noised σ that this job released, kept so that it is paid for once."""
    noise_from: Literal["site", "pinned_peers", "unpinned_peers"] = "site"
    """Who had to be honest for all of the noise to be there."""
    colluders: int = Field(default=0, ge=0, le=128)
    """How many of those peers the noise could do without."""
    verified: bool = True
    """False for an entry that this site has only the coordinator's word for."""
    overflow: float = Field(default=0, ge=0, le=1)
    """The chance that the round's time showed the size of its samples, which adds to δ. 0.1.0 always showed it."""
    peers_pinned: bool | None = None
    """For a masked round. None where the entry does not say, as those of 0.1.0 do not."""
    keyholder: str | None = Field(default=None, pattern=r"^[0-9a-f]{64}$")
    """The fingerprint of the key holder that a homomorphic round trusted."""
    max_records_per_person: int | None = Field(default=None, ge=1, le=MAX_RECORDS_PER_PERSON)
    """The most that any person had among the records of this round, if the site itself saw to that."""
    job_kind: Kind = "train"
    repeat: bool = False
    """The round was for a tally that an earlier entry had paid for. A site noises it once, however often it is sent."""

    def to_json(self, protocol: int = PROTOCOL) -> str:
        """A later field is written only where it says something, and never for a peer that would reject it."""
        return self.model_dump_json(
            exclude={name for name in _SINCE_PROTOCOL_2 if protocol < 2 or self._is_blank(name)}
        )

    def _is_blank(self, name: str) -> bool:
        return getattr(self, name) == Charge.model_fields[name].default

    @property
    def round_id(self) -> RoundId:
        return RoundId.from_serial(self.round)

    @property
    def kind(self) -> RoundKind:
        return self.round_id.kind

    def costs(self, account: Unit) -> list[Cost] | None:
        """None where this round gave that unit no guarantee."""
        if self.unit and self.repeat and not self.events:
            return []
        if self.unit is None or not self.events:
            return None
        return mechanism_for(self.unit).converted(self.events, account, self.max_records_per_person)


def unknown_spending(now: float) -> Charge:
    """Stands for rounds of which no record is left. It has no noise, so it leaves every account unbounded."""
    return Charge(
        id="f" * 32,
        time=now,
        job_id=LOST_ROUNDS,
        job_name="Rounds of which no record is left",
        spec_digest="",
        round=1,
        values=1,
        masked=False,
        unit=None,
        events=(),
        planned_turns=1,
        verified=False,
    )
