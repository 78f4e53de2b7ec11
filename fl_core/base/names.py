"""The names that users give to classes, columns and jobs."""

import unicodedata
from numbers import Number
from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _as_typed(value: Any) -> Any:
    """YAML gives us `0` and `true` as text. JSON and Python give numbers and booleans, which mean the same."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Number):
        return str(value)
    return value


AsTyped = BeforeValidator(_as_typed)
Label = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f-\x9f]+$"), AsTyped]
# Of a data set that a site serves. It also names a folder, so it has no dot and no slash.
DATASET_PATTERN = r"^[a-z0-9][a-z0-9_-]{0,62}$"
DEFAULT_DATASET = "default"


def folded(name: str) -> str:
    """How names of classes are compared. macOS spells accents in file names with separate marks."""
    return unicodedata.normalize("NFC", name).strip().casefold()
