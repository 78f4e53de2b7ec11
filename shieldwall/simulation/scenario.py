"""All that a simulation takes besides its job: the data, how it is dealt, and what goes wrong."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from fl_core.arrays import Floats
from fl_core.documents import Section
from fl_core.job import Job
from fl_core.job_sections import Count
from fl_core.learning.dataset import Dataset, Parts
from fl_core.learning.partition import is_natural, split
from fl_core.learning.readers import read_data


def _listed(value: Any) -> Any:
    return () if value is None else [value] if isinstance(value, str) else value


class Scenario(Section):
    clients: Count
    partition: str = "iid"
    limit: int | None = Field(default=None, ge=1)
    contrast: float = Field(default=1, gt=0, le=1)
    poison: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    dropout: float = Field(default=0, ge=0, lt=1)

    def read(self, data: str | Path, job: Job) -> Parts:
        return read_data(data, job.framing, by_site=is_natural(self.partition))

    def deal(self, parts: Parts, seed: int) -> tuple[list[Dataset], Dataset]:
        """Each client's records, and the test set.

        With `contrast` under 1, the clients' cameras run evenly from that contrast up to the data's
        own, and the test images are shared among the same cameras.
        """
        shares, test = split(parts, self.clients, self.partition, limit=self.limit, seed=seed)
        if self.contrast == 1:
            return shares, test
        cameras = np.linspace(self.contrast, 1, self.clients, dtype=np.float32)
        return [_faded(share, cameras[index : index + 1]) for index, share in enumerate(shares)], _faded(
            test, np.resize(cameras, len(test))
        )


def _faded(data: Dataset, contrasts: Floats) -> Dataset:
    pixels = data.pixels(np.arange(len(data)))
    return dataclasses.replace(data, x=0.5 + (pixels - 0.5) * contrasts.reshape(-1, *[1] * (pixels.ndim - 1)))
