"""The attacks that `evaluate` can name, each as a function that crafts inputs."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fl_client.protocol.effects import Train
from fl_client.training.learner import TorchLearner
from fl_core.base.errors import InputError, missing_extra
from fl_core.base.randomness import SecureRandom
from fl_core.data.readers import Sources
from fl_core.job.files import load_job
from fl_core.job.sections.attacks import EvaluationAttack
from fl_core.job.tasks import class_names
from fl_core.learning.attacks import evasion
from fl_core.learning.evaluation import Crafter, HeldOut, accuracy, by_gradient, logits_of
from fl_core.learning.models import factory, flat
from fl_core.vectors.model_file import ModelFile, read_model

_SURROGATE_STEPS = 1500
_AUTOATTACK_STEPS = 100


@dataclass(frozen=True)
class Threat:
    name: str
    settings: EvaluationAttack
    restarts: int = 1
    surrogate: Path | None = None
    seed: int = 0


def crafter(
    threat: Threat, model: nn.Module, stored: ModelFile, sources: Sources, sample: HeldOut
) -> tuple[Crafter, dict[str, Any]]:
    """The attack, and whatever its report says beyond or against the settings."""
    radius, steps, norm = threat.settings.radius, threat.settings.steps, threat.settings.norm
    if threat.name == "fgsm":
        return by_gradient(model, evasion.fgsm(radius, norm)), {"steps": 1}
    if threat.name == "auto":
        return _autoattack(threat, model, stored)
    if threat.name == "pgd":
        return by_gradient(model, evasion.evaluation_attack(radius, steps, norm), threat.seed), {}
    surrogate = (
        _stored_surrogate(threat.surrogate, stored)
        if threat.surrogate
        else _trained_surrogate(stored, sources, threat.seed)
    )
    details = {"surrogate_accuracy": accuracy(logits_of(surrogate, sample), sample.labels)}
    # Momentum keeps the attack from fitting the surrogate's quirks, so that more of it carries over.
    attack = dataclasses.replace(evasion.evaluation_attack(radius, steps, norm), momentum=1.0)
    return by_gradient(surrogate, attack, threat.seed), details


def _stored_surrogate(path: Path, target: ModelFile) -> nn.Module:
    stored = read_model(path)
    if (stored.model.input, stored.classes) != (target.model.input, target.classes):
        raise InputError(f"The surrogate {path} has other inputs or classes than the model.")
    return factory.load(path)


def _trained_surrogate(target: ModelFile, sources: Sources, seed: int) -> nn.Module:
    """What an outsider could build: a small network, trained plainly on data of the same kind."""
    if sources.test is None:
        raise InputError(
            "A transfer attack trains its surrogate on the data's training part. "
            "Give data with both parts, or --surrogate."
        )
    shape = target.model.input
    spec = {"name": "cnn-small" if len(shape) == 3 and min(shape[1:]) >= 4 else "mlp", "input": shape}
    training = {"steps": _SURROGATE_STEPS, "batch_size": 64, "learning_rate": 0.02, "momentum": 0.9}
    job = load_job({"classes": target.classes, "model": spec, "rounds": 1, "seed": seed + 1, "training": training})
    _, weights = factory.initial_weights(job)
    weights += TorchLearner(sources.train.framed(target.framing)).train(
        Train(job, 1, 0, weights, seed, None, None, SecureRandom()), lambda: False
    )
    surrogate = factory.build(job.model, job.class_count)
    flat.load_weights(surrogate, weights)
    return surrogate.eval()


def _autoattack(threat: Threat, model: nn.Module, stored: ModelFile) -> tuple[Crafter, dict[str, Any]]:
    try:
        from pyautoattack import AutoAttack
    except ImportError:
        raise missing_extra("--attack auto", "autoattack") from None
    if len(stored.model.input) != 3:
        raise InputError("--attack auto needs an image model. Use pgd with --restarts.")
    frozen, norm = model.requires_grad_(False), threat.settings.norm.capitalize()
    ensemble = AutoAttack(frozen, eps=threat.settings.radius, norm=norm, seed=threat.seed, version="standard")
    classes = len(class_names(stored.classes))
    for targeted in (ensemble.apgd_targeted, ensemble.fab):
        targeted.n_target_classes = min(targeted.n_target_classes, classes - 1)
    if classes < 4:  # the targeted loss compares the four highest logits
        ensemble.attacks_to_run.remove("apgd-t")

    def craft(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return ensemble.run_standard_evaluation(inputs, targets)[0]

    return craft, {"steps": _AUTOATTACK_STEPS, "ensemble": ensemble.attacks_to_run}
