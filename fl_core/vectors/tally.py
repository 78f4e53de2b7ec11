"""The shape of a tally: the vector of counts that a site sends when it evaluates a model.

A tally has three parts, and a record adds 1 to at most one count in each. DP's noise is sized on that promise. What
the counts mean is the task's business.
"""

import numpy as np

from fl_core.base.arrays import Integers
from fl_core.vectors.codec import MAX_RING_BITS, Codec

PARTS = 3
TallyParts = tuple[Integers, Integers, Integers]


def tally_codec(length: int) -> Codec:
    """Every count travels, unrounded, in the widest ring."""
    return Codec(np.ones(length, np.bool_), MAX_RING_BITS, 1.0)
