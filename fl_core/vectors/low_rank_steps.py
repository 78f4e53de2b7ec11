"""The steps of a low-rank job, in the form in which the coordinator and every site apply them.

Each block moves by (next basis) · core · (this basis)ᵀ. The next basis has to be sent anyway, so a step costs little
more than that, and a site that was away is sent the steps that it missed.

All must end with the same model, to the bit. So the three matrices hold integers whose products are exact in double
precision, in whatever order a library adds them. What follows is one product and one sum, which IEEE 754 fixes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fl_core.base.arrays import Flags, Floats
from fl_core.base.attachments import Attachment
from fl_core.base.errors import ProtocolError, Reason
from fl_core.vectors.low_rank import Bases, Factoring

# Each is a pass over the model, which a site makes before it has been paid for or checked.
MOST_STEPS = 32


@dataclass(frozen=True, eq=False)
class Step:
    factoring: Factoring
    version: int
    """Of the model that it is applied to."""
    bases: Bases
    scales: Floats
    """For each block, the float32 that its core is in units of."""
    cores: NDArray[np.int16]
    """Blocks by rank by rank."""
    next_bases: Bases

    def add_to(self, weights: Floats) -> None:
        """It leaves the plain values alone."""
        factoring, version = self.factoring, self.version
        lefts = factoring.split(self.next_bases, version + 1)
        rights = factoring.split(self.bases, version)
        for index, block in enumerate(factoring.blocks):
            exact = lefts[index] @ self.cores[index].astype(np.float64) @ rights[index].T
            # Libraries differ in the sign of a zero, and adding 0 makes it plus.
            block.of(weights, version)[:] += (exact * float(self.scales[index])).astype(np.float32) + np.float32(0)


def encoded_size(factoring: Factoring, count: int, moving: int) -> int:
    """In bytes, of that many steps."""
    plain = moving - factoring.parameters + factoring.count - factoring.basis_size
    return 4 * plain + factoring.basis_size + count * _record(factoring).itemsize


def worth_keeping(steps: tuple[Step, ...], moving: int) -> tuple[Step, ...]:
    """The latest ones, as many as take less room than the values that can move."""
    steps = steps[-MOST_STEPS:]
    while steps and encoded_size(steps[0].factoring, len(steps), moving) >= 4 * moving:
        steps = steps[1:]
    return steps


def encoded(steps: Sequence[Step], moving: Floats) -> bytes:
    """The plain values and any statistics as they now are, the first bases, and a record for each step."""
    factoring = steps[0].factoring
    records = np.array([(step.scales, step.cores, step.next_bases) for step in steps], _record(factoring))
    plain = moving[_sent_whole(factoring, len(moving))].astype("<f4")
    return plain.tobytes() + steps[0].bases.tobytes() + records.tobytes()


def replayed(base: Floats, sent: Attachment, factoring: Factoring, *, version: int, count: int, moving: int) -> Floats:
    """A copy of the model of that version, after `count` encoded steps."""
    if count > MOST_STEPS or not len(sent) == encoded_size(factoring, count, moving) < 4 * moving:
        raise ProtocolError(Reason.WRONG_MODEL, "the steps do not fit the job's model and rank")
    content = sent[:]
    weights = base.copy()
    places = np.flatnonzero(_sent_whole(factoring, moving))
    weights[places] = np.frombuffer(content, "<f4", len(places))
    start = 4 * len(places) + factoring.basis_size
    bases = np.frombuffer(content, np.int8, factoring.basis_size, 4 * len(places))
    for index, record in enumerate(np.frombuffer(content, _record(factoring), offset=start)):
        Step(factoring, version + index, bases, record["scales"], record["cores"], record["bases"]).add_to(weights)
        bases = record["bases"]
    return weights


def _sent_whole(factoring: Factoring, moving: int) -> Flags:
    return np.concatenate([factoring.plain, np.ones(moving - factoring.parameters, np.bool_)])


def _record(factoring: Factoring) -> np.dtype[np.void]:
    blocks, rank = len(factoring.blocks), factoring.rank
    rows = factoring.basis_size // rank
    return np.dtype(
        [("scales", "<f4", (blocks,)), ("cores", "<i2", (blocks, rank, rank)), ("bases", "i1", (rows, rank))]
    )
