"""`shieldwall job models` and `job download`."""

from __future__ import annotations

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fl_core.base.errors import InputError
from shieldwall.cli.options import JobId, Json, MaybeServerDir, Url
from shieldwall.cli.output import print_json, print_table, remark

if TYPE_CHECKING:
    from dashboard.schemas import KeptModel


def models(job_id: JobId, server_dir: MaybeServerDir = None, url: Url = None, as_json: Json = False) -> None:
    """List the versions of a job's model that can be downloaded, each with its own figures."""
    from shieldwall.remote import Remote

    kept = Remote.find(server_dir, url).models(job_id)
    if as_json:
        print_json([model.model_dump() for model in kept])
        return
    rows = [
        (
            model.version,
            model.round or "-",
            " and ".join(["best"] * model.best + ["latest"] * model.latest + ["repaired"] * model.repaired) or "-",
            _figures(model),
        )
        for model in kept
    ]
    print_table(rows, ["Version", "Made in round", "Is", "Figures"])


def download(
    job_id: JobId,
    out: Annotated[Path, Option(help="Where to write it.")],
    server_dir: MaybeServerDir = None,
    url: Url = None,
    which: Annotated[
        str,
        Option("--version", "--round", metavar="N|best", help="Version N is the model after N committed rounds."),
    ] = "latest",
) -> None:
    """Download a job's model, or as CSV the result of a job that does not train."""
    from dashboard.results import result_rows
    from dashboard.spreadsheets import csv_file
    from fl_core.base.files import write_atomically
    from shieldwall.remote import OlderCoordinatorError, Remote

    if not re.fullmatch(r"latest|best|[0-9]{1,9}", which.lower()):
        raise InputError(f"'{which}' is no version: give a number, or best.")
    remote = Remote.find(server_dir, url)
    view = remote.job(job_id)
    if view.kind != "train" and out.suffix.lower() != ".csv":
        remark(f"{out} will be a CSV file. For JSON, use `shieldwall job show --json`.")
    content = remote.model(job_id, which.lower()) if view.kind == "train" else csv_file(result_rows(view))
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, content, private=False)
    if view.kind == "train":
        with suppress(OlderCoordinatorError):
            _say_which(content, remote.models(job_id))


def _say_which(content: bytes, kept: list[KeptModel]) -> None:
    """By its hash, since a job that is running may have moved on."""
    sha256 = hashlib.sha256(content).hexdigest()
    if own := next((model for model in kept if model.sha256 == sha256), None):
        remark(f"That is version {own.version}: {_figures(own)}.")
        if own.scan:
            remark(f"It has been scanned. {own.scan.verdict}")
    if best := next((model for model in kept if model.best and model.sha256 != sha256), None):
        remark(f"The best is version {best.version}: {_figures(best)}. For that one, add --version best.")


def _figures(model: KeptModel) -> str:
    note = f" (the job ended with a note: {model.note})" if model.note else ""
    if model.basis is None:
        return f"not measured{note}"
    words = model.main_cell()
    if model.robust_metric in model.metrics:
        words += f", and {model.shown(model.robust_metric)} under {model.basis.attack},"
    return f"{words} {model.basis.describe()}{note}"
