"""The sensitive attribute, as categories.

The site chooses it, by what it calls a column. If a job could name one, a coordinator could have the model learn any
column of the site's files.
"""

import logging
from collections import Counter

import numpy as np

from fl_core.base.arrays import Integers
from fl_core.base.errors import InputError
from fl_core.base.names import folded
from fl_core.data.dataset import UNKNOWN_LABEL, Dataset

log = logging.getLogger(__name__)

MOST_VALUES = 32


def categories(data: Dataset, needed_by: str) -> Integers:
    """Each record's value by its rank, the commonest first, or UNKNOWN_LABEL. Letter case is ignored."""
    if data.sensitive is None:
        raise InputError(missing_words(needed_by))
    values = [folded(value) for value in data.sensitive.tolist()]
    counts = Counter(filter(None, values))
    if len(counts) > MOST_VALUES:
        log.warning(
            "The sensitive attribute has %d values, and only the commonest %d are used. Group them into bands.",
            len(counts),
            MOST_VALUES,
        )
    ranks = {value: rank for rank, (value, _) in enumerate(counts.most_common(MOST_VALUES))}
    return np.array([ranks.get(value, UNKNOWN_LABEL) for value in values], np.int64)


def missing_words(needed_by: str) -> str:
    fix = "Call a column of the label file, or an array of the .npz, `sensitive`."
    return f"{needed_by} needs a sensitive attribute. {fix}"
