"""A sweep's results: mean ± standard deviation over the seeds, and which setting wins."""

import statistics
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from fl_core.base.metrics import ACCURACY, MSE, ROBUST_ACCURACY, Better, is_robust
from fl_core.learning.tasks.table import task_of
from fl_core.privacy.statement import rounded_up
from fl_core.review.protections import attack_words
from fl_server.records.scores import FIXED_KEYS
from shieldwall.simulation.results import first_to_reach
from shieldwall.simulation.scenario import name_of
from shieldwall.sweep.grid import Sweep

Summary = dict[str, Any]
Cell = tuple[str, ...]
"""A setting, by its label on each axis."""
BEST = "★"


def _hundred_times(key: str) -> Callable[[Summary], float | None]:
    return lambda summary: None if summary.get(key) is None else 100 * summary[key]


def _quarantined(*, poisoners: bool) -> Callable[[Summary], float | None]:
    return lambda summary: sum((name in summary["poisoners"]) == poisoners for name in summary["quarantined"])


_MEASURES: dict[str, Callable[[Summary], float | None]] = {
    "Clean %": _hundred_times("clean_accuracy"),
    "Robust %": _hundred_times("robust_accuracy"),
    "MSE": lambda summary: summary["mse"],
    "Backdoor %": _hundred_times("backdoor_success_rate"),
    "Upload MB": lambda summary: summary["upload_bytes"] / 1e6,
    "Download MB": lambda summary: summary["download_bytes"] / 1e6,
    "Rounds to target": lambda summary: summary["rounds_to_target"],
    "Simulated s to target": lambda summary: summary["seconds_to_target"] or None,
    "ε": lambda summary: summary["epsilon"] and float(rounded_up(summary["epsilon"])),
    "Poisoners quarantined": _quarantined(poisoners=True),
    "Honest quarantined": _quarantined(poisoners=False),
}
_DECIMALS = {"ε": 2, "MSE": 4}
_ON_EQUAL_TERMS: dict[str, Better] = {
    "Backdoor %": "lower",
    "Rounds to target": "lower",
    "Simulated s to target": "lower",
}
"""These have a winner, as the task's metrics do. Bytes and ε have none, since a run that learns nothing is cheap."""
_TITLES = {ACCURACY: "Clean %", ROBUST_ACCURACY: "Robust %", MSE: "MSE"}
_SHARE_OF_THE_BEST = 0.9


def other_metrics(summaries: Sequence[Summary]) -> list[str]:
    """Those that have no column of their own above. A summary that 0.1.0 wrote has none."""
    names = dict.fromkeys(name for summary in summaries for name in summary.get("metrics", {}))
    return [name for name in names if name not in FIXED_KEYS]


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None
    """The sample's standard deviation. None from a single seed."""

    decimals: int

    def __str__(self) -> str:
        return " ± ".join(f"{value:.{self.decimals}f}" for value in (self.mean, self.deviation) if value is not None)


@dataclass(frozen=True)
class Terms:
    """What a setting was measured on. Only settings on the same terms are ranked."""

    data: str
    attack: str | None

    def for_measure(self, measure: str) -> "Terms":
        is_attacked = measure == "Robust %" or is_robust(measure)
        return self if is_attacked else Terms(self.data, None)


@dataclass(frozen=True)
class Table:
    axes: tuple[str, ...]
    cells: dict[Cell, list[Summary]]
    terms: dict[Cell, Terms]
    better: dict[str, Better]
    """For each measure that has a winner, with the main one first."""

    @classmethod
    def of(cls, sweep: Sweep, summaries: Sequence[Summary]) -> "Table":
        cells: dict[Cell, list[Summary]] = {}
        terms: dict[Cell, Terms] = {}
        better: dict[str, Better] = {}
        names = _names_of({run.data for run in sweep.runs})
        for run, summary in zip(sweep.runs, summaries, strict=True):
            cells.setdefault(run.cell, []).append(summary)
            faded = f", faded to a contrast of {run.scenario.contrast:g}" if run.scenario.contrast < 1 else ""
            terms[run.cell] = Terms(names[run.data] + faded, summary["attack"] and attack_words(summary["attack"]))
            better |= {_TITLES.get(name, name): way for name, way in task_of(run.job).metrics.items()}
        targets = {
            data: sweep.target or _nearly_the_best([runs for cell, runs in cells.items() if terms[cell].data == data])
            for data in {own.data for own in terms.values()}
        }
        cells = {cell: [_with_target(own, targets[terms[cell].data]) for own in runs] for cell, runs in cells.items()}
        return cls(sweep.axes, cells, terms, better | _ON_EQUAL_TERMS)

    @property
    def measures(self) -> list[str]:
        """Those that any run has. Nobody in quarantine is a figure only where somebody could have been."""
        runs = [summary for cell in self.cells.values() for summary in cell]
        quarantines = any(summary["quarantined"] is not None for summary in runs)
        known = [name for name in _MEASURES if (quarantines if "quarantined" in name else self._values(runs, name))]
        leading = list(self.better)[:2]
        return sorted([*known, *other_metrics(runs)], key=lambda name: name not in leading)

    def spread(self, cell: Cell, measure: str) -> Spread | None:
        """None unless every seed has the figure: a mean of the runs that survived would flatter."""
        values = self._values(self.cells[cell], measure)
        if len(values) < len(self.cells[cell]):
            return None
        deviation = statistics.stdev(values) if len(values) > 1 else None
        decimals = _DECIMALS.get(measure, 1) if measure in _MEASURES else 4
        return Spread(statistics.mean(values), deviation, decimals)

    def rankings(self, measure: str) -> dict[Terms, list[tuple[Cell, Spread]]]:
        """For each set of terms that two settings or more were run on, those that have the figure, best first."""
        if measure not in self.better:
            return {}
        rivals: dict[Terms, list[Cell]] = {}
        for cell in self.cells:
            rivals.setdefault(self.terms[cell].for_measure(measure), []).append(cell)
        rankings = {}
        for terms, cells in rivals.items():
            known = [(cell, spread) for cell in cells if (spread := self.spread(cell, measure))]
            if len(cells) > 1 and known:
                rankings[terms] = sorted(known, key=lambda own: own[1].mean, reverse=self.better[measure] == "higher")
        return rankings

    def winners(self, measure: str) -> set[Cell]:
        """With those that tie."""
        rankings = self.rankings(measure).values()
        return {cell for ranking in rankings for cell, spread in ranking if spread.mean == ranking[0][1].mean}

    @property
    def main_measure(self) -> str:
        return next(iter(self.better))

    def rows(self) -> list[list[str]]:
        """The header first. Data and attack get a column where they are not the same throughout."""
        measures = self.measures
        winners = {measure: self.winners(measure) for measure in measures}
        varying = {"Test data": "data", "Attack": "attack"}
        varying = {title: key for title, key in varying.items() if len(self._distinct(key)) > 1}
        rows = []
        for cell, runs in self.cells.items():
            figures = [self._shown(cell, measure) + f" {BEST}" * (cell in winners[measure]) for measure in measures]
            completed = f"{sum(summary['status'] == 'completed' for summary in runs)} of {len(runs)}"
            terms = [getattr(self.terms[cell], key) or "-" for key in varying.values()]
            rows.append([*cell, *terms, *figures, completed])
        return [[*self.axes, *varying, *measures, "Completed"], *rows]

    def notes(self) -> list[str]:
        """Who won, and what the figures were measured on."""
        notes = [self._verdict(terms, ranking) for terms, ranking in self.rankings(self.main_measure).items()]
        notes.append(f"The figures are on the test records of {'; or '.join(self._distinct('data'))}, without noise.")
        if attacks := self._distinct("attack"):
            notes.append(f"Robust: under {'; or '.join(attacks)}.")
        targets = {self.terms[cell].data: runs[0]["target"] for cell, runs in self.cells.items() if runs[0]["target"]}
        notes += [f"The target is a clean accuracy of {target:.1%} on {data}." for data, target in targets.items()]
        if len(self.cells) > 1:
            notes.append(f"{BEST} marks the best of the settings that have the same test data and attack.")
        return notes

    def _verdict(self, terms: Terms, ranking: Sequence[tuple[Cell, Spread]]) -> str:
        (cell, best), *others = ranking
        verdict = f"The winner on {terms.data} is {self._named(cell)}: {self.main_measure} {best}."
        if others and others[0][1].mean == best.mean:
            return f"{verdict} It ties with {self._named(others[0][0])}."
        if best.deviation is None:
            return f"{verdict} With one seed, that may be chance."
        if others and abs(best.mean - others[0][1].mean) <= max(best.deviation, others[0][1].deviation or 0):
            return f"{verdict} Its lead over {self._named(others[0][0])} is within the spread of the seeds."
        return verdict

    def _named(self, cell: Cell) -> str:
        return ", ".join(f"{axis} = {label}" for axis, label in zip(self.axes, cell, strict=True))

    def _shown(self, cell: Cell, measure: str) -> str:
        if spread := self.spread(cell, measure):
            return str(spread)
        runs = self.cells[cell]
        missed = sum(summary["target"] is not None and summary["rounds_to_target"] is None for summary in runs)
        return f"missed by {missed} of {len(runs)}" if missed and measure.endswith("to target") else "-"

    def _distinct(self, key: str) -> list[str]:
        return list(dict.fromkeys(filter(None, (getattr(terms, key) for terms in self.terms.values()))))

    @staticmethod
    def _values(runs: Sequence[Summary], measure: str) -> list[float]:
        known = [summary for summary in runs if "quarantined" not in measure or summary["quarantined"] is not None]
        read = _MEASURES.get(measure, lambda summary: summary.get("metrics", {}).get(measure))
        return [value for value in map(read, known) if value is not None]


def _names_of(sources: Collection[str]) -> dict[str, str]:
    """Files go by their names, unless two have the same."""
    names = {source: name_of(source) or source for source in sources}
    return names if len(set(names.values())) == len(names) else {source: source for source in sources}


def _nearly_the_best(settings: Sequence[Sequence[Summary]]) -> float | None:
    """One target for all of them. Against its own best, a run that learns nothing would be the quickest."""
    peaks = [
        statistics.mean(max(point["accuracy"] for point in summary["curve"]) for summary in runs)
        for runs in settings
        if all(len(summary["curve"]) > 1 for summary in runs)
    ]
    return _SHARE_OF_THE_BEST * max(peaks) if peaks else None


def _with_target(summary: Summary, target: float | None) -> Summary:
    reached = first_to_reach(summary["curve"], target) if target else {}
    return summary | {
        "target": target,
        "rounds_to_target": reached.get("round"),
        "seconds_to_target": reached.get("seconds"),
    }
