"""The job's `adversarial` and `evaluation`: the attacks that a model is trained against, and measured under."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from fl_core.base.documents import AnyCase, Section, expecting
from fl_core.base.errors import refuse_unknown
from fl_core.job.sections.fields import Count, Positive, only_with

Steps = Annotated[int, Field(ge=1, le=1000)]

Norm = Literal["linf", "l2", "l1"]


class Adversarial(Section):
    method: Annotated[Literal["pgd", "n_fgsm"], AnyCase] = "pgd"
    """`pgd` attacks in several gradient steps. `n_fgsm` takes one, needs `linf`, and has no `steps`, `step_size` or
    `momentum`.
    """
    noise: float = Field(default=1, gt=0, le=4)
    """How far `n_fgsm`'s random start reaches, in radii."""
    radius_scale: Positive | None = None
    """The radius, as a multiple of the standard deviation of the site's pixels. Give this or `radius`."""
    radius: Positive | None = None
    """How far the attack may move an input, whose pixels run from 0 to 1."""
    steps: Annotated[Literal["adaptive"] | Steps, AnyCase, expecting("'adaptive', or 1 to 1000")] = 3
    """The attack's steps. With `adaptive`, each site chooses by its speed and, without DP, its accuracy."""
    max_steps: Steps = 5
    """The most steps that `adaptive` takes."""
    step_size: Annotated[
        Literal["auto", "adaptive"] | Positive, AnyCase, expecting("'auto', 'adaptive' or a number")
    ] = "auto"
    """`auto` is 1.5 × radius / steps, from a random start. A number starts from the input itself. `adaptive` tries
    three sizes, and is refused under DP.
    """
    clean_fraction: float = Field(default=0.2, ge=0, lt=1)
    """The share of each batch that is not attacked."""
    norm: Annotated[Norm, AnyCase] = "linf"
    """`linf` bounds each pixel's change. `l2` and `l1` bound the whole change, so need a much larger radius."""
    momentum: float = Field(default=0, ge=0, le=1)
    """The share of its earlier direction that the attack keeps."""

    @model_validator(mode="after")
    def _one_radius(self) -> "Adversarial":
        if (self.radius_scale is None) == (self.radius is None):
            raise ValueError("give either radius_scale (times each client's own σ) or a fixed radius")
        only_with(self, self.steps == "adaptive", "steps: adaptive", "max_steps")
        only_with(self, self.method == "pgd", "method: pgd", "steps", "step_size", "momentum")
        only_with(self, self.method == "n_fgsm", "method: n_fgsm", "noise")
        if self.method == "n_fgsm" and self.norm != "linf":
            raise ValueError("method: n_fgsm is for norm: linf; use method: pgd")
        _check_radius(self.radius or 0, self.norm)
        return self

    @property
    def most_steps(self) -> int:
        match self.method:
            case "pgd":
                return self.max_steps if self.steps == "adaptive" else self.steps
            case "n_fgsm":
                return 1
            case _:
                refuse_unknown("adversarial.method", self.method)


def _check_radius(radius: float, norm: Norm) -> None:
    if norm == "linf" and radius > 1:
        fix = f"for {radius:g}/255, write {radius / 255:.4f}" if radius <= 255 else "give at most 1"
        raise ValueError(f"pixels run from 0 to 1, so a radius of {radius:g} is too wide; {fix}")


class EvaluationAttack(Section):
    radius: Positive = 0.1
    """How far it may move an input. `l2` and `l1` have no default."""
    steps: Steps = 20
    """Its gradient steps."""
    samples: Count = 1000
    """How many records it attacks."""
    norm: Annotated[Norm, AnyCase] = "linf"
    """How the radius is measured, as in `adversarial`."""

    @model_validator(mode="after")
    def _radius_suits_the_norm(self) -> "EvaluationAttack":
        if self.norm != "linf" and "radius" not in self.model_fields_set:
            raise ValueError(
                f"give a radius: the default of 0.1 is for linf, and would be a feeble attack in {self.norm}"
            )
        _check_radius(self.radius, self.norm)
        return self


class Evaluation(Section):
    where: Annotated[Literal["coordinator", "clients"], AnyCase] = "coordinator"
    """The coordinator uses its `--eval-data`. Sites (`clients`) use records that they do not train on, for up to 1,000
    classes, or 256 in `multilabel`.
    """
    every: Count | None = None
    """The rounds between measurements.

    Default: only the last
    """
    records: Annotated[Literal["held_out", "training"], AnyCase] = "held_out"
    """Which of a site's records `kind: evaluate` scores."""
    attack: EvaluationAttack | None = EvaluationAttack()
    """The model is also measured under a `pgd` attack, unless this is `null`.

    Default: on for classifiers of images or numbers
    """
