"""The files that `simulate` and `demo` leave."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dashboard.reports.run_report import Sample, render_run_report
from fl_core.base.arrays import Floats
from fl_core.base.files import write_atomically
from fl_core.base.metrics import ACCURACY, AUC, Metric
from fl_core.job.schema import Job
from fl_core.learning.backdoors.findings import Scan
from fl_core.learning.class_report import ClassReport
from fl_core.learning.tasks.table import task_of
from fl_core.privacy.charges import Charge
from fl_core.privacy.totals import spent
from fl_core.review.protections import protections
from fl_server.records.rounds import EvaluationRecord, JobStatus, RoundRecord
from fl_server.records.scores import Measured, Score, best_of
from fl_server.strategy.quarantine import Suspicion


@dataclass(frozen=True)
class Unrepaired:
    """The last model as it was before `backdoor_defence` repaired it."""

    weights: Floats
    scan: Scan
    backdoor_success_rate: float | None


@dataclass(frozen=True)
class Outcome:
    job: Job
    status: JobStatus
    detail: str
    rounds: list[RoundRecord]
    parameters: int
    ledgers: dict[str, list[Charge]]
    poisoners: dict[str, str]
    suspicions: list[Suspicion]
    seconds: float
    backdoor_success_rate: float | None = None
    unrepaired: Unrepaired | None = None
    collapse: str | None = None
    evaluations: Sequence[EvaluationRecord] = ()
    tested: Sequence[Metric] = ()
    """The last model on the test set, where the rounds hold the sites' own figures."""
    closed_at: Mapping[int, float] = field(default_factory=dict)
    """For each round, on the simulated clock."""
    class_report: ClassReport | None = None
    """The last model's, on the test set."""
    warnings: Sequence[str] = ()
    baselines: Mapping[str, Any] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """All that shaped the run besides its job: the data by name, and how it was dealt."""

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        committed = [record for record in self.rounds if record.status == "committed"]
        privacy = self.job.privacy
        attack = self.job.evaluation.attack
        updates = sum(len(group.survivors) for record in self.rounds for group in record.groups)
        scores = [self._score_of(record) for record in committed if record.metrics]
        last = self._score_of(committed[-1]).metrics if committed else ()
        final = Measured().measured_as(self.tested or last)
        traffic: list[RoundRecord | EvaluationRecord] = [*self.rounds, *self.evaluations]
        curve = [
            {"round": own.round, "seconds": self.closed_at.get(own.round), "accuracy": own.clean_accuracy}
            | ({"interval": list(own.intervals[ACCURACY])} if ACCURACY in own.intervals else {})
            for own in committed
            if own.clean_accuracy is not None
        ]
        # The model before a repair is always measured, and says nothing of how fast the job learnt.
        has_a_curve = len(curve) > 1 + bool(self.unrepaired)
        nearly = first_to_reach(curve, 0.9 * max(own.clean_accuracy or 0 for own in committed)) if has_a_curve else {}
        return {
            "version": 1,
            "name": self.job.name,
            "status": self.status,
            "detail": self.detail,
            "collapse": self.collapse,
            "rounds_completed": sum(record.repair is None for record in committed),
            "rounds_abandoned": len(self.rounds) - len(committed),
            "clients": len(self.ledgers),
            "poisoners": self.poisoners,
            "quarantined": sorted(name for record in self.rounds for name in record.quarantined)
            if self.job.quarantine_rate
            else None,
            "suspicions": [suspicion.describe() for suspicion in self.suspicions],
            "warnings": [*self.warnings, *(self.unrepaired.scan.warnings if self.unrepaired else ())],
            "backdoor_success_rate": self.backdoor_success_rate,
            "before_repair": self._before_repair(committed),
            "parameters": self.parameters,
            **final.model_dump(mode="json"),
            "macro_recall": self.class_report and self.class_report.macro_recall,
            "macro_f1": self.class_report and self.class_report.macro_f1,
            "auc": self.class_report.auc if self.class_report else final.metrics.get(AUC),
            "best_round": self._best_version(committed, scores),
            "site_evaluation": self.evaluations[-1].model_dump(mode="json") if self.evaluations else None,
            "attack": {"name": "pgd", **attack.model_dump()} if attack else None,
            "upload_bytes": sum(record.upload_bytes for record in traffic),
            "download_bytes": sum(record.download_bytes for record in traffic),
            "bits_sent": 8 * sum(record.upload_bytes + record.download_bytes for record in traffic),
            "dense_upload_bytes": 4 * self.parameters * updates,
            "epsilon": privacy and max(spent(ledger, privacy.unit, privacy.delta) for ledger in self.ledgers.values()),
            "delta": privacy and privacy.delta,
            "privacy_unit": self.job.unit,
            "seconds": round(self.seconds, 1),
            "simulated_seconds": max(self.closed_at.values(), default=None),
            "rounds_to_90_percent": nearly.get("round"),
            "seconds_to_90_percent": nearly.get("seconds"),
            "curve": curve,
            "baselines": self.baselines,
            "settings": {"data": None, "seed": self.job.seed, **self.settings},
            "job": json.loads(self.job.to_json()),
        }

    def _best_version(self, committed: Sequence[RoundRecord], scores: Sequence[Score]) -> int | None:
        """A repaired model is the best, since any other may hold a backdoor."""
        if committed and committed[-1].repair:
            return committed[-1].version
        return best_of(scores, self.job).version if scores else None

    def _before_repair(self, committed: Sequence[RoundRecord]) -> dict[str, Any] | None:
        if self.unrepaired is None:
            return None
        trained = next(record for record in reversed(committed) if record.repair is None)
        return {
            "metrics": trained.metrics,
            "backdoor_success_rate": self.unrepaired.backdoor_success_rate,
            "scan": self.unrepaired.scan.model_dump(mode="json"),
        }

    def _score_of(self, record: RoundRecord) -> Score:
        task = task_of(self.job)
        return Score(
            record.version or 0,
            tuple(task.metric(name, value, record.intervals.get(name)) for name, value in record.metrics.items()),
        )


def first_to_reach(curve: Sequence[Mapping[str, Any]], accuracy: float) -> Mapping[str, Any]:
    """Empty if none does. Abandoned rounds count towards a point's round."""
    return next((point for point in curve if point["accuracy"] >= accuracy), {})


def write(
    folder: Path,
    outcome: Outcome,
    model: bytes,
    best: bytes | None = None,
    *,
    unrepaired: bytes | None = None,
    with_report: bool = True,
    samples: Sequence[Sample] = (),
) -> None:
    """The summary comes last, so a folder that has one is complete. `best` is given where the last model is not."""
    for name in ("summary.json", "best.safetensors", "unrepaired.safetensors"):
        (folder / name).unlink(missing_ok=True)
    if with_report:
        report = render_run_report(outcome.summary, outcome.rounds, protections(outcome.job), samples)
        write_atomically(folder / "report.html", report.encode(), private=False)
    files = {
        "model.safetensors": model,
        **({"best.safetensors": best} if best else {}),
        **({"unrepaired.safetensors": unrepaired} if unrepaired else {}),
        "rounds.jsonl": "".join(f"{record.model_dump_json()}\n" for record in outcome.rounds).encode(),
    }
    for name, content in files.items():
        write_atomically(folder / name, content, private=False)
    write_summary(folder, outcome)


def write_summary(folder: Path, outcome: Outcome) -> None:
    write_atomically(folder / "summary.json", json.dumps(outcome.summary, indent=2).encode() + b"\n", private=False)
