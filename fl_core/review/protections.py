"""What a job protects against, in plain words. Every report uses the same ones."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from typing_extensions import assert_never

from fl_core.base.errors import refuse_unknown
from fl_core.base.plurals import counted
from fl_core.job.schema import Job
from fl_core.job.sections.aggregation import Aggregation, Weighting
from fl_core.job.sections.compression import COARSE_BITS
from fl_core.learning.backdoors import scope
from fl_core.privacy.mechanisms.table import unit_words
from fl_core.review.uploads import adapts_bits, own_coordinates
from fl_core.secagg.group import threshold

_NORMS = {"linf": "ℓ∞", "l2": "ℓ2", "l1": "ℓ1"}


@dataclass(frozen=True)
class Protection:
    name: str
    on: bool
    words: str


def attack_words(attack: Mapping[str, Any]) -> str:
    """A robust accuracy means nothing without these."""
    name = attack.get("name", "pgd")
    method = {
        "pgd": "PGD-{steps}",
        "fgsm": "FGSM (1 step)",
        "transfer": "PGD-{steps} on a surrogate",
        "auto": "AutoAttack ({steps} steps a run)",
    }
    restarts = f" with {attack['restarts']} restarts" if attack.get("restarts", 1) > 1 else ""
    return f"{method[name].format(**attack)}{restarts} at {_NORMS[attack['norm']]} radius {attack['radius']:g}"


def protections(job: Job, *, lacks_repair: bool = False) -> list[Protection]:
    """Those that a job of its kind can have. A job `lacks_repair` if it has ended without one."""
    if not job.trains:
        return [
            Protection("Secure aggregation", job.masked, _masks(job)),
            Protection("Differential privacy", job.privacy is not None, _privacy(job)),
        ]
    return [
        Protection("Adversarial training", job.adversarial is not None, _adversarial(job)),
        Protection("Robust aggregation", job.aggregation.groups_needed > 1, _aggregation(job)),
        Protection("Compression", job.compression is not None, _compression(job)),
        Protection("Secure aggregation", job.masked, _masks(job)),
        Protection("Differential privacy", job.privacy is not None, _privacy(job)),
        *_backdoor_defence(job, lacks_repair),
    ]


def _backdoor_defence(job: Job, lacks_repair: bool) -> list[Protection]:
    if (defence := job.backdoor_defence) is None:
        return []
    if lacks_repair:
        return [Protection("Backdoor defence", False, "The job asked for it, and ended before its model was repaired.")]
    images = scope.images_worked_on(defence.passes, job.class_count)
    words = (
        "After the last round, the coordinator searches the model for triggers and trains them away, which makes one "
        f"more version. It needs clean test data there (--eval-data). Up to {defence.records:,} records, and at most "
        "half, are set aside for it, and the coordinator's figures are measured on the others. The model learns from "
        "those records without noise, so no ε covers them. It costs the sites no ε, usually under two points of "
        f"accuracy, and as much computing as to train on about {images:,} images. It does not protect earlier "
        "versions. It may not stop a trigger that is as large as one that turns a clean model, that works on only "
        "some classes, or that changes from image to image."
    )
    return [Protection("Backdoor defence", True, words)]


def _adversarial(job: Job) -> str:
    if (adversarial := job.adversarial) is None:
        return "The model is not trained against crafted inputs."
    radius = f"{adversarial.radius:g}" if adversarial.radius else f"{adversarial.radius_scale:g} × its own pixel σ"
    if adversarial.steps == "adaptive":
        steps = (
            f"1 to {adversarial.max_steps} steps (by its "
            f"speed{' alone' if job.privacy else ' and its validation accuracy'})"
        )
    else:
        steps = counted(adversarial.steps, "step")
    attack = f"{steps} of PGD"
    if adversarial.method == "n_fgsm":
        attack = "strong noise and one step (N-FGSM)"
    return (
        f"Each client attacks {1 - adversarial.clean_fraction:.0%} of its training inputs with {attack}, "
        f"at an {_NORMS[adversarial.norm]} radius of {radius}."
    )


def _aggregation(job: Job) -> str:
    rule = job.aggregation
    what = "group" if job.masked else "client"
    words = []
    if rule.screen_factor:
        reference = "the recent norm of the smallest groups" if job.regroups else "the median"
        words.append(f"A {what} whose norm is over {rule.screen_factor:g} × {reference} is screened out.")
    if job.weighs_evidence:
        words.append("So is one that points far worse than a shorter group.")
    words.append(_rule(rule, what))
    words += _weights(rule.weighting, what)
    if job.masked and rule.is_robust:
        words.append("One bad client spoils its whole group.")
    if job.regroups and rule.screen_factor and rule.is_robust:
        words.append("When most groups are screened out, the rest are bounded in norm but may go untrimmed.")
    if job.quarantine_rate:
        words.append(
            "A client whose groups keep failing is quarantined. For each client that is like the others, and is not "
            f"being framed, the chance of that is at most {100 * job.quarantine_rate:g}%."
        )
    return " ".join(words)


def _rule(rule: Aggregation, what: str) -> str:
    name = re.sub("^an? ", "The ", rule.traits.words)
    match withstands := rule.traits.withstands:
        case "none":
            harm = "under that norm still counts in full" if rule.screen_factor else "can wreck the model"
            return f"{rule.traits.words.capitalize()}: a poisoner {harm}."
        case "minority":
            return f"{name} withstands any minority of bad {what}s."
        case "trim":
            if rule.trim:
                return f"{name} withstands {counted(rule.trim, f'bad {what}')} in a round."
            return f"{name} withstands {100 * (rule.trim_fraction or 0):g}% of the {what}s being bad in a round."
        case _:
            assert_never(withstands)


def _weights(weighting: Weighting, what: str) -> list[str]:
    match weighting:
        case "uniform":
            return []
        case "samples":
            return [f"What is left of each {what} is weighted by the records that it declares, up to a cap."]
        case "dynamic":
            return [f"What is left of each {what} is weighted by its record so far."]
        case _:
            refuse_unknown("aggregation.weighting", weighting)


def _compression(job: Job) -> str:
    if job.compression is None:
        return f"Every coordinate is sent, at {job.bits} bits."
    if rank := job.compression.rank:
        return f"Each large matrix is sent as a factor of rank {rank}, at {job.bits} bits after round 1."
    shares = [f"{share * 100:g}%" for share in job.compression.densities]
    share = f"{shares[0]} to {shares[-1]}" if job.adapts_density else shares[0]
    bits = f"{COARSE_BITS} or {job.bits}" if adapts_bits(job) else job.bits
    own = " Each client picks its own largest." * own_coordinates(job)
    return f"After round 1, {share} of the coordinates are sent, at {bits} bits.{own}"


def _masks(job: Job) -> str:
    if job.secure_aggregation is None:
        return f"The coordinator sees each client's {'update' if job.trains else 'counts'}."
    dealt = "fixed for the job" if job.fixed_groups else "dealt afresh each round"
    size = job.secure_aggregation.group_size
    groups = "one group of all the clients" if size == "all" else f"groups of {size} or more"
    words = [
        f"The coordinator sees only sums over {groups}, {dealt}.",
        f"No sum has fewer than {threshold(job.smallest_group)} clients.",
    ]
    if job.keyholder:
        words.append(f"This holds unless it and the key holder '{job.keyholder}' work together.")
    if job.kind == "evaluate":
        words.append("A site that sets allow_own_figures may be in no sum, and send its counts alone.")
    return " ".join(words)


def _privacy(job: Job) -> str:
    if (privacy := job.privacy) is None:
        return f"Nothing bounds what the sums{' or the model' * job.trains} reveal about the data."
    strength = (
        f"at most ε = {privacy.epsilon:g}"
        if privacy.epsilon
        else f"what a noise multiplier of {privacy.noise_multiplier:g} costs"
    )
    words = f"Each site spends {strength}, at δ = {privacy.delta:g}, {unit_words(privacy.unit)}."
    if privacy.is_shared:
        words += " Sites that have pinned their peers share the noise within a group, and rely on those peers for it."
    return words
