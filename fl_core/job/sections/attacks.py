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
    noise: float = Field(default=1, gt=0, le=4)
    radius_scale: Positive | None = None
    radius: Positive | None = None
    steps: Annotated[Literal["adaptive"] | Steps, AnyCase, expecting("'adaptive', or 1 to 1000")] = 3
    max_steps: Steps = 5
    step_size: Annotated[
        Literal["auto", "adaptive"] | Positive, AnyCase, expecting("'auto', 'adaptive' or a number")
    ] = "auto"
    clean_fraction: float = Field(default=0.2, ge=0, lt=1)
    norm: Annotated[Norm, AnyCase] = "linf"
    momentum: float = Field(default=0, ge=0, le=1)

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
        raise ValueError(
            f"pixels run from 0 to 1, so a radius of {radius:g} is too wide; for {radius:g}/255, "
            f"write {radius / 255:.4f}"
        )


class EvaluationAttack(Section):
    radius: Positive = 0.1
    steps: Steps = 20
    samples: Count = 1000
    norm: Annotated[Norm, AnyCase] = "linf"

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
    every: Count | None = None
    records: Annotated[Literal["held_out", "training"], AnyCase] = "held_out"
    attack: EvaluationAttack | None = EvaluationAttack()
