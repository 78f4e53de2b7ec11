"""The names that users give to classes, columns and jobs."""

import functools
import re
import unicodedata
from collections.abc import Iterable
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


@functools.lru_cache(maxsize=1 << 14)
def natural_key(name: str) -> str:
    """Sorts names as people do: site-2 before site-10, in any letter case. It is text, so that SQL can sort by it."""

    def with_its_length(digits: re.Match[str]) -> str:
        number = digits[0].lstrip("0")
        return f"{len(number):03}{number}"

    return f"{re.sub('[0-9]+', with_its_length, name.casefold())} {name}"


def in_natural_order(names: Iterable[str]) -> list[str]:
    """For showing. The protocol keeps to plain order, on which the two sides agree."""
    return sorted(names, key=natural_key)
