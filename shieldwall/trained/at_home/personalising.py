"""`personalise`: tunes a finished model on one site's records, and measures it before and after.

The tuning has no noise, so the new file is marked as outside that site's privacy guarantee. It is tuned on the
training part alone, so that the figures are those of the very file that is written.
"""

import logging
import os
from pathlib import Path
from typing import Any

from fl_core.base.errors import InputError
from fl_core.base.files import storing, write_atomically
from fl_core.data.description import described
from fl_core.vectors.model_file import Personalisation, personalised_report, read_model
from shieldwall.trained.at_home.fitting import fit
from shieldwall.trained.at_home.inputs import Inputs, Request
from shieldwall.trained.at_home.judging import Comparison, figures_of
from shieldwall.trained.at_home.schedules import tuning_schedule
from shieldwall.trained.at_home.solo import Setting

log = logging.getLogger(__name__)

_NO_RECIPE = (
    "The model file does not say how it was trained, so it was tuned with plain SGD. "
    "If its job had class weights or adversarial training, tuning wears their effect away. Give --job to keep them."
)


def personalise(request: Request, out: Path, epochs: int) -> dict[str, Any]:
    _require_free(out, request)
    inputs = Inputs.read(request)
    stored = inputs.stored
    train = inputs.division.train
    before = inputs.measured(stored.weights)
    with storing(out):
        out.parent.mkdir(parents=True, exist_ok=True)

    log.info("Choosing a learning rate, and then tuning on %s records.", f"{len(train):,}")
    schedule = tuning_schedule(inputs.job, len(train), epochs)
    label_map = inputs.division.label_map
    setting = Setting(inputs.job, stored.weights, schedule, request.seed, label_map=label_map, device=request.device)
    fitted = fit(setting, train)
    after = inputs.measured(fitted.weights)

    tuning = Personalisation(site=inputs.client.membership.name if inputs.client else None, epochs=epochs)
    write_atomically(out, stored.serialise_tuned(fitted.weights, [tuning]))
    report = inputs.report(Comparison(after, before), fitted)
    if stored.recipe is None and request.job_file is None:
        log.warning("%s", _NO_RECIPE)
        report["warnings"].append(_NO_RECIPE)
    return report | {
        "before": figures_of(before),
        "after": figures_of(after),
        "out": str(out),
        "personalised": personalised_report([*stored.personalised, tuning]),
    }


def _require_free(out: Path, request: Request) -> None:
    """Only an earlier result of this command is replaced, so that no slip loses a joint model, data or a ledger."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file's name, such as {out / 'personal.safetensors'}.")
    if not out.exists():
        return
    read = [str(request.model), request.data, *described(request.data).all_paths]
    paths = [Path(os.path.expanduser(own)) for own in read]
    if any(path.exists() and out.samefile(path) for path in paths):
        raise InputError("--out would overwrite the model or the data. Choose another name.")
    if not _is_personalised(out):
        raise InputError(f"{out} exists, and is not a personalised model. Give --out a new name.")


def _is_personalised(path: Path) -> bool:
    try:
        return bool(read_model(path).personalised)
    except InputError:
        return False
