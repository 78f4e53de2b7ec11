"""`evaluate`: a stored model's metrics, clean and under one named attack."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from fl_core.base.errors import InputError
from fl_core.data.sources import Sources
from fl_core.learning.attacks import evasion
from fl_core.learning.class_report import ClassReport, measure
from fl_core.learning.doubts import doubts_about
from fl_core.learning.evaluation import HeldOut, assessed, logits_of, metrics_from
from fl_core.learning.models import factory
from fl_core.learning.tallies.gauge import Assessed
from fl_core.vectors.model_file import ModelFile, personalised_report, read_model
from fl_server.records.scores import Measured
from shieldwall.trained.backdoor import Trigger, backdoor_success_rate
from shieldwall.trained.threats import Threat, crafter


def evaluate(
    path: Path,
    sources: Sources,
    threat: Threat | None,
    *,
    backdoor: Trigger | None = None,
    probe: bool = False,
    inversion: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    stored = read_model(path)
    model = factory.load(path)
    test = HeldOut.of_model(sources.for_evaluation().framed(stored.framing).train, stored)
    task = test.task
    if not task.has_classes and (probe or inversion):
        raise InputError(f"--probe and --inversion need one class for each record, and {task.words} has none.")
    # PGD at the default radius is what the user gets by saying nothing, and it suits only a classifier of numbers.
    takes_texts = stored.framing.takes_texts
    if threat and threat.is_the_default and (takes_texts or not task.has_classes):
        threat = None
    if takes_texts and (threat or probe or inversion):
        raise InputError("An attack, --probe and --inversion work on numbers, and the model reads texts.")
    clean = assessed(model, test)
    report: dict[str, Any] = dict.fromkeys(["attack", "clean", "robust"])
    report["warnings"] = task.misfits(test.data)
    report["part"] = "test" if sources.test else "all"
    report["personalised"] = personalised_report(stored.personalised)
    if task.has_classes:
        report["clean"] = measure(clean.outputs, clean.targets, task.output_names).model_dump()
    if by_class := task.figures_by_class(clean):
        report["by_class"] = by_class
    attacked = None
    if threat:
        attacked, report["attack"], doubts = _under_attack(threat, model, stored, sources, test)
        report["warnings"] += doubts
    if threat and attacked and task.has_classes:
        robust = measure(attacked.outputs, attacked.targets, task.output_names)
        if threat.name == "auto":
            robust.auc = None  # it leaves alone the records that it cannot turn, so their scores are clean ones
        report["robust"] = robust.model_dump()
    if backdoor:
        report["backdoor_success_rate"] = backdoor_success_rate(model, test, backdoor)
        report["backdoor_target"] = task.output_names[backdoor.target] if task.has_classes else None
    if probe or inversion:
        from shieldwall.trained import leakage  # scikit-learn's classifiers take a second to import

        report |= {"probe": leakage.attribute_probe(model, test, task.outputs, seed)} if probe else {}
        report |= {"inversion": leakage.model_inversion(model, test, seed)} if inversion else {}
    return Measured().measured_as(metrics_from(task, clean, attacked)).model_dump() | report


def _under_attack(
    threat: Threat, model: nn.Module, stored: ModelFile, sources: Sources, test: HeldOut
) -> tuple[Assessed, dict[str, Any], list[str]]:
    """The answers, the attack as the report gives it, and any doubts about the figure."""
    sample = test.sample(threat.settings.samples)
    craft, details = crafter(threat, model, stored, sources, sample)
    attacked = assessed(model, sample, craft, threat.restarts)
    ball = evasion.fgsm(test.task.attack_goal(), threat.settings.radius, threat.settings.norm)
    attack = {"name": threat.name, **threat.settings.model_dump(), "restarts": threat.restarts}
    return attacked, attack | {"samples": len(sample.data)} | details, doubts_about(model, sample, ball, attacked)


def class_report_of(model: nn.Module, test: HeldOut) -> ClassReport | None:
    """None for a task without classes, and for a model that has diverged."""
    if not test.task.has_classes:
        return None
    logits = logits_of(model, test)
    return measure(logits, np.asarray(test.labels), test.task.output_names) if np.isfinite(logits).all() else None
