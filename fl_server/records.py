"""What is kept of a round: the same in the store, the REST API and `rounds.jsonl`."""

from typing import Literal

from pydantic import BaseModel

from fl_core.errors import Reason

JobStatus = Literal["waiting", "running", "completed", "cancelled", "failed"]
ENDED: tuple[JobStatus, ...] = ("completed", "cancelled", "failed")


class Fault(BaseModel):
    client: str
    reason: Reason
    detail: str


class GroupRecord(BaseModel):
    number: int
    members: list[str]
    survivors: list[str]
    """The members in the sum. Empty if the group was left out."""
    left_out: Reason | None = None
    norm: float | None = None
    screened: bool = False
    outvoted: bool = False
    """Left out by Multi-Krum."""


class RoundRecord(BaseModel):
    round: int
    status: Literal["running", "committed", "abandoned"]
    version: int | None = None
    """The model that this round made: the number of rounds committed, with this one."""
    reason: Reason | None = None
    detail: str = ""
    selected: list[str]
    groups: list[GroupRecord] = []
    faults: list[Fault] = []
    quarantined: list[str] = []
    """The clients that this round's evidence put in quarantine."""
    trimmed: int = 0
    coordinates: int
    bits: int
    seconds: float = 0
    upload_bytes: int = 0
    download_bytes: int = 0
    clean_accuracy: float | None = None
    robust_accuracy: float | None = None

    def describe(self) -> str:
        if self.status != "committed":
            parts = [f"round {self.round}: {self.status}", self.detail]
        else:
            summed = [group for group in self.groups if group.survivors]
            screened = sum(group.screened for group in summed)
            parts = [
                f"round {self.round}: {sum(len(group.survivors) for group in summed)} clients in {len(summed)} sums",
                f"{screened} screened out" if screened else "",
                f"{self.trimmed} trimmed from each end" if self.trimmed else "",
                f"{self.upload_bytes / 1000:,.0f} kB up",
            ]
        parts += [f"{fault.client}: {fault.reason.value}" for fault in self.faults[:3]]
        parts += [f"{name} is quarantined" for name in self.quarantined]
        if self.clean_accuracy is not None:
            parts.append(f"clean {self.clean_accuracy:.1%}")
        if self.robust_accuracy is not None:
            parts.append(f"robust {self.robust_accuracy:.1%}")
        return ", ".join(part for part in parts if part)
