"""The rules that treat each coordinate alone (Yin et al., 2018)."""

from fl_server.strategy.rules.rule import Candidates, Combination


def mean(groups: Candidates) -> Combination:
    return groups.averaged(groups.passed)


def trimmed(groups: Candidates) -> Combination:
    """It trims less where the screen has left too few groups. The median is the case that trims all that it can."""
    most = (len(groups.passed) - 1) // 2
    return groups.averaged(groups.passed, min(groups.bad_groups, most))
