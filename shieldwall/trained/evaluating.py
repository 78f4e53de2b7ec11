"""`evaluate`: a stored model's metrics, clean and under one named attack."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from fl_core.base.errors import InputError
from fl_core.data.readers import Sources
from fl_core.job.schema import Job
from fl_core.job.tasks import class_names
from fl_core.learning.evaluation import HeldOut, accuracy, logits_of, mean_squared_error
from fl_core.learning.metrics import Metrics, measure
from fl_core.learning.models import factory
from fl_core.vectors.model_file import read_model
from shieldwall.trained.backdoor import backdoor_success_rate
from shieldwall.trained.threats import Threat, crafter


def evaluate(
    path: Path,
    sources: Sources,
    threat: Threat | None,
    *,
    backdoor: bool = False,
    probe: bool = False,
    inversion: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    stored, model = read_model(path), factory.load(path)
    data = (sources.test or sources.train).framed(stored.framing)
    test = HeldOut(data, data.answers(stored.classes, stored.regression), stored.model.input)
    report: dict[str, Any] = dict.fromkeys(["clean_accuracy", "robust_accuracy", "mse", "attack", "clean", "robust"])
    report["part"] = "test" if sources.test else "all"
    if stored.regression or data.is_text:
        if (
            backdoor
            or probe
            or inversion
            or (threat and (threat.name != "pgd" or "radius" in threat.settings.model_fields_set))
        ):
            raise InputError("Attacks need classes, and inputs that can move a little. Leave the attack out.")
        if stored.regression:
            return report | {"mse": mean_squared_error(model, test)}
        return report | {"clean_accuracy": accuracy(logits_of(model, test), test.labels)}
    names = class_names(stored.classes)
    clean = measure(logits_of(model, test), test.labels, names)
    report |= {"clean_accuracy": clean.accuracy, "clean": clean.model_dump()}
    if threat:
        sample = test.sample(threat.settings.samples)
        craft, details = crafter(threat, model, stored, sources, sample)
        robust = measure(logits_of(model, sample, craft, threat.restarts), sample.labels, names)
        if threat.name == "auto":
            robust.auc = None  # it leaves alone the records that it cannot turn, so their scores are clean ones
        attack = {
            "name": threat.name,
            **threat.settings.model_dump(),
            "restarts": threat.restarts,
            "samples": robust.samples,
        }
        report |= {"robust_accuracy": robust.accuracy, "attack": attack | details, "robust": robust.model_dump()}
    if backdoor:
        report["backdoor_success_rate"] = backdoor_success_rate(model, test)
    if probe or inversion:
        from shieldwall.trained import leakage  # scikit-learn's classifiers take a second to import

        report |= {"probe": leakage.attribute_probe(model, test, len(names), seed)} if probe else {}
        report |= {"inversion": leakage.model_inversion(model, test, seed)} if inversion else {}
    return report


def metrics_of(model: nn.Module, test: HeldOut, job: Job) -> Metrics | None:
    """None for text, for a regression, and for a model that has diverged."""
    if job.regression or test.data.is_text:
        return None
    logits = logits_of(model, test)
    return measure(logits, test.labels, class_names(job.classes)) if np.isfinite(logits).all() else None
