"""What the sections share: kinds of number, and the check that a key applies."""

from typing import Annotated

from pydantic import AfterValidator, Field

from fl_core.base.documents import Section

Count = Annotated[int, Field(ge=1, le=1_000_000)]

Positive = Annotated[float, Field(gt=0, le=1e6)]


def only_with(section: Section, applies: bool, what: str, *keys: str) -> None:
    if not applies and (key := next((key for key in keys if key in section.model_fields_set), None)):
        raise ValueError(f"{key} applies only to {what}; remove it")


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not 1e-30 < ends[1] - ends[0] < 1e30:
        raise ValueError("give [lowest, highest], with the lowest first")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_rising)]
