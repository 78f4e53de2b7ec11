"""All that a simulation takes besides its job: the data, how it is dealt, and what goes wrong."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from fl_core.base.arrays import Floats
from fl_core.base.documents import Section
from fl_core.base.errors import InputError
from fl_core.base.randomness import derive_seed
from fl_core.data.dataset import Dataset, Parts
from fl_core.data.partition import client_name, is_natural, split
from fl_core.data.readers import open_unlabelled, read_data
from fl_core.data.sources import framed
from fl_core.job.schema import Job
from fl_core.job.sections.fields import Count, Positive
from fl_core.review.survey import checked_against
from shieldwall.simulation.conditions import Conditions

_USUAL_SPEED, _STRAGGLING = 1000, 10
_BANDWIDTH_SPREAD = 4
_UNRELIABLE_DROPOUT, _LABELS_REDRAWN = 0.5, 0.8

Share = Annotated[float, Field(ge=0, le=1)]


def _listed(value: Any) -> Any:
    return () if value is None else [value] if isinstance(value, str) else value


def name_of(data: str | None) -> str | None:
    return data and Path(data).absolute().name


class Scenario(Section):
    clients: Count
    partition: str = "iid"
    limit: int | None = Field(default=None, ge=1)
    labelled: int | None = Field(default=None, ge=1)
    aux_data: str | None = None
    contrast: float = Field(default=1, gt=0, le=1)
    poison: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    dropout: float = Field(default=0, ge=0, lt=1)
    unreliable: Share = 0
    noisy: Share = 0
    stragglers: Share = 0
    speed: Positive | None = None
    delay: float = Field(default=0, ge=0, le=3600)
    bandwidth: Positive | None = None

    def described(self, data: str | None) -> dict[str, Any]:
        """For a report, which is passed on. So files go by their names, and not by their paths."""
        return {"data": name_of(data), **self.model_dump(mode="json"), "aux_data": name_of(self.aux_data)}

    def conditions(self, seed: int) -> dict[str, Conditions]:
        """The clients' bandwidths run evenly, in ratio, from a quarter of `bandwidth` to four times it."""
        slow, flaky = self._some("stragglers", seed), self._some("unreliable", seed)
        speed = self.speed or (_USUAL_SPEED if self.stragglers or self.delay or self.bandwidth else math.inf)
        places = np.random.default_rng(derive_seed(seed, "bandwidth")).permutation(self.clients)
        links = (self.bandwidth or math.inf) * 1e6 / 8 * _BANDWIDTH_SPREAD ** ((2 * places + 1) / self.clients - 1)
        return {
            client_name(index): Conditions(
                speed / _STRAGGLING if index in slow else speed,
                self.delay,
                float(links[index]),
                max(self.dropout, _UNRELIABLE_DROPOUT * (index in flaky)),
            )
            for index in range(self.clients)
        }

    def with_noisy_labels(self, shares: Sequence[Dataset], seed: int) -> list[Dataset]:
        """Most of a noisy client's labels are drawn afresh, from all that the clients hold, or its own annotations."""
        noisy, rng = self._some("noisy", seed), np.random.default_rng(derive_seed(seed, "labels"))
        labels = np.unique(np.concatenate([share.y for share in shares]))

        def spoilt(data: Dataset) -> Dataset:
            redrawn = rng.random(len(data)) < _LABELS_REDRAWN
            if data.annotations is not None:
                donors = np.where(redrawn, rng.integers(len(data), size=len(data)), np.arange(len(data)))
                return dataclasses.replace(data, annotations=data.annotations[donors])
            return dataclasses.replace(data, y=np.where(redrawn, rng.choice(labels, len(data)), data.y))

        return [spoilt(share) if index in noisy else share for index, share in enumerate(shares)]

    def with_unlabelled(self, shares: list[Dataset], job: Job) -> tuple[list[Dataset], Sequence[Dataset | None]]:
        """Each client's labelled records, and its unlabelled ones: a share of `aux_data`, or all past `labelled`."""
        rng = np.random.default_rng(derive_seed(job.seed, "unlabelled"))
        if self.labelled and self.aux_data:
            raise InputError("Give --aux-data or --labelled, and not both.")
        if self.labelled:
            cuts = [np.split(rng.permutation(len(share)), [self.labelled]) for share in shares]
            labelled, rest = (
                [share.take(np.sort(cut[part])) for share, cut in zip(shares, cuts, strict=True)] for part in (0, 1)
            )
            return labelled, rest
        if (job.ngpa is None) != (self.aux_data is None):
            raise InputError(
                "ngpa needs unlabelled images. Give --aux-data, or --labelled to take the labels off the rest."
                if job.ngpa
                else "--aux-data is used only by a job with an ngpa section. Add `ngpa: {}`, or leave it out."
            )
        if self.aux_data is None:
            return shares, [None] * len(shares)
        images = framed(open_unlabelled(self.aux_data), job.framing)
        return shares, self._through_cameras(
            [*map(images.take, np.array_split(rng.permutation(len(images)), len(shares)))]
        )

    def _some(self, trait: str, seed: int) -> set[int]:
        order = np.random.default_rng(derive_seed(seed, trait)).permutation(self.clients)
        return set(order[: math.ceil(round(getattr(self, trait) * self.clients, 9))].tolist())

    def read(self, data: str | Path, job: Job) -> Parts:
        return checked_against(job, read_data(data, job.framing, by_site=is_natural(self.partition)))

    def deal(self, parts: Parts, seed: int) -> tuple[list[Dataset], Dataset]:
        """Each client's records, and the test set.

        With `contrast` under 1, the clients' cameras run evenly from that contrast up to the data's
        own, and the test images are shared among the same cameras.
        """
        shares, test = split(parts, self.clients, self.partition, limit=self.limit, seed=seed)
        if self.contrast == 1:
            return shares, test
        if test.is_text or test.has_whole_texts:
            raise InputError("--contrast fades images, and the data is text.")
        return self._through_cameras(shares), _faded(test, np.resize(self._cameras, len(test)))

    @property
    def _cameras(self) -> Floats:
        return np.linspace(self.contrast, 1, self.clients, dtype=np.float32)

    def _through_cameras(self, shares: list[Dataset]) -> list[Dataset]:
        return shares if self.contrast == 1 else list(map(_faded, shares, self._cameras[:, None]))


def _faded(data: Dataset, contrasts: Floats) -> Dataset:
    pixels = data.pixels(np.arange(len(data)))
    return dataclasses.replace(data, x=0.5 + (pixels - 0.5) * contrasts.reshape(-1, *[1] * (pixels.ndim - 1)))
