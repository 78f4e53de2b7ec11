"""`compare`: is the joint model better than the one that this site would have trained alone? It writes nothing."""

import logging
from typing import Any

from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset
from fl_core.data.readers import open_unlabelled
from fl_core.data.sources import framed
from fl_core.job.schema import Job
from fl_core.vectors.model_file import personalised_report
from shieldwall.trained.at_home.fitting import fit
from shieldwall.trained.at_home.inputs import Inputs, Request
from shieldwall.trained.at_home.judging import Comparison, figures_of
from shieldwall.trained.at_home.recipes import first_weights
from shieldwall.trained.at_home.schedules import baseline_schedule
from shieldwall.trained.at_home.solo import Setting

log = logging.getLogger(__name__)


def compare(request: Request, aux_data: str | None = None) -> dict[str, Any]:
    inputs = Inputs.read(request)
    job = inputs.job
    train = inputs.division.train
    setting = Setting(
        job,
        first_weights(inputs.stored, job, has_job_file=request.job_file is not None),
        baseline_schedule(job, [len(train)]),
        request.seed,
        unlabelled=_unlabelled(job, aux_data),
        label_map=inputs.division.label_map,
        device=request.device,
    )
    joint = inputs.measured(inputs.stored.weights)
    log.info("Choosing a learning rate, and then training on this site's %s records alone.", f"{len(train):,}")
    fitted = fit(setting, train)
    alone = inputs.measured(fitted.weights)
    return inputs.report(Comparison(joint, alone), fitted) | {
        "joint": figures_of(joint),
        "alone": figures_of(alone),
        "personalised": personalised_report(inputs.stored.personalised),
    }


def _unlabelled(job: Job, aux_data: str | None) -> Dataset | None:
    if job.ngpa and aux_data is None:
        raise InputError(
            "The job has ngpa, and without unlabelled images this site would be weakened. Give --aux-data."
        )
    if aux_data is None:
        return None
    if job.ngpa is None:
        raise InputError("--aux-data is used only by a job with an ngpa section, and this has none. Leave it out.")
    return framed(open_unlabelled(aux_data), job.framing)
