"""The public functions."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl_core.base.errors import InputError

if TYPE_CHECKING:
    from torch import nn

    from fl_core.data.sources import Sources
    from fl_core.learning.models.factory import Builder
    from fl_core.learning.tasks.protocol import Task

log = logging.getLogger(__name__)


def load_model(path: str | os.PathLike[str], *, model: nn.Module | None = None) -> nn.Module:
    """The trained model, in eval mode. An image model takes NCHW in [0, 1] and returns logits.

    They are [N, classes], or [N, classes, H, W] for a segmentation.
    An `hf/` model of texts takes `model.tokenise(texts)`, and one of the next token takes places in its vocabulary.
    A regression answers in its labels' own units.
    If the file came from `simulate(model=...)`, pass the same architecture as `model`; a copy is filled.
    """
    from fl_core.learning.models import factory

    with _torch_defaults():
        return factory.load(Path(path), _builder(model))


def simulate(
    job: str | os.PathLike[str] | Mapping[str, Any],
    *,
    data: Any,
    clients: int | None = None,
    out: str | os.PathLike[str] | None = None,
    test_data: Any = None,
    model: nn.Module | None = None,
    task: Task | None = None,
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
    baselines: bool = False,
    device: str = "auto",
) -> dict[str, Any]:
    """Does what `shieldwall simulate` does, and returns the contents of `summary.json`.

    `job` is a job file or its contents. A data set is a path, `builtin:NAME`, a tuple `(x, y)` of
    arrays, or a torch data set of `(input, label)` pairs, which is read as training goes.
    `data` is one data set, to be shared among `clients`, or a list with one for each client,
    which needs `test_data`. `model` stands in for the model that the job names; training starts from
    its weights, and does not change it. `task` stands in for the job's task.
    With `baselines`, each client also trains alone, and one model trains on all of their records together.
    The clients train on `device`, which is "auto", "cpu" or "cuda".
    """
    from fl_core.base.documents import validate
    from fl_core.data.dataset import Parts
    from fl_core.data.partition import is_natural
    from fl_core.job.files import load_job
    from fl_core.learning.models import own
    from fl_core.learning.tasks.packages import GIVEN_NAME, standing_in
    from fl_core.review.feasibility import require_feasible
    from fl_core.review.survey import checked_against
    from shieldwall.simulation.farms import open_farm
    from shieldwall.simulation.run import run_simulation
    from shieldwall.simulation.scenario import Scenario
    from shieldwall.simulation.scope import as_simulated

    changes = [overrides] if isinstance(overrides, str) else list(overrides)
    if task is not None:
        changes.append(f"task={GIVEN_NAME}")
    spec = load_job(job if isinstance(job, Mapping) else Path(job), changes)
    if task is not None and spec.task_options:
        raise InputError("task_options go to an installed task's entry point. Give them to your task object yourself.")
    with standing_in(task), _torch_defaults():
        require_feasible(as_simulated(spec, clients))
        build = _builder(model)
        warnings = [] if model is None else own.unsaved_warnings(model)
        for warning in warnings:
            log.warning("%s", warning)

        def read(given: Any, source: str, *, by_site: bool = False, for_evaluation: bool = False) -> Parts:
            sources = _sources(given, source, by_site=by_site)
            parts = checked_against(
                spec, (sources.for_evaluation() if for_evaluation else sources).framed(spec.framing)
            )
            warnings.extend(parts.warnings)
            return parts

        test = None if test_data is None else read(test_data, "test_data", for_evaluation=True).train
        count = len(data) if isinstance(data, list) else clients
        if count is None:
            raise InputError("Say how many clients share the data, or give a list with a data set for each.")
        settings = {"partition": partition, "limit": limit, "contrast": contrast, "poison": poison, "dropout": dropout}
        settings |= {"unreliable": unreliable, "noisy": noisy, "stragglers": stragglers}
        settings |= {"speed": speed, "delay": delay, "bandwidth": bandwidth}
        settings |= {"labelled": labelled, "aux_data": None if aux_data is None else os.fspath(aux_data)}
        scenario = validate(Scenario, {"clients": count, **settings}, "The simulation")
        if not isinstance(data, list):
            parts = read(data, "data", by_site=is_natural(partition))
            shares, test = scenario.deal(Parts(parts.train, test or parts.test), spec.seed)
        elif test is None or clients not in (None, count) or (partition, limit, contrast) != ("iid", None, 1):
            raise InputError(
                "With a list of data sets, give test_data, and leave out clients, partition, limit and contrast."
            )
        else:
            shares = [read(share, f"data[{index}]").train for index, share in enumerate(data)]
        with open_farm(workers=workers, ray=ray, clients=count, device=device) as farm:
            folder = None if out is None else Path(out)
            return run_simulation(
                spec,
                shares,
                test,
                scenario,
                farm,
                out=folder,
                build=build,
                data=os.fspath(data) if isinstance(data, str | os.PathLike) else None,
                data_warnings=warnings,
                with_baselines=baselines,
            )


def _builder(model: nn.Module | None) -> Builder:
    from fl_core.learning.models import factory, own
    from fl_core.learning.models.copying import copy_of

    if model is None:
        return factory.build
    original = own.given(model)
    return lambda spec, classes: copy_of(original)


@contextmanager
def _torch_defaults() -> Iterator[None]:
    """Whatever modes the caller is in. A worker's process has none of them, and must give the same result."""
    import torch

    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(dtype)


def _sources(data: Any, source: str, *, by_site: bool) -> Sources:
    import numpy as np

    from fl_core.data.dataset import Dataset
    from fl_core.data.readers import open_data
    from fl_core.data.site_reader import not_pairs, read_pairs
    from fl_core.data.sources import Sources

    if isinstance(data, str | os.PathLike):
        return open_data(os.fspath(data), by_site=by_site)
    if not isinstance(data, tuple):
        return read_pairs(data, source)
    try:
        x, y = map(np.asarray, data)
    except (TypeError, ValueError) as error:
        raise not_pairs(source, str(error)) from None
    return Sources(Dataset.from_arrays(x, y, source=source), None)
