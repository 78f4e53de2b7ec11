"""The job's `aggregation`: how the groups' means become one step."""

import itertools
import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, model_validator
from typing_extensions import assert_never

from fl_core.base.documents import AnyCase, Section
from fl_core.base.errors import refuse_unknown
from fl_core.job.sections.fields import Count, Positive, only_with

RuleName = Literal["mean", "trimmed_mean", "median", "multi_krum"]
Weighting = Literal["uniform", "samples", "dynamic"]


@dataclass(frozen=True)
class RuleTraits:
    """What a job must know of a rule in order to be checked. `fl_server.strategy.rules` has the mathematics."""

    words: str
    """As a refusal names it: "... needs 12 clients"."""
    withstands: Literal["none", "trim", "minority"]
    """How many bad groups: none, as many as the job's `trim` says, or any minority."""
    spare_groups: int = 1
    """To withstand f bad groups, it needs 2f and this many more."""
    cuts_each_end: bool = False
    """Whether it leaves out the highest and the lowest values of each coordinate, and not whole groups."""


def traits_of(rule: RuleName) -> RuleTraits:
    match rule:
        case "mean":
            return RuleTraits("a plain mean", "none")
        case "trimmed_mean":
            return RuleTraits("a trimmed mean", "trim", cuts_each_end=True)
        case "median":
            return RuleTraits("a median", "minority", cuts_each_end=True)
        case "multi_krum":
            return RuleTraits("Multi-Krum", "trim", spare_groups=3)
        case _:
            refuse_unknown("aggregation.rule", rule)


class Aggregation(Section):
    rule: Annotated[RuleName, AnyCase] = "mean"
    """`mean` resists no bad update. `trimmed_mean` drops each value's extremes, `median` takes its middle, and
    `multi_krum` drops the groups furthest from the others.
    """
    trim: Count | None = None
    """How many bad groups to withstand. `trimmed_mean` and `multi_krum` need this or `trim_fraction`."""
    trim_fraction: float | None = Field(default=None, gt=0, le=0.45)
    """The same, as a share of the groups that arrived, rounded up."""
    screen: float | None = Field(default=None, ge=1)
    """A group whose update is over this many times the usual length is left out. `null` switches that off.

    Default: 2; off for `mean`
    """
    quarantine: float | None = Field(default=0.01, gt=0, le=0.1)
    """A site whose groups keep failing is shut out. This is the chance of that for an honest site in a job, or `null`
    for off. It needs `screen` and regrouping.
    """
    weighting: Annotated[Weighting, AnyCase] = "uniform"
    """Groups count equally, by their records (`samples`), or by how reliable and helpful they have been (`dynamic`)."""
    max_samples: int | None = Field(default=None, ge=1, le=2**40)
    """With `samples`, the most records that a site counts for.

    Default: 5 × the round's median
    """
    contribution: Annotated[Literal["agreement", "progress"], AnyCase] = "agreement"
    """`dynamic` and `selection: utility` score an update by its `agreement` with other groups', or its `progress` along
    earlier rounds' direction.
    """
    sharpness: float = Field(default=2, ge=0, le=10)
    """How strongly that score counts."""
    memory: float = Field(default=0.7, ge=0, lt=1)
    """The weight of earlier rounds in that score."""
    server_optimizer: Annotated[Literal["sgd", "momentum", "nesterov", "adam"], AnyCase] = "sgd"
    """How the coordinator applies the combined update. All but `sgd` remember earlier rounds."""
    server_learning_rate: Positive | None = None
    """The size of the coordinator's step.

    Default: 1; 0.01 for `adam`
    """
    server_momentum: float | None = Field(default=None, ge=0, lt=1)
    """How much of earlier rounds it remembers.

    Default: 0.9; 0.5 for `momentum`
    """
    average_last: Count = 1
    """The final model is the mean of this many last versions."""

    @model_validator(mode="after")
    def _trim_fits_the_rule(self) -> "Aggregation":
        given = (self.trim is not None) + (self.trim_fraction is not None)
        withstands = self.traits.withstands
        if withstands == "trim" and given != 1:
            raise ValueError(f"{self.rule} needs trim (the bad groups to withstand) or trim_fraction, and not both")
        if withstands == "none" and given:
            key = "trim" if self.trim else "trim_fraction"
            raise ValueError(f"{self.traits.words} trims nothing; set rule: trimmed_mean, or remove {key}")
        if withstands == "minority" and self.trim_fraction:
            raise ValueError(f"the {self.rule} trims all that it can; remove trim_fraction")
        only_with(
            self, self.server_optimizer != "sgd", "server_optimizer: momentum, nesterov or adam", "server_momentum"
        )
        return self

    @property
    def traits(self) -> RuleTraits:
        return traits_of(self.rule)

    @property
    def is_robust(self) -> bool:
        """Whether the rule itself withstands a bad group, apart from any screen."""
        return self.traits.withstands != "none"

    @property
    def screen_factor(self) -> float | None:
        if "screen" in self.model_fields_set:
            return self.screen
        return 2.0 if self.is_robust else None

    @property
    def groups_needed(self) -> int:
        if not self.is_robust:
            # A screen compares norms with their median, which resists nothing in fewer than three.
            return 3 if self.screen_factor else 1
        return next(filter(self.can_withstand, itertools.count(2 * (self.trim or 1) + self.traits.spare_groups)))

    def bad_groups(self, groups: int) -> int:
        """How many of this many groups the rule is to withstand. A fraction rounds up."""
        match withstands := self.traits.withstands:
            case "none":
                return 0
            case "trim":
                return self.trim or math.ceil(round((self.trim_fraction or 0) * groups, 9))
            case "minority":
                return max(self.trim or 1, (groups - 1) // 2)
            case _:
                assert_never(withstands)

    def can_withstand(self, groups: int) -> bool:
        return groups >= 2 * self.bad_groups(groups) + self.traits.spare_groups
