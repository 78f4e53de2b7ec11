"""Multi-Krum (Blanchard et al., 2017): the mean of the groups that lie closest to the others."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import pdist, squareform

from fl_core.base.arrays import Floats
from fl_server.strategy.rules.rule import Candidates, Combination

_BLOCK = 1 << 14


def multi_krum(groups: Candidates) -> Combination:
    # Every group that arrived votes: the guarantee needs 2f + 3 of them, which the screen may not leave.
    voters = groups.arrived
    scores = krum_scores([groups.means[number] for number in voters], groups.bad_groups)
    ranked = [voters[index] for index in np.argsort(scores, kind="stable")]
    best = ranked[: len(voters) - groups.bad_groups]
    chosen = [number for number in groups.passed if number in best]
    return groups.averaged(chosen or groups.passed)


def krum_scores(vectors: Sequence[Floats], bad: int) -> Floats:
    """Each vector's summed squared distance to its n − f − 2 nearest others."""
    squared = np.zeros((len(vectors), len(vectors)))
    for start in range(0, len(vectors[0]), _BLOCK):
        squared += squareform(pdist(np.stack([vector[start : start + _BLOCK] for vector in vectors]), "sqeuclidean"))
    return np.sort(squared)[:, 1 : len(vectors) - bad - 1].sum(axis=1)
