"""`simulate --baselines`: the joint model against each site's own, and against one trained on all of their records.

Every model starts from the job's first weights, and is measured on the same test records. A baseline has none of the
federation's handicaps, and `trained.at_home.fitting` chooses its learning rate, so a win over it is a real one.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.base.randomness import derive_seed
from fl_core.data.dataset import Dataset
from fl_core.data.joining import joined
from fl_core.job.schema import Job
from fl_core.learning.evaluation import HeldOut
from fl_core.learning.models import factory
from fl_core.learning.tasks.table import task_of
from shieldwall.trained.at_home.fitting import fit
from shieldwall.trained.at_home.intervals import CONFIDENCE
from shieldwall.trained.at_home.judging import Comparison, Estimates, figures_of, measured
from shieldwall.trained.at_home.schedules import baseline_schedule
from shieldwall.trained.at_home.solo import Setting, without_federation

log = logging.getLogger(__name__)

# Where a description lists several paths, each site's name is its place in the list, and then its file's name.
_PLACE = re.compile(r"\d{5} ")


@dataclass(frozen=True)
class Site:
    name: str
    data: Dataset
    unlabelled: Dataset | None


def baselines_of(
    job: Job,
    first_weights: Floats,
    joint: nn.Module,
    sites: Sequence[Site],
    test: HeldOut,
    build: factory.Builder,
    *,
    by_site: bool,
) -> dict[str, Any]:
    """As `summary.json` has them. `by_site` says that each client is one of the data's own sites."""
    job = without_federation(job)
    main_metric = test.task.main_metric
    joint_figures = measured(joint, test, job)

    def trained(name: str, members: Sequence[Site]) -> tuple[nn.Module, dict[str, Any]]:
        data = _with_targets(_pooled([site.data for site in members]), job, name)
        unlabelled = [site.unlabelled for site in members if site.unlabelled]
        schedule = baseline_schedule(job, [len(site.data) for site in members])
        seed = derive_seed(job.seed, "baseline", name)
        setting = Setting(job, first_weights, schedule, seed, build, _pooled(unlabelled) if unlabelled else None)
        fitted = fit(setting, data)
        model = factory.finished(factory.of_job(job, build), fitted.weights, test.task.output_range)
        return model, {"samples": len(data), **fitted.as_json()}

    def against(ours: Estimates, model: nn.Module, records: HeldOut) -> dict[str, Any]:
        theirs = measured(model, records, job)
        comparison = Comparison(ours, theirs)
        return figures_of(theirs) | {"difference": comparison.difference, "verdict": comparison.verdict(main_metric)}

    alone = {}
    for number, site in enumerate(sites, 1):
        log.info("Training %s alone (%d of %d).", site.name, number, len(sites))
        model, training = trained(site.name, [site])
        origin = _origin_of(site.data) if by_site else None
        own_test = None
        if origin is not None and (records := _own_test(origin, test, len(sites))):
            ours = measured(joint, records, job)
            own_test = {"samples": len(records.data), "joint": figures_of(ours), **against(ours, model, records)}
        alone[site.name] = {
            "site": None if origin is None else _without_place(origin),
            "training": training,
            **against(joint_figures, model, test),
            "own_test": own_test,
        }
    log.info("Training on the pooled records.")
    model, training = trained("pooled", sites)
    return {
        "main_metric": main_metric,
        "confidence": CONFIDENCE,
        "test_samples": len(test.data),
        "joint": figures_of(joint_figures),
        "pooled": {"training": training, **against(joint_figures, model, test)},
        "alone": alone,
    }


def _pooled(parts: Sequence[Dataset]) -> Dataset:
    if len(parts) == 1:
        return parts[0]
    whole = joined({str(place): part for place, part in enumerate(parts)})
    if not isinstance(whole, Dataset):
        raise TypeError("arrays were joined into something else")
    return whole


def _with_targets(data: Dataset, job: Job, name: str) -> Dataset:
    known = task_of(job).targets(data).known
    if not known.any():
        raise InputError(f"--baselines: {name} has no record with a label to train on. Use fewer clients.")
    return data.take(np.flatnonzero(known))


def _origin_of(data: Dataset) -> str | None:
    return None if data.sites is None else str(data.sites[0])


def _without_place(origin: str) -> str:
    place = _PLACE.match(origin)
    return origin[place.end() :] if place else origin


def _own_test(origin: str, test: HeldOut, sites: int) -> HeldOut | None:
    """None if no test record is known to be that site's. A listed `test_path` goes with the `path` in its place."""
    if test.data.sites is None:
        return None
    origins = test.data.sites.astype(str)
    is_own = origins == origin
    place = _PLACE.match(origin)
    # If fewer test files are listed than there are sites, their places do not say whose they are.
    if place and not is_own.any() and len(np.unique(origins)) >= sites:
        is_own = np.char.startswith(origins, place.group())
    return test.take(np.flatnonzero(is_own)) if is_own.any() else None
