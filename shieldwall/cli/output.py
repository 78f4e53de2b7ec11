"""Results go to standard output; logs and progress go to standard error. Users' text is never markup."""

import json
import logging
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table

from fl_core.base.metrics import wording_of

if TYPE_CHECKING:
    from fl_core.statistics.summary import Summary


def set_up_output() -> None:
    # A terminal that lacks ε or a user's letters should not lose the whole result.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING, stream=sys.stderr)
    for package in ("dashboard", "fl_client", "fl_core", "fl_server", "shieldwall"):
        logging.getLogger(package).setLevel(logging.INFO)


def log_as_json() -> None:
    from pythonjsonlogger.json import JsonFormatter

    names = {"levelname": "level", "name": "logger"}
    formatter = JsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=names, timestamp="time")
    for handler in logging.getLogger().handlers:
        handler.setFormatter(formatter)


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=None if stream.isatty() else 10_000)


def remark(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    table = Table(box=None, show_header=bool(header), pad_edge=False)
    rows = list(rows)
    for title in header or [""] * len(rows[0]):
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    out = console()
    with out.capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_statistics(summary: "Summary") -> None:
    """All but the histograms. An interval follows its figure in brackets."""
    rows = [("", "records", str(summary.records))]
    for _, name, description in summary.descriptions():
        figures = [
            (f"{statistic} {of}".strip(), str(estimate))
            for statistic, of, estimate in description.figures()
            if statistic != "bin" and (estimate.value or estimate.interval or statistic in ("count", "mean", "value"))
        ]
        rows += [("" if place else name, *figure) for place, figure in enumerate(figures)]
    print_table(rows)


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def figure_rows(figures: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A row for each metric in a summary, a job or an evaluation. A robust one comes with its attack."""
    from fl_core.review.protections import attack_words
    from fl_server.records.scores import Measured

    measured = Measured.model_validate(figures)
    robust = measured.robust_metric
    names = dict.fromkeys([measured.main_metric, *measured.metrics])
    rows = [(wording_of(name).title, measured.shown(name, "-")) for name in names if name != robust]
    if attack := figures["attack"]:
        rows.append((wording_of(robust).title, f"{measured.shown(robust, '-')} under {attack_words(attack)}"))
    return rows


def result_rows(summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A run's `summary.json`, for people."""
    from fl_core.privacy.mechanisms.table import unit_words
    from fl_core.privacy.statement import rounded_up
    from fl_server.records.scores import Measured

    status = summary["status"] + (summary["detail"] and f": {summary['detail']}")
    rows = [
        ("Rounds", f"{summary['rounds_completed']} committed, {summary['rounds_abandoned']} abandoned; {status}"),
        *figure_rows(summary),
    ]
    if dense := summary["dense_upload_bytes"]:
        rows.append(
            (
                "Uploaded",
                f"{summary['upload_bytes'] / 1e6:,.2f} MB, {summary['upload_bytes'] / dense:.1%} of dense float32",
            )
        )
    if summary["simulated_seconds"]:
        rows.append(("Simulated time", f"{summary['simulated_seconds']:,.0f} s"))
    if rounds := summary["rounds_to_90_percent"]:
        seconds = summary["seconds_to_90_percent"]
        rows.append(("90% of the best", f"by round {rounds}" + (f", after {seconds:,.0f} s" if seconds else "")))
    if unit := summary["privacy_unit"]:
        rows.append(
            ("Privacy spent", f"ε = {rounded_up(summary['epsilon'])} at δ = {summary['delta']:g}, {unit_words(unit)}")
        )
    if summary["backdoor_success_rate"] is not None:
        rows.append(("Backdoor success", percent(summary["backdoor_success_rate"])))
    if before := summary.get("before_repair"):
        figures = Measured(metrics=before["metrics"]).phrases()
        if before["backdoor_success_rate"] is not None:
            figures.append(f"backdoor success {percent(before['backdoor_success_rate'])}")
        rows.append(("Before the repair", ", ".join(figures) or "not measured"))
        rows.append(
            ("Measured on", f"{summary['settings']['test_records']:,} test records, which the repair did not use")
        )
    rows += [("Warning", warning) for warning in summary["warnings"]]
    return rows + [("Suspect", suspicion) for suspicion in summary["suspicions"]]
