"""How much work a round of DP-SGD does, so that its time does not show the size of its Poisson samples.

The accountant's gain from sampling assumes that the sample is secret. A site that trained only on what it sampled would
tell its size by the time that it took. So a round works through a fixed number of micro-batches, and those that the
samples leave over are filled with records that count for nothing. Chua et al. (arXiv 2411.04205) cap each step. One cap
for the whole round needs less padding, since the steps' sizes average out.

Samples that need more than the cap are trained on in full, and then the time does tell. That chance, the *overflow*, is
stored in the charge and added to δ. It needs no factor of e^ε, for this reason. The cap is sized as if one record were
in every sample, so whether it holds depends only on the other records' coins. The analysis of Poisson sampling holds
even if those coins are public. So a round is the charged mechanism exactly, but for an event that is independent of the
data. Where the same round is charged for a person with several records, the cap is sized as if all of those were in.
"""

import functools
import math

import numpy as np
from scipy.special import logsumexp

OVERFLOW_SHARE = 1e-8
"""A round's overflow, as a share of δ. The longest ledger allowed then spends a hundredth of its δ on overflow."""

_TILTS = np.geomspace(1e-3, 100, 120)


@functools.lru_cache(maxsize=256)
def most_micro_batches(records: int, rate: float, steps: int, size: int, overflow: float, always: int = 1) -> int:
    """For `steps` samples at that rate, each cut into micro-batches of `size`. By Chernoff's bound.

    So many of the records are taken to be `always` sampled.
    """
    from scipy.stats import binom  # it takes half a second to import

    if rate == 0:
        return 0
    always = min(always, records)
    sampled = np.arange(always, records + 1)
    log_masses = binom.logpmf(sampled - always, records - always, rate)
    counts, starts = np.unique(-(-sampled // size), return_index=True)
    by_count = np.logaddexp.reduceat(log_masses, starts)
    bound = min((steps * logsumexp(by_count + tilt * counts) - math.log(overflow)) / tilt for tilt in _TILTS)
    return min(math.floor(bound), steps * int(counts[-1]))
