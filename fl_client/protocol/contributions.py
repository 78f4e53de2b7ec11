"""What a client adds to its group's sum: an update, a sum of gradients, or a tally of the model's answers. No I/O.

A contribution is made only from a quote that has been paid, and its integers leave `encode` with this site's
share of the quoted noise. `turn` checks that the group's multiplier is at least the quote's.
"""

import dataclasses
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from fl_client.protocol import encoding
from fl_client.protocol.budget import Quote
from fl_client.protocol.effects import Effect, Result, Score, StoreModel, StoreTally, Train, Work
from fl_client.protocol.kept_tally import KeptTally
from fl_core.base.arrays import Floats, Integers
from fl_core.base.errors import ProtocolError, Reason
from fl_core.base.randomness import SecureRandom
from fl_core.learning.algorithms.algorithm import SiteState
from fl_core.learning.algorithms.scaffold import control_change
from fl_core.learning.algorithms.table import algorithm_of
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.privacy.shared_step import SharedStep
from fl_core.review.tallies import tally_of
from fl_core.vectors.codec import Codec, quantise


@dataclass
class HeldModel(SiteState):
    """What a client keeps of its current job."""

    job_id: str
    version: int
    weights: Floats = field(repr=False)
    residual: Floats | None = field(default=None, repr=False)
    """What compression has not sent yet. A restart loses it."""
    hash: bytes = b""
    """Of the weights and the control variate, as this site worked it out. Empty after a restart."""
    edition: bytes = field(default=b"", repr=False)
    """Of the data that `residual` and `previous` come from."""

    def keep_to(self, edition: bytes) -> None:
        """Drops whatever would carry withdrawn records into a later upload.

        The site's own control variate stays. It is the sum of changes that are already in the shared one, and the next
        change takes it out again. Without it, the old records' gradient would stay in the shared one for good.
        """
        if edition != self.edition:
            self.residual = None
            self.previous = None
            self.edition = edition

    def stored(self) -> StoreModel:
        return StoreModel(self.job_id, self.version, self.weights, self.control, self.own_control)


@dataclass(frozen=True)
class Terms:
    """What is settled only once the group is known."""

    group_size: int
    noise_multiplier: float
    weight: float = 1.0
    own_count: int = 0


@dataclass(frozen=True)
class Encoded:
    integers: Integers = field(repr=False)
    """With all the noise that was charged for."""
    width: int
    own_codec: Codec | None = None


class Contribution(Protocol):
    codec: Codec
    quote: Quote

    @property
    def work(self) -> Work: ...

    def accept(self, result: Result | None) -> None:
        """None if the work raised an error. Raises ProtocolError to leave the round."""

    def encode(self, terms: Terms) -> Encoded: ...

    def to_store(self) -> list[Effect]:
        """What `accept` or `encode` has made, and that must be on disk before the next message leaves."""

    def counted(self) -> list[Effect]:
        """The coordinator says that the upload is in the new model."""


@dataclass
class Update:
    work: Train
    codec: Codec
    quote: Quote
    rng: SecureRandom = field(repr=False)
    held: HeldModel
    records: int
    _values: Floats = field(init=False, repr=False)
    _control_change: Floats | None = field(default=None, init=False, repr=False)

    def accept(self, result: Result | None) -> None:
        algorithm = algorithm_of(self.work.job)
        parameters = len(self.codec.chosen)
        values = encoding.checked_update(result, self.work.job, parameters + self.codec.statistics)  # type: ignore[arg-type]
        update, statistics = np.split(values, [parameters])
        algorithm.remember(self.held, self.work.weights, update)
        sent = algorithm.to_send(update, self.records)
        # A large model is not copied for nothing.
        self._values = values if sent is update else np.concatenate([sent, statistics])

    def encode(self, terms: Terms) -> Encoded:
        """The residual is spent here: from now on the group may be unmasked, whether we hear of it or not."""
        job, noise = self.work.job, self.quote.update_noise
        values = self._values
        if terms.weight != 1:
            values = values * np.float32(terms.weight)
        codec = self.codec
        if terms.own_count:
            codec = encoding.own_codec(values, self.held.residual, codec, terms.own_count)
        width = mechanism_of(job).ring_width(codec.count, codec.bits, terms.group_size, terms.noise_multiplier)

        rounding = self._rounding()
        integers, self.held.residual = encoding.encode(values, self.held.residual, job, codec, noise, rounding)
        if codec.control_step:
            integers = np.concatenate([integers, self._encode_control(rounding)])
        if noise:
            group = self.quote.update_group(terms.group_size)
            integers = noise.raised_to(terms.noise_multiplier).added_to(integers, group, self.rng)
        return Encoded(integers, width, codec if terms.own_count else None)

    def to_store(self) -> list[Effect]:
        return []

    def counted(self) -> list[Effect]:
        """cᵢ moves by just what was sent, and only now, so that c stays the mean of the clients' own."""
        if self._control_change is None:
            return []
        own = self.held.controls(len(self.codec.chosen))[1].copy()
        own[self.codec.where] += self._control_change
        self.held.own_control = own
        return [self.held.stored()]

    def _rounding(self) -> np.random.Generator:
        if self.work.job.privacy:
            # Nothing that touches the data may be foreseeable from the job's seed.
            return self.rng.generator()
        return np.random.default_rng([self.work.seed, 1])

    def _encode_control(self, rounding: np.random.Generator) -> Integers:
        job, used, parameters = self.work.job, self.codec, len(self.codec.chosen)
        change = control_change(
            self._values[:parameters],
            self.held.controls(parameters)[0],
            rate=job.training.rate_at(self.work.version, job.rounds),
        )
        integers = quantise(change[used.where], dataclasses.replace(used, step=used.control_step), rounding)
        self._control_change = integers * used.control_step
        return integers


@dataclass
class GradientSum:
    """Under shared noise. It is given nothing that outlasts the round, so it can leave nothing for the next."""

    work: Train
    codec: Codec
    quote: Quote
    step: SharedStep
    rng: SecureRandom = field(repr=False)
    _total: Floats = field(init=False, repr=False)

    def accept(self, result: Result | None) -> None:
        self._total = encoding.checked_update(result, self.work.job, len(self.codec.chosen))  # type: ignore[arg-type]

    def encode(self, terms: Terms) -> Encoded:
        codec = self.codec
        width = mechanism_of(self.work.job).ring_width(
            codec.count, codec.bits, terms.group_size, terms.noise_multiplier
        )
        group = self.quote.update_group(terms.group_size)
        noise = self.step.raised_to(terms.noise_multiplier)
        return Encoded(noise.added_to(codec.taken(self._total), codec, group, self.rng), width)

    def to_store(self) -> list[Effect]:
        return []

    def counted(self) -> list[Effect]:
        return []


@dataclass
class Counts:
    work: Score
    codec: Codec
    quote: Quote
    rng: SecureRandom = field(repr=False)
    _counts: Integers = field(init=False, repr=False)

    def accept(self, result: Result | None) -> None:
        if result is not None:
            self._counts = result.astype(np.int64)
        elif mechanism_of(self.work.job).clips_update:
            # Whether it fails depends on the data, and saying so would be an uncharged release.
            self._counts = np.zeros(self.codec.length, np.int64)
        else:
            raise ProtocolError(Reason.TRAINING_FAILED, "the evaluation failed; the site's log has the cause")

    def encode(self, terms: Terms) -> Encoded:
        """The noise follows from the job alone, whatever the group's members asked for."""
        counts = self._counts
        if noise := self.quote.tally_noise:
            shape = tally_of(self.work.job, full=self.work.full_tally).shape
            counts = noise.added_to(counts, shape, self.quote.tally_group(terms.group_size), self.rng)
        return Encoded(counts, self.codec.bits)

    def to_store(self) -> list[Effect]:
        return []

    def counted(self) -> list[Effect]:
        return []


@dataclass
class OnlyCounts(Counts):
    """Of a job that does not train. They are noised once, and every round of the job is sent the same."""

    job_id: str
    kept: MutableMapping[str, KeptTally] = field(repr=False)

    def accept(self, result: Result | None) -> None:
        if self.kept[self.job_id].sent is None:
            super().accept(result)
            self.kept[self.job_id] = dataclasses.replace(self.kept[self.job_id], exact=self._counts)

    def encode(self, terms: Terms) -> Encoded:
        if (sent := self.kept[self.job_id].sent) is None:
            sent = super().encode(terms).integers
            self.kept[self.job_id] = dataclasses.replace(self.kept[self.job_id], sent=sent)
        return Encoded(sent.copy(), self.codec.bits)

    def to_store(self) -> list[Effect]:
        return [StoreTally(self.job_id, self.kept[self.job_id])]
