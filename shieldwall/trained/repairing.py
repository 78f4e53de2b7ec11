"""`repair`: trains backdoors away from a model's file, and measures it before and after on other records.

The training has no noise. So unless the records are said to be public, the new file is marked like a personalised one.
"""

import dataclasses
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from fl_core.base.errors import InputError
from fl_core.base.files import storing, write_atomically
from fl_core.base.metrics import ACCURACY
from fl_core.data.dataset import Dataset, Parts
from fl_core.data.readers import open_data
from fl_core.job.sections.backdoor_defence import BackdoorDefence
from fl_core.learning.backdoors.clean_records import CleanRecords
from fl_core.learning.backdoors.findings import Scan
from fl_core.learning.backdoors.repairing import repair
from fl_core.learning.devices import suitable_threads
from fl_core.learning.evaluation import HeldOut, metrics_of, sampled_rows, set_aside
from fl_core.learning.models import flat
from fl_core.vectors.model_file import PERSONALISED_NOTICE, Personalisation, personalised_report
from fl_server.records.scores import Measured
from shieldwall.trained.at_home.recipes import job_of
from shieldwall.trained.scanning import image_classifier

_WORRYING_LOSS = 0.05
_MARKED = f"{PERSONALISED_NOTICE} If the records are public, run it again with --public-data."
_NO_RECIPE = (
    "The model file does not say how it was trained. If it had adversarial training, the repair wears that away."
)


class Report(BaseModel):
    version: Literal[1] = 1
    scan: Scan
    """Of the model as it was."""
    before: Measured
    after: Measured
    measured_on: int
    out: str
    personalised: dict[str, Any] | None
    warnings: list[str]


def repair_file(
    path: Path, data: str, out: Path, settings: BackdoorDefence, *, is_public: bool, seed: int, device: str
) -> Report:
    if out.exists():
        raise InputError(f"{out} exists. Give --out a new name, so that nothing is lost.")
    stored, model = image_classifier(path, "repair", device)
    job = job_of(stored, None, seed)
    parts = _divided(open_data(data).framed(stored.framing), settings.records)
    clean, test = (dataclasses.replace(HeldOut.of_model(own, stored), device=device) for own in parts)
    records = CleanRecords.of(clean)
    with storing(out):
        out.parent.mkdir(parents=True, exist_ok=True)

    before = Measured().measured_as(metrics_of(model, test, job))
    with suitable_threads(stored.layout.size):
        found = repair(model, records, settings.passes, job.adversarial, seed)
    weights = flat.weights_of(model)
    layout = flat.layout_of(model)
    if not np.isfinite(weights[: layout.moving]).all():
        raise InputError("The repair diverged, so nothing was written.")
    after = Measured().measured_as(metrics_of(model, test, job))

    tunings = [] if is_public else [Personalisation(site=None, epochs=settings.passes)]
    write_atomically(out, stored.laid_out(layout, weights).serialise_tuned(weights, tunings))
    warnings = [*found.warnings, *[_MARKED] * len(tunings), *[_NO_RECIPE] * (stored.recipe is None)]
    if before.metrics[ACCURACY] - after.metrics[ACCURACY] > _WORRYING_LOSS:
        warnings.append("The repair has cost much accuracy. More records, with --records, usually cost less.")
    return Report(
        scan=found,
        before=before,
        after=after,
        measured_on=len(test.data),
        out=str(out),
        personalised=personalised_report([*stored.personalised, *tunings]),
        warnings=warnings,
    )


def _divided(parts: Parts, records: int) -> tuple[Dataset, Dataset]:
    """Those to train on, and those to measure on. A test part is never trained on."""
    if parts.test is not None:
        return parts.train.take(sampled_rows(len(parts.train), records)), parts.test
    is_set_aside = set_aside(parts.train, records)
    return parts.train.take(np.flatnonzero(is_set_aside)), parts.train.take(np.flatnonzero(~is_set_aside))
