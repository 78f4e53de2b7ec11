"""The public functions."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl_core.base.errors import InputError

if TYPE_CHECKING:
    from torch import nn

    from fl_core.data.dataset import Dataset
    from fl_core.job.schema import Job
    from fl_core.learning.models.factory import Builder


def load_model(path: str | os.PathLike[str], *, model: nn.Module | None = None) -> nn.Module:
    """The trained model, in eval mode. An image model takes NCHW in [0, 1] and returns logits.

    A text model takes tokens' places in its vocabulary, and a regression answers in its labels' own units.
    If the file came from `simulate(model=...)`, pass the same architecture as `model`; a copy is filled.
    """
    from fl_core.learning.models import factory

    return factory.load(Path(path), _builder(model))


def simulate(
    job: str | os.PathLike[str] | Mapping[str, Any],
    *,
    data: Any,
    clients: int | None = None,
    out: str | os.PathLike[str] | None = None,
    test_data: Any = None,
    model: nn.Module | None = None,
    partition: str = "iid",
    limit: int | None = None,
    labelled: int | None = None,
    aux_data: str | os.PathLike[str] | None = None,
    contrast: float = 1.0,
    overrides: Sequence[str] = (),
    poison: Sequence[str] = (),
    dropout: float = 0.0,
    unreliable: float = 0.0,
    noisy: float = 0.0,
    stragglers: float = 0.0,
    speed: float | None = None,
    delay: float = 0.0,
    bandwidth: float | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> dict[str, Any]:
    """Does what `shieldwall simulate` does, and returns the contents of `summary.json`.

    `job` is a job file or its contents. A data set is a path, `builtin:NAME`, a tuple `(x, y)` of
    arrays, or a torch data set of `(input, label)` pairs. `data` is one data set, to be shared among
    `clients`, or a list with one for each client, which needs `test_data`. `model` stands in for
    the model that the job names; training starts from its weights, and does not change it.
    """
    from fl_core.base.documents import validate
    from fl_core.data.dataset import Parts
    from fl_core.job.files import load_job
    from shieldwall.simulation.farms import open_farm
    from shieldwall.simulation.run import run_simulation
    from shieldwall.simulation.scenario import Scenario

    spec = load_job(
        job if isinstance(job, Mapping) else Path(job), [overrides] if isinstance(overrides, str) else overrides
    )
    test = None if test_data is None else _dataset(test_data, "test_data", spec, evaluation=True)
    count = len(data) if isinstance(data, list) else clients
    if count is None:
        raise InputError("Say how many clients share the data, or give a list with a data set for each.")
    settings = {"partition": partition, "limit": limit, "contrast": contrast, "poison": poison, "dropout": dropout}
    settings |= {"unreliable": unreliable, "noisy": noisy, "stragglers": stragglers}
    settings |= {"speed": speed, "delay": delay, "bandwidth": bandwidth}
    settings |= {"labelled": labelled, "aux_data": None if aux_data is None else os.fspath(aux_data)}
    scenario = validate(Scenario, {"clients": count, **settings}, "The simulation")
    if not isinstance(data, list):
        parts = (
            scenario.read(os.fspath(data), spec)
            if isinstance(data, str | os.PathLike)
            else Parts(_dataset(data, "data", spec), None)
        )
        shares, test = scenario.deal(Parts(parts.train, test or parts.test), spec.seed)
    elif test is None or clients not in (None, count) or (partition, limit, contrast) != ("iid", None, 1):
        raise InputError(
            "With a list of data sets, give test_data, and leave out clients, partition, limit and contrast."
        )
    else:
        shares = [_dataset(own, f"data[{index}]", spec) for index, own in enumerate(data)]
    with open_farm(workers=workers, ray=ray, clients=count) as farm:
        folder = None if out is None else Path(out)
        return run_simulation(spec, shares, test, scenario, farm, out=folder, build=_builder(model))


def _builder(model: nn.Module | None) -> Builder:
    from fl_core.learning.models import factory

    return factory.build if model is None else lambda spec, classes: copy.deepcopy(model).cpu()


def _dataset(data: Any, source: str, job: Job, *, evaluation: bool = False) -> Dataset:
    import numpy as np

    from fl_core.data.dataset import Dataset
    from fl_core.data.readers import open_data, open_evaluation_data

    if isinstance(data, str | os.PathLike):
        path = os.fspath(data)
        return (open_evaluation_data(path) if evaluation else open_data(path).train).framed(job.framing)
    try:
        pairs = (data[index] for index in range(len(data)))
        x, y = (
            data
            if isinstance(data, tuple)
            else ([np.asarray(item) for item in column] for column in zip(*pairs, strict=True))
        )
        x, y = np.asarray(x), np.asarray(y)
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} should be a path, (x, y), or a data set of (input, label) pairs: {error}") from None
    return Dataset.from_arrays(x, y, source=source)
