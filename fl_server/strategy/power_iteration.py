"""The coordinator's part of `compression.rank`: from a round's step to its low-rank form, and the next bases.

The step of a server optimiser need not lie within the round's bases, and integers cannot hold all of it. What is left
is added to the next step, as a site's residual is.
"""

import numpy as np
from scipy.fft import dct

from fl_core.base.arrays import Floats
from fl_core.base.randomness import derive_seed
from fl_core.vectors.low_rank import Bases, Factoring, LowRankCodec, orthonormal
from fl_core.vectors.low_rank_steps import Step
from fl_server.strategy.server_optimizer import Moments

BASES = "bases"
UNAPPLIED = "unapplied"
"""Both are kept under these names among the optimiser's moments, and so are in every checkpoint."""


def first_bases(factoring: Factoring, seed: int) -> Bases:
    rng = np.random.default_rng(derive_seed(seed, "bases"))
    drawn = (rng.standard_normal((block.basis_rows(0), factoring.rank)) for block in factoring.blocks)
    return _stacked([_as_basis(matrix) for matrix in drawn], factoring.rank)


def advance(parameters: Floats, step: Floats, used: LowRankCodec, moments: Moments) -> tuple[Step, Moments]:
    """Moves the parameters, in place, by as much of a finite step as it can. Returns that, and what to keep."""
    pending = step.astype(np.float64) + moments.get(UNAPPLIED, 0)
    applied = _factored(pending, used)
    moved = np.where(used.factoring.plain, pending, 0).astype(np.float32)
    applied.add_to(moved)
    parameters += moved
    return applied, {BASES: applied.next_bases.astype(np.float32), UNAPPLIED: (pending - moved).astype(np.float32)}


def _factored(step: Floats, used: LowRankCodec) -> Step:
    factoring, rank = used.factoring, used.factoring.rank
    lefts = []
    cores = np.zeros((len(factoring.blocks), rank, rank))
    for index, right in enumerate(factoring.split(used.bases, used.version)):
        product = factoring.blocks[index].of(step, used.version) @ np.linalg.pinv(right).T
        lefts.append(_as_basis(product))
        cores[index] = np.linalg.pinv(lefts[-1]) @ product
    largest = np.abs(cores).max(axis=(1, 2), initial=0)
    scales = np.maximum(largest / (np.iinfo(np.int16).max - 1), np.finfo(np.float32).tiny).astype(np.float32)
    integers = np.rint(cores / scales[:, None, None]).astype(np.int16)
    return Step(factoring, used.version, used.bases, scales, integers, _stacked(lefts, rank))


def _as_basis(product: Floats) -> Floats:
    """Integers that span what its columns span.

    The first column would take most of the next round's update, and run off the grid. A rotation shares that out.
    """
    columns = dct(orthonormal(product), norm="ortho", axis=1)
    return np.rint(columns * (np.iinfo(np.int8).max / np.abs(columns).max(axis=0)))


def _stacked(bases: list[Floats], rank: int) -> Bases:
    return np.concatenate([np.zeros((0, rank)), *bases]).astype(np.int8)
