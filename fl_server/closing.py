"""What a finished round's sums come to: the next model, or the sites' measure of this one."""

import math

import numpy as np

from fl_core import tally
from fl_core.arrays import Integers
from fl_core.codec import from_grid, norm
from fl_core.errors import Reason
from fl_server.aggregation import combine, combine_alike
from fl_server.effects import CloseEvaluation, CloseRound
from fl_server.group_sum import GroupSum
from fl_server.records import EvaluationRecord, GroupRecord
from fl_server.round import Round
from fl_server.screening import Screening, screen

_PLAUSIBLE_DEVIATIONS = 8


def close_round(done: Round, now: float) -> CloseRound:
    """With too few sums to trim as the job asks, the round is abandoned, never averaged plainly."""
    job, rule = done.job, done.job.aggregation
    sizes = {number: len(group.survivors) for number, group in done.sums.items()}
    means, statistics = {}, {}
    for number, group in done.sums.items():
        if group.total is not None:
            means[number], statistics[number] = from_grid(group.total, done.codec, sizes[number])
    norms = {number: norm(mean) for number, mean in means.items()}
    screening = screen(norms, job, done.model.typical_norm) if means else None
    record = done.record.model_copy()
    record.groups = [_group_record(group, screening) for group in done.sums.values()]
    record.status, record.faults, record.seconds = "abandoned", done.faults, now - done.opened
    record.phase_seconds = done.phase_seconds
    if screening is None or len(means) < rule.groups_needed or not rule.can_withstand(len(means)):
        needed = max(rule.groups_needed, len(means) + 1)
        record.reason, record.detail = Reason.TOO_FEW_GROUPS, f"{len(means)} sums arrived, and the job needs {needed}"
        return CloseRound(record, None)
    combination = combine(means, sizes, rule, screening)
    change = combine_alike(statistics, sizes, rule, screening, combination)
    model = done.model.stepped(done.codec, combination.update, screening.typical_norm, change)
    if not np.isfinite(model.weights).all():
        record.reason, record.detail = Reason.NON_FINITE, "the step would overflow the model"
        return CloseRound(record, None)
    record.status, record.version, record.trimmed = "committed", model.version, combination.trimmed
    for group_record in record.groups:
        group_record.outvoted = group_record.number in combination.outvoted
    return CloseRound(record, model)


def _group_record(group: GroupSum, screening: Screening | None) -> GroupRecord:
    number = group.group.number
    return GroupRecord(
        number=number,
        members=list(group.group.seats),
        survivors=list(group.survivors),
        left_out=group.left_out,
        norm=screening.norms.get(number) if screening else None,
        screened=screening is not None and number in screening.screened,
    )


def evaluation_record(opened: Round) -> EvaluationRecord:
    number = opened.number - tally.BEFORE_FIRST_ROUND
    return EvaluationRecord(
        number=number, version=opened.model.version, status="running", selected=opened.record.selected
    )


def close_evaluation(done: Round) -> CloseEvaluation:
    record = evaluation_record(done).model_copy(update={"status": "abandoned", "faults": done.faults})
    variance, total, impossible = tally.noise_variance(done.job), np.zeros(done.codec.length, np.int64), 0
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
