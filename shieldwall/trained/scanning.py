"""`scan`: looks for a backdoor in a model's file."""

import dataclasses
from pathlib import Path

from torch import nn

from dashboard.reports.scan_report import render_scan_report
from fl_core.base.errors import InputError
from fl_core.base.files import storing, write_atomically
from fl_core.data.readers import open_data
from fl_core.learning.backdoors import scope
from fl_core.learning.backdoors.findings import Scan
from fl_core.learning.backdoors.scanning import scan
from fl_core.learning.evaluation import HeldOut
from fl_core.learning.models import factory
from fl_core.learning.tasks.table import task_for
from fl_core.vectors.model_file import ModelFile, read_model


def scan_file(path: Path, data: str, *, report: Path | None, seed: int, device: str) -> Scan:
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page. Give --out a name such as {report.stem or 'scan'}.html.")
    stored, model = image_classifier(path, "scan", device)
    records = HeldOut.of_model(open_data(data).for_evaluation().framed(stored.framing).train, stored)
    found = scan(model, dataclasses.replace(records, device=device), seed)
    if report:
        with storing(report):
            report.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(report, render_scan_report(found, path.name).encode(), private=False)
    return found


def image_classifier(path: Path, command: str, device: str) -> tuple[ModelFile, nn.Module]:
    stored = read_model(path)
    if why := scope.why_not(task_for(stored.task_spec), stored.framing):
        raise InputError(f"`{command}` cannot work on {path}: {why}.")
    return stored, factory.load(path).to(device)
