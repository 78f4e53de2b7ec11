"""The job's `training`: what a site does in one round."""

import math
from typing import Annotated, Literal

from pydantic import Field, model_validator

from fl_core.base.documents import AnyCase, Section, expecting
from fl_core.base.errors import refuse_unknown
from fl_core.job.sections.fields import Count, Positive, only_with


class Training(Section):
    algorithm: Annotated[Literal["fedavg", "fedprox", "fednova", "scaffold", "moon"], AnyCase] = "fedavg"
    """`fedavg` trains plainly. `fedprox` keeps weights near the round's model, and `moon` features. `fednova` evens out
    sites' numbers of steps. `scaffold` corrects each site's drift, and doubles the traffic.
    """
    mu: float | None = Field(default=None, ge=0, le=1000)
    """The weight of the loss that `fedprox` or `moon` adds.

    Default: 0.01; 1 for `moon`
    """
    temperature: float = Field(default=0.5, ge=0.01, le=100)
    """`moon` divides the similarities of features by this."""
    epochs: int | None = Field(default=None, ge=1, le=1000)
    """The passes over a site's records in a round.

    Default: 1
    """
    steps: Count | None = None
    """The steps in a round, in place of `epochs`."""
    batch_size: Count = 32
    """The records in a step. Under DP for records or people, it is the expected number of those."""
    sample_rate: float | None = Field(default=None, ge=1e-6, le=1)
    """In place of `batch_size`, the share of a site's records or people in a step."""
    optimizer: Annotated[Literal["sgd", "adamw"], AnyCase] = "sgd"
    """It starts afresh each round. `adamw` needs a learning rate near 0.001, and excludes `momentum`, `fednova` and
    `scaffold`.
    """
    learning_rate: Positive = 0.05
    """The size of a step."""
    momentum: float = Field(default=0, ge=0, lt=1)
    """The share of the last step that `sgd` repeats. It starts afresh each round."""
    weight_decay: float = Field(default=0, ge=0, le=1)
    """This times each weight is added to its gradient. `adamw` applies it separately."""
    schedule: Annotated[Literal["constant", "cosine", "step"], AnyCase] = "constant"
    """`cosine` lowers the learning rate smoothly over the job, and `step` in stages."""
    decay_every: Count = 50
    """The rounds in each stage of `schedule: step`."""
    decay_factor: float = Field(default=0.1, gt=0, le=1)
    """Each stage multiplies the learning rate by this."""
    class_weights: Annotated[
        Literal["balanced"] | tuple[Positive, ...] | None,
        AnyCase,
        expecting("'balanced', or a weight above 0 for each class"),
    ] = None
    """Each class's weight in the loss, as a list or by name, scaled so that the largest is 1. `balanced` uses each
    site's counts, so DP for records or people refuses it.
    """

    @model_validator(mode="after")
    def _one_length(self) -> "Training":
        if self.epochs and self.steps:
            raise ValueError("give epochs or steps, not both")
        if self.sample_rate and "batch_size" in self.model_fields_set:
            raise ValueError("give batch_size or sample_rate, not both")
        only_with(self, self.algorithm in ("fedprox", "moon"), "algorithm: fedprox or moon", "mu")
        only_with(self, self.algorithm == "moon", "algorithm: moon", "temperature")
        only_with(self, self.optimizer == "sgd", "optimizer: sgd", "momentum")
        only_with(self, self.schedule == "step", "schedule: step", "decay_every", "decay_factor")
        return self

    def rate_for(self, records: int) -> float:
        """The share of a site's records, or of its people, that a step takes."""
        return self.sample_rate or min(1.0, self.batch_size / records)

    def batch_for(self, records: int) -> int:
        return max(1, round(self.sample_rate * records)) if self.sample_rate else self.batch_size

    def steps_for(self, records: int) -> int:
        an_epoch = math.ceil(1 / self.sample_rate) if self.sample_rate else -(-records // self.batch_size)
        return self.steps or (self.epochs or 1) * an_epoch

    def effective_steps(self, records: int) -> float:
        """How often, all told, a round applies its gradients: momentum applies each more than once."""
        steps = self.steps_for(records)
        kept = self.momentum
        return (steps - kept * (1 - kept**steps) / (1 - kept)) / (1 - kept)

    def rate_at(self, version: int, rounds: int) -> float:
        match self.schedule:
            case "constant":
                return self.learning_rate
            case "cosine":
                return self.learning_rate * (1 + math.cos(math.pi * version / rounds)) / 2
            case "step":
                return self.learning_rate * self.decay_factor ** (version // self.decay_every)
            case _:
                refuse_unknown("training.schedule", self.schedule)
