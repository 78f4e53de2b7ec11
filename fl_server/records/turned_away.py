"""A daemon that was not let in, because it runs from a copy of a client's folder."""

from typing import Literal

from pydantic import BaseModel

Cause = Literal["second_daemon", "old_ledger"]


class TurnedAway(BaseModel):
    cause: Cause
    detail: str
    time: float
    """Of its latest try."""
