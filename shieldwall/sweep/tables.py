"""A sweep's results: mean ± standard deviation over the seeds, and a CSV with a row for each run."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dashboard.spreadsheets import csv_file
from fl_core.privacy.statement import rounded_up
from fl_core.review.protections import attack_words
from fl_server.records.scores import FIXED_KEYS
from shieldwall.simulation.results import first_to_reach
from shieldwall.sweep.grid import Sweep

Summary = dict[str, Any]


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
_CSV_KEYS = (
    *("status", "rounds_completed", "clean_accuracy", "robust_accuracy", "backdoor_success_rate"),
    *("upload_bytes", "download_bytes", "epsilon", "seconds"),
    *("simulated_seconds", "rounds_to_target", "seconds_to_target", "mse", "macro_recall", "macro_f1", "auc"),
)


def _other_metrics(summaries: Sequence[Summary]) -> list[str]:
    """Those that have no column of their own above. A summary that 0.1.0 wrote has none."""
    names = dict.fromkeys(name for summary in summaries for name in summary.get("metrics", {}))
    return [name for name in names if name not in FIXED_KEYS]


def _with_target(summary: Summary, target: float | None) -> Summary:
    own = {"round": summary["rounds_to_90_percent"], "seconds": summary["seconds_to_90_percent"]}
    reached = first_to_reach(summary["curve"], target) if target else own
    return summary | {"rounds_to_target": reached.get("round"), "seconds_to_target": reached.get("seconds")}


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None
    """The sample's standard deviation. None from a single seed."""

    decimals: int

    def __str__(self) -> str:
        return " ± ".join(f"{value:.{self.decimals}f}" for value in (self.mean, self.deviation) if value is not None)


@dataclass(frozen=True)
class Table:
    axes: tuple[str, ...]
    cells: dict[tuple[str, ...], list[Summary]]

    @classmethod
    def of(cls, sweep: Sweep, summaries: Sequence[Summary]) -> "Table":
        cells: dict[tuple[str, ...], list[Summary]] = {}
        for run, summary in zip(sweep.runs, summaries, strict=True):
            cells.setdefault(run.cell, []).append(_with_target(summary, sweep.target))
        return cls(sweep.axes, cells)

    @property
    def measures(self) -> list[str]:
        """Those that any run has. Nobody in quarantine is a figure only where somebody could have been."""
        runs = [summary for cell in self.cells.values() for summary in cell]
        quarantines = any(summary["quarantined"] is not None for summary in runs)
        known = [name for name in _MEASURES if (quarantines if "quarantined" in name else self._values(runs, name))]
        return [*_other_metrics(runs), *known]

    def spread(self, cell: tuple[str, ...], measure: str) -> Spread | None:
        """None unless every seed has the figure: a mean of the runs that survived would flatter."""
        values = self._values(self.cells[cell], measure)
        if len(values) < len(self.cells[cell]):
            return None
        deviation = statistics.stdev(values) if len(values) > 1 else None
        decimals = _DECIMALS.get(measure, 1) if measure in _MEASURES else 4
        return Spread(statistics.mean(values), deviation, decimals)

    def rows(self) -> list[list[str]]:
        """The header first."""
        rows, measures = [], self.measures
        for cell, runs in self.cells.items():
            completed = f"{sum(summary['status'] == 'completed' for summary in runs)} of {len(runs)}"
            rows.append([*cell, *(str(self.spread(cell, measure) or "-") for measure in measures), completed])
        return [[*self.axes, *measures, "Completed"], *rows]

    def attacks(self) -> list[str]:
        found = (summary["attack"] for runs in self.cells.values() for summary in runs)
        return list(dict.fromkeys(attack_words(attack) for attack in found if attack))

    @staticmethod
    def _values(runs: Sequence[Summary], measure: str) -> list[float]:
        known = [summary for summary in runs if "quarantined" not in measure or summary["quarantined"] is not None]
        read = _MEASURES.get(measure, lambda summary: summary.get("metrics", {}).get(measure))
        return [value for value in map(read, known) if value is not None]


def as_csv(sweep: Sweep, summaries: Sequence[Summary]) -> bytes:
    others = _other_metrics(summaries)
    header = [*sweep.axes, "seed", *_CSV_KEYS, "attack", "poisoners", "quarantined", "run"]
    rows: list[list[object]] = [[*header, *(f"metrics.{name}" for name in others)]]
    for run, summary in zip(sweep.runs, summaries, strict=True):
        figures = map(_with_target(summary, sweep.target).get, _CSV_KEYS)
        names = (" ".join(summary[key] or ()) for key in ("poisoners", "quarantined"))
        attack = summary["attack"] and attack_words(summary["attack"])
        metrics = map(summary.get("metrics", {}).get, others)
        rows.append([*run.cell, run.job.seed, *figures, attack, *names, f"runs/{run.key}", *metrics])
    return csv_file(rows)
