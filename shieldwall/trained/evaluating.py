"""`evaluate`: a stored model's metrics, clean and under one named attack."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from fl_core.base.errors import InputError
from fl_core.base.metrics import ROBUST_ACCURACY
from fl_core.data.sources import Sources
from fl_core.learning.attacks import evasion
from fl_core.learning.class_report import ClassReport, measure
from fl_core.learning.doubts import doubts_about
from fl_core.learning.evaluation import HeldOut, logits_of
from fl_core.learning.models import factory
from fl_core.vectors.model_file import ModelFile, read_model
from fl_server.records.scores import Measured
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
    stored = read_model(path)
    model = factory.load(path)
    test = HeldOut.of_model(sources.for_evaluation().framed(stored.framing).train, stored)
    task = test.task
    # PGD at the default radius is what the user gets by saying nothing.
    asks_for_attack = threat and (threat.name != "pgd" or "radius" in threat.settings.model_fields_set)
    if not task.has_classes and (backdoor or probe or inversion or asks_for_attack):
        raise InputError("Attacks need classes, and inputs that can move a little. Leave the attack out.")
    logits = logits_of(model, test)
    metrics = [task.main_metric(logits, test.labels)]
    report: dict[str, Any] = dict.fromkeys(["attack", "clean", "robust"])
    report["warnings"] = []
    report["part"] = "test" if sources.test else "all"
    if task.has_classes:
        report["clean"] = measure(logits, test.labels, task.output_names).model_dump()
    if task.has_classes and threat:
        robust, report["attack"], report["warnings"] = _under_attack(threat, model, stored, sources, test)
        report["robust"] = robust.model_dump()
        metrics.append(task.metric(ROBUST_ACCURACY, robust.accuracy))
    if backdoor:
        report["backdoor_success_rate"] = backdoor_success_rate(model, test)
    if probe or inversion:
        from shieldwall.trained import leakage  # scikit-learn's classifiers take a second to import

        report |= {"probe": leakage.attribute_probe(model, test, task.outputs, seed)} if probe else {}
        report |= {"inversion": leakage.model_inversion(model, test, seed)} if inversion else {}
    return Measured().measured_as(metrics).model_dump() | report


def _under_attack(
    threat: Threat, model: nn.Module, stored: ModelFile, sources: Sources, test: HeldOut
) -> tuple[ClassReport, dict[str, Any], list[str]]:
    """What is left, the attack as the report gives it, and any doubts about the figure."""
    sample = test.sample(threat.settings.samples)
    craft, details = crafter(threat, model, stored, sources, sample)
    logits = logits_of(model, sample, craft, threat.restarts)
    robust = measure(logits, sample.labels, test.task.output_names)
    goal = test.task.attack_goal()
    ball = evasion.fgsm(goal, threat.settings.radius, threat.settings.norm)
    doubts = doubts_about(model, sample, ball, goal.is_right(logits, sample.labels))
    if threat.name == "auto":
        robust.auc = None  # it leaves alone the records that it cannot turn, so their scores are clean ones
    attack = {"name": threat.name, **threat.settings.model_dump(), "restarts": threat.restarts}
    return robust, attack | {"samples": robust.samples} | details, doubts


def class_report_of(model: nn.Module, test: HeldOut) -> ClassReport | None:
    """None for a task without classes, and for a model that has diverged."""
    if not test.task.has_classes:
        return None
    logits = logits_of(model, test)
    return measure(logits, test.labels, test.task.output_names) if np.isfinite(logits).all() else None
