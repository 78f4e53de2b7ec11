"""The job's `aggregation`: how the groups' means become one step."""

import itertools
import math
from typing import Annotated, Literal

from pydantic import Field, model_validator

from fl_core.base.documents import AnyCase, Section
from fl_core.job.sections.fields import Count, Positive, only_with


class Aggregation(Section):
    rule: Annotated[Literal["mean", "trimmed_mean", "median", "multi_krum"], AnyCase] = "mean"
    trim: Count | None = None
    trim_fraction: float | None = Field(default=None, gt=0, le=0.45)
    screen: float | None = Field(default=None, ge=1)
    quarantine: float | None = Field(default=0.01, gt=0, le=0.1)
    weighting: Annotated[Literal["uniform", "samples", "dynamic"], AnyCase] = "uniform"
    max_samples: int | None = Field(default=None, ge=1, le=2**40)
    sharpness: float = Field(default=2, ge=0, le=10)
    memory: float = Field(default=0.7, ge=0, lt=1)
    server_optimizer: Annotated[Literal["sgd", "momentum", "adam"], AnyCase] = "sgd"
    server_learning_rate: Positive | None = None
    server_momentum: float | None = Field(default=None, ge=0, lt=1)

    @model_validator(mode="after")
    def _trim_fits_the_rule(self) -> "Aggregation":
        given = (self.trim is not None) + (self.trim_fraction is not None)
        if self.rule in ("trimmed_mean", "multi_krum") and given != 1:
            raise ValueError(f"{self.rule} needs trim (the bad groups to withstand) or trim_fraction, and not both")
        if self.rule == "mean" and given:
            raise ValueError("a plain mean trims nothing; set rule: trimmed_mean, or remove trim")
        if self.rule == "median" and self.trim_fraction:
            raise ValueError("the median trims all that it can; remove trim_fraction")
        only_with(self, self.server_optimizer != "sgd", "server_optimizer: momentum or adam", "server_momentum")
        return self

    @property
    def screen_factor(self) -> float | None:
        by_default = None if self.rule == "mean" else 2.0
        return self.screen if "screen" in self.model_fields_set else by_default

    @property
    def groups_needed(self) -> int:
        if self.rule == "mean":
            # A screen compares norms with their median, which resists nothing in fewer than three.
            return 3 if self.screen_factor else 1
        return next(filter(self.can_withstand, itertools.count(2 * (self.trim or 1) + self._spare_groups)))

    def bad_groups(self, groups: int) -> int:
        """How many of this many groups the rule is to withstand. A fraction rounds up."""
        if self.rule == "median":
            return max(self.trim or 1, (groups - 1) // 2)
        return self.trim or math.ceil(round((self.trim_fraction or 0) * groups, 9))

    def can_withstand(self, groups: int) -> bool:
        return groups >= 2 * self.bad_groups(groups) + self._spare_groups

    @property
    def _spare_groups(self) -> int:
        return 3 if self.rule == "multi_krum" else 1
