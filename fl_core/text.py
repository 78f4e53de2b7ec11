"""How text becomes a model's input. The job owns the vocabulary: one built from a site's text would leak it."""

import string
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_TOKEN_LENGTH = 30
PADDING = ""
CHARACTERS = tuple(sorted(string.ascii_letters + string.digits + "\n !\"&'(),-.:;>?[]}"))
"""The 80 of LEAF's Shakespeare."""


def token_numbers(tokens: NDArray[Any], vocabulary: tuple[str, ...]) -> NDArray[np.int32]:
    """Each token's place in the vocabulary, or -1. Letter case counts."""
    known = np.array(vocabulary)
    order = np.argsort(known)
    places = order[np.searchsorted(known[order], tokens).clip(max=len(known) - 1)]
    return np.where(known[places] == tokens, places, -1).astype(np.int32)
