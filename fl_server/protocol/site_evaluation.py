"""What the sums of an evaluation at the sites come to."""

import math

import numpy as np

from fl_core.base.arrays import Integers
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.vectors import tally
from fl_server.protocol.effects import CloseEvaluation
from fl_server.protocol.round import Round
from fl_server.records import EvaluationRecord

_PLAUSIBLE_DEVIATIONS = 8


def evaluation_record(opened: Round) -> EvaluationRecord:
    return EvaluationRecord(
        number=opened.id.number, version=opened.model.version, status="running", selected=opened.selected
    )


def close_evaluation(done: Round) -> CloseEvaluation:
    record = evaluation_record(done).model_copy(update={"status": "abandoned", "faults": done.faults})
    variance, total, impossible = mechanism_of(done.job).tally_variance(), np.zeros(done.codec.length, np.int64), 0
    for group in done.sums.values():
        if group.total is not None and _adds_up(group.total, variance * len(group.survivors)):
            total += group.total
            record.summed = sorted([*record.summed, *group.survivors])
        else:
            impossible += group.total is not None
    clean, robust, confusion = tally.parts(total)
    record.detail = f"the counts of {impossible} groups cannot be true, and are left out" if impossible else ""
    if (accuracy := _share_right(clean)) is None:
        nothing = "the noise drowned the counts" if variance else "no record was counted"
        record.detail = record.detail or (nothing if record.summed else "no sum arrived")
        return CloseEvaluation(record)
    record.status, record.samples, record.clean_accuracy = "committed", int(clean.sum()), accuracy
    record.robust_accuracy = _share_right(robust) if done.job.evaluation.attack else None
    record.noise_error = math.sqrt(variance * len(record.summed) * (accuracy**2 + (1 - accuracy) ** 2)) / record.samples
    record.confusion_matrix = confusion.clip(min=0).reshape(done.job.class_count, -1).tolist()
    return CloseEvaluation(record)


def _adds_up(total: Integers, variance: float) -> bool:
    """It catches junk. A site that makes up consistent counts cannot be told from an honest one."""
    (right, wrong), _, confusion = tally.parts(total.astype(np.int64))
    slack = _PLAUSIBLE_DEVIATIONS * math.sqrt(variance)
    return bool(total.min() >= -slack and abs(confusion.sum() - right - wrong) <= slack * math.sqrt(len(total)))


def _share_right(counts: Integers) -> float | None:
    return float(np.clip(counts[0] / counts.sum(), 0, 1)) if counts.sum() > 0 else None
