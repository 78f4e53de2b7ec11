"""What a site works out from its records and a model's frozen values: its texts' tokens, and each record's features.

It is done once for a job, before any record is sampled. As in `preparation`, neither its time nor its errors depend on
what a record holds.
"""

import dataclasses
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import nn

from fl_client.store.feature_files import FeatureFiles
from fl_client.training.features import Front, Part, StoppedError
from fl_client.training.fixed_time import Clock, fixed_time, timed
from fl_client.training.preparation import Prepared
from fl_client.training.records import Records
from fl_core.base.arrays import Floats
from fl_core.base.errors import ShieldwallError
from fl_core.data.holdings import Holdings
from fl_core.data.images.photos import Photos
from fl_core.data.made_up import made_up_texts
from fl_core.data.sources import Source
from fl_core.data.tokeniser import Tokeniser
from fl_core.job.schema import Job
from fl_core.learning.features.cut import Cut
from fl_core.learning.models.text import text_classifier_in
from fl_core.vectors.weights import Layout, model_hash

log = logging.getLogger(__name__)

_TEXTS_TIMED = 16
_MARGIN = 1.5
_SPARE_SECONDS = 0.1


@dataclass(frozen=True)
class Derived:
    """Each list has an array for the training records, one for the held-out ones, and one for any unlabelled ones."""

    job: Job
    layout: Layout
    frozen_hash: bytes
    tokens: list[NDArray[np.int32]] | None = field(default=None, repr=False)
    features: list[Floats] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, job: Job, layout: Layout, weights: Floats) -> "Derived":
        return cls(job, layout, model_hash(weights[layout.moving :]))

    def serves(self, job: Job, weights: Floats) -> bool:
        return job == self.job and model_hash(weights[self.layout.moving :]) == self.frozen_hash


def with_tokens(derived: Derived, prepared: Prepared, model: nn.Module, clock: Clock | None) -> Derived:
    if (classifier := text_classifier_in(model)) is None:
        return derived
    tokeniser = classifier.read_tokeniser()
    parts = [prepared.train.data.array(), prepared.held_out.data.array()]
    if clock is None:
        return dataclasses.replace(derived, tokens=list(map(tokeniser.numbered, parts)))
    with _as_long_as_the_longest(tokeniser, derived.job, sum(map(len, parts)), clock):
        return dataclasses.replace(derived, tokens=list(map(tokeniser.numbered, parts)))


def _as_long_as_the_longest(tokeniser: Tokeniser, job: Job, count: int, clock: Clock) -> AbstractContextManager[None]:
    """The time that so many texts would take if each were as long as any that is read."""
    texts = made_up_texts(_TEXTS_TIMED, job.framing)

    def rehearse() -> None:
        tokeniser.numbered(texts)

    seconds = timed(rehearse, clock)
    allowed = _SPARE_SECONDS + _MARGIN * seconds * count / len(texts)
    return fixed_time(allowed, clock, rehearse, longest_busywork=seconds)


def with_features(
    derived: Derived, prepared: Prepared, model: nn.Module, cut: Cut, holdings: Holdings, stopped: Callable[[], bool]
) -> Derived:
    """Unchanged if they cannot be kept. The whole model then runs in every round, with the same result."""
    if derived.tokens:
        prepared = prepared.with_inputs(*derived.tokens)
    parts = [_part(prepared.train, holdings.train, holdings)]
    if derived.job.evaluation.attack:
        # The attack goes through the whole model, so the held-out records' features would not be read.
        parts.append(Part(prepared.held_out.take(np.arange(0)), []))
    else:
        parts.append(_part(prepared.held_out, holdings.held_out or holdings.train, holdings))
    if prepared.unlabelled and holdings.unlabelled:
        parts.append(_part(prepared.unlabelled, holdings.unlabelled, holdings))
    try:
        front = Front(model, cut, derived.job.framing, derived.frozen_hash, prepared.train.device)
        return dataclasses.replace(derived, features=front.features(parts, _files_of(holdings), stopped))
    except StoppedError:
        raise
    except Exception as error:  # a disk, a GPU's memory or a site's own model can fail in any way
        is_expected = isinstance(error, ShieldwallError)
        log.warning("Features are not cached, so each round runs the whole model. %s", error, exc_info=not is_expected)
        return derived


def _files_of(holdings: Holdings) -> FeatureFiles | None:
    return FeatureFiles(holdings.features_folder, holdings.edition) if holdings.features_folder else None


def _part(records: Records, source: Source, holdings: Holdings) -> Part:
    """No two records have one origin. If they had, a hit would tell whether the job gives them the same input."""
    if records.places is None:
        raise ValueError("the records were not prepared from a source")
    which = bytes([source is holdings.train, source is holdings.unlabelled])
    files = [holdings.file_stamps + which] * len(records)
    if isinstance(source, Photos) and records.data.keys is not None:
        # A photo's key comes from its own bytes, so one new photo does not make the others new.
        files = [key.tobytes() for key in records.data.keys]
    return Part(records, [file + place.tobytes() for file, place in zip(files, records.places, strict=True)])


def drop_withdrawn(holdings: Holdings) -> None:
    """Deletes the features of files that have since changed."""
    try:
        if files := _files_of(holdings):
            files.drop_other_editions()
    except ShieldwallError as error:
        log.error("Old features stay on the disk. %s", error)
