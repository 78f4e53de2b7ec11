"""Measures models on the same held-out records, and lays two of them side by side."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from fl_core.base.metrics import Interval, robust_name
from fl_core.job.schema import Job
from fl_core.learning.attacks import evasion
from fl_core.learning.evaluation import HeldOut, assessed, by_gradient
from shieldwall.trained.at_home.intervals import Estimate, Verdict, estimates
from shieldwall.trained.at_home.units import units_of

Estimates = dict[str, Estimate]


def measured(model: nn.Module, test: HeldOut, job: Job) -> Estimates:
    """The task's metrics. If the job trains against an attack, also the main one under the attack that it measures."""
    task = test.task
    found = estimates(task, assessed(model, test), units_of(test.data))
    if job.adversarial and (wanted := job.evaluation.attack):
        attack = evasion.evaluation_attack(task.attack_goal(), wanted.radius, wanted.steps, wanted.norm)
        sample = test.sample(wanted.samples)
        attacked = estimates(task, assessed(model, sample, by_gradient(model, attack)), units_of(sample.data))
        if task.main_metric in attacked:
            found[robust_name(task.main_metric)] = attacked[task.main_metric]
    return found


def figures_of(found: Estimates) -> dict[str, Any]:
    """As JSON has them."""
    return {
        "metrics": {name: own.value for name, own in found.items()},
        "intervals": {name: _listed(own.interval) for name, own in found.items()},
    }


@dataclass(frozen=True)
class Comparison:
    """How the first model does against the second, on the same records."""

    first: Estimates
    second: Estimates

    def verdict(self, metric: str) -> Verdict:
        if metric not in self._names:
            return "cannot_tell"
        return self.first[metric].verdict_against(self.second[metric])

    @property
    def difference(self) -> dict[str, Any]:
        """The first's figures less the second's, as JSON has them."""
        pairs = {name: (self.first[name], self.second[name]) for name in self._names}
        return {
            "metrics": {name: one.value - other.value for name, (one, other) in pairs.items()},
            "intervals": {name: _listed(one.interval_of_gain_over(other)) for name, (one, other) in pairs.items()},
            "verdicts": {name: self.verdict(name) for name in pairs},
        }

    @property
    def _names(self) -> list[str]:
        return [name for name in self.first if name in self.second]


def _listed(interval: Interval | None) -> list[float] | None:
    return None if interval is None else list(interval)
