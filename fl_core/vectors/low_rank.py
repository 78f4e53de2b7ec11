"""`compression.rank`: each matrix of an update is sent as its product with a few vectors, the round's *basis*.

That is linear, so the products add up under masks. It is PowerSGD (Vogels, Karimireddy and Jaggi, arXiv 1905.13727)
with one sum a round: a round's sum is the next round's basis, for the matrix's other side. What the basis misses
waits in the residual.

Each matrix is cut into two *blocks*, whose sides alternate out of step. A lopsided matrix would otherwise make uploads
long and short by turns, and upset the grid, the screen and the price of DP, which all go by the last round.

A basis travels as int8: for each block in turn, its rows of `rank` values. The site makes it orthonormal itself. So no
basis can lengthen an update, and a bound on an update's norm is a bound on what is sent.
"""

import functools
import hashlib
import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fl_core.base.arrays import Flags, Floats, Where
from fl_core.base.errors import ProtocolError, Reason
from fl_core.vectors.codec import Codec
from fl_core.vectors.weights import Shapes

_WORST_CONDITION = 1e4

Bases = NDArray[np.int8]
"""All of the blocks' bases, one under another: rows by rank."""


@dataclass(frozen=True)
class Block:
    """One half of a tensor, which is read as a matrix with a row for each index of its first axis."""

    start: int
    rows: int
    columns: int
    half: int

    def of(self, vector: Floats, version: int) -> Floats:
        """A view, turned so that the basis of that version's round multiplies it from the right."""
        matrix = vector[self.start : self.start + self.rows * self.columns].reshape(self.rows, self.columns)
        wide = matrix if self.rows <= self.columns else matrix.T
        width = wide.shape[1] // 2
        block = wide[:, self.half * width : (self.half + 1) * width]
        return block.T if (version + self.half) % 2 else block

    def basis_rows(self, version: int) -> int:
        short, long = sorted((self.rows, self.columns))
        return short if (version + self.half) % 2 else long // 2


@dataclass(frozen=True)
class Factoring:
    """Which of a model's parameters go in blocks. The others are *plain*, and are sent as they are, first."""

    shapes: Shapes
    rank: int

    @functools.cached_property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes))

    @functools.cached_property
    def blocks(self) -> tuple[Block, ...]:
        """Of each tensor that then takes at most half as many values."""
        found = []
        start = 0
        for shape in self.shapes:
            rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
            short, long = sorted((rows, columns))
            if self.rank <= min(short, long // 2) and 2 * self.rank * (short + long // 2) <= short * long:
                found += [Block(start, rows, columns, half) for half in (0, 1)]
            start += rows * columns
        return tuple(found)

    @functools.cached_property
    def plain(self) -> Flags:
        marks = np.ones(self.parameters, np.float32)
        for block in self.blocks:
            block.of(marks, 0)[:] = 0
        return marks > 0

    @functools.cached_property
    def basis_size(self) -> int:
        """The same in every round, and also the number of values in the blocks' products."""
        return self.rank * sum(block.basis_rows(0) for block in self.blocks)

    @functools.cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.plain)) + self.basis_size

    def split(self, stacked: NDArray[np.number], version: int) -> list[Floats]:
        """Each block's basis in that version's round, in double precision. Its product is shaped as the next one."""
        ends = np.cumsum([block.basis_rows(version) for block in self.blocks], dtype=np.int64)
        rows: Floats = stacked.reshape(-1, self.rank).astype(np.float64)
        return np.split(rows, ends)[:-1]

    def read_bases(self, content: bytes, version: int) -> Bases:
        """Rounding would decide what a nearly singular one spans, so a site's CPU could set it apart from its group."""
        if len(content) != self.basis_size:
            raise ProtocolError(Reason.WRONG_LENGTH, "the bases do not fit the job's model and rank")
        bases = np.frombuffer(content, np.int8).reshape(-1, self.rank)
        for basis in self.split(bases, version):
            lengths = np.linalg.svd(basis, compute_uv=False)
            if not lengths[-1] * _WORST_CONDITION > lengths[0]:
                raise ProtocolError(Reason.BAD_MESSAGE, "a basis is singular")
        return bases


def orthonormal(basis: Floats) -> Floats:
    """Whatever it is given. Each column keeps its sign, so that every machine's library gives the same."""
    columns, triangle = np.linalg.qr(basis)
    return columns * np.where(np.diag(triangle) < 0, -1, 1)


@dataclass(frozen=True, eq=False)
class LowRankCodec(Codec):
    """Every parameter can move, so all are `chosen`."""

    factoring: Factoring = field(kw_only=True)
    bases: Bases = field(kw_only=True)
    version: int = field(kw_only=True)

    @functools.cached_property
    def count(self) -> int:
        return self.factoring.count

    @functools.cached_property
    def where(self) -> Where:
        return slice(len(self.chosen))

    @functools.cached_property
    def coordinates(self) -> bytes:
        return self.bases.tobytes()

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(f"rank {self.version} {super().digest}".encode()).hexdigest()

    @functools.cached_property
    def orthonormal_bases(self) -> list[Floats]:
        return list(map(orthonormal, self.factoring.split(self.bases, self.version)))

    def taken(self, vector: Floats) -> Floats:
        """In double precision, where no product of finite float32 values overflows."""
        pairs = zip(self.factoring.blocks, self.orthonormal_bases, strict=True)
        products = ((block.of(vector, self.version) @ basis).ravel() for block, basis in pairs)
        return np.concatenate([vector[self.factoring.plain], *products], dtype=np.float64)

    def expanded(self, values: Floats) -> Floats:
        factoring = self.factoring
        vector = np.zeros(factoring.parameters, np.float32)
        vector[factoring.plain], products = np.split(values, [self.count - factoring.basis_size])
        parts = zip(factoring.blocks, factoring.split(products, self.version + 1), self.orthonormal_bases, strict=True)
        for block, product, basis in parts:
            block.of(vector, self.version)[:] = product @ basis.T
        return vector
