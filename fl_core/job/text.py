"""How text becomes a model's input. The job owns the vocabulary: one built from a site's text would leak it."""

import string
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fl_core.base.documents import MAX_DOCUMENT_BYTES
from fl_core.base.errors import InputError
from fl_core.base.names import AsTyped

MAX_TOKEN_LENGTH = 30
PADDING = ""
CHARACTERS = tuple(sorted(string.ascii_letters + string.digits + "\n !\"&'(),-.:;>?[]}"))
"""The 80 of LEAF's Shakespeare."""

Token = Annotated[str, Field(min_length=1, max_length=MAX_TOKEN_LENGTH, pattern=r"^[^\x00]+$"), AsTyped]


def read_vocabulary(path: Path) -> list[str]:
    """Tokens apart by white space, such as one a line."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            content = file.read(MAX_DOCUMENT_BYTES // 4 + 1)
    except OSError as error:
        raise InputError(f"vocabulary: cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"vocabulary: {path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(content) > MAX_DOCUMENT_BYTES // 4:
        raise InputError(f"vocabulary: {path} is over the limit of {MAX_DOCUMENT_BYTES // 4:,} characters.")
    return content.split()


def commonest_tokens(targets: NDArray[Any], count: int) -> list[str]:
    """Those that a vocabulary file can hold, with ties in the alphabet's order."""
    tokens, counts = np.unique(targets, return_counts=True)
    ranked = tokens[np.argsort(-counts, kind="stable")].tolist()
    return [token for token in ranked if token.split() == [token] and len(token) <= MAX_TOKEN_LENGTH][:count]


def token_numbers(tokens: NDArray[Any], vocabulary: tuple[str, ...]) -> NDArray[np.int32]:
    """Each token's place in the vocabulary, or -1. Letter case counts."""
    known = np.array(vocabulary)
    order = np.argsort(known)
    places = order[np.searchsorted(known[order], tokens).clip(max=len(known) - 1)]
    return np.where(known[places] == tokens, places, -1).astype(np.int32)
