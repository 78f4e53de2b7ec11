"""The names that users give to classes, columns and jobs."""

import unicodedata
from typing import Annotated

from pydantic import Field

Label = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")]


def folded(name: str) -> str:
    """How names of classes are compared. macOS spells accents in file names with separate marks."""
    return unicodedata.normalize("NFC", name).strip().casefold()
