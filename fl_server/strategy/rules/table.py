"""The function of each rule."""

from collections.abc import Mapping

from fl_core.base.arrays import Floats
from fl_core.base.errors import refuse_unknown
from fl_core.job.sections.aggregation import Aggregation, RuleName
from fl_server.strategy.rules.coordinate_wise import mean, trimmed
from fl_server.strategy.rules.multi_krum import multi_krum
from fl_server.strategy.rules.rule import Candidates, Combination, Rule
from fl_server.strategy.screening import Screening


def rule_called(name: RuleName) -> Rule:
    match name:
        case "mean":
            return mean
        case "trimmed_mean" | "median":
            return trimmed
        case "multi_krum":
            return multi_krum
        case _:
            refuse_unknown("aggregation.rule", name)


def combine(
    means: Mapping[int, Floats], weights: Mapping[int, float], aggregation: Aggregation, screening: Screening
) -> Combination:
    candidates = Candidates(means, weights, screening, aggregation.bad_groups(len(means)))
    return rule_called(aggregation.rule)(candidates)
