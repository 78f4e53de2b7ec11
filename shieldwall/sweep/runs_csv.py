"""A sweep's `results.csv`, with a row for each run."""

from dashboard.spreadsheets import csv_file
from shieldwall.sweep.grid import Sweep
from shieldwall.sweep.tables import Table, other_metrics

_KEYS = (
    *("status", "rounds_completed", "clean_accuracy", "robust_accuracy", "backdoor_success_rate"),
    *("upload_bytes", "download_bytes", "epsilon", "seconds"),
    *("simulated_seconds", "rounds_to_target", "seconds_to_target", "mse", "macro_recall", "macro_f1", "auc"),
)


def as_csv(sweep: Sweep, table: Table) -> bytes:
    # The runs of a setting come one after another, so the table has them in the sweep's order.
    summaries = [summary for runs in table.cells.values() for summary in runs]
    others = other_metrics(summaries)
    winners = table.winners(table.main_measure)
    header = [*sweep.axes, "seed", *_KEYS, "attack", "poisoners", "quarantined", "run"]
    rows: list[list[object]] = [[*header, *(f"metrics.{name}" for name in others), "target", "test_data", "winner"]]
    for run, summary in zip(sweep.runs, summaries, strict=True):
        terms = table.terms[run.cell]
        names = (" ".join(summary[key] or ()) for key in ("poisoners", "quarantined"))
        metrics = map(summary.get("metrics", {}).get, others)
        row = [*run.cell, run.job.seed, *map(summary.get, _KEYS), terms.attack, *names, f"runs/{run.key}", *metrics]
        rows.append([*row, summary["target"], terms.data, run.cell in winners])
    return csv_file(rows)
