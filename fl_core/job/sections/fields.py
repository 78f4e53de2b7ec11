"""What the sections share: kinds of number, and the check that a key applies."""

from typing import Annotated

from pydantic import Field

from fl_core.base.documents import Section

Count = Annotated[int, Field(ge=1, le=1_000_000)]

Positive = Annotated[float, Field(gt=0, le=1e6)]


def only_with(section: Section, applies: bool, what: str, *keys: str) -> None:
    if not applies and (key := next((key for key in keys if key in section.model_fields_set), None)):
        raise ValueError(f"{key} applies only to {what}; remove it")
