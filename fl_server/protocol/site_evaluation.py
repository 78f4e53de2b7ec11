"""What the sums of a round of tallies come to.

The job says what the counts mean. A group whose counts cannot be true is left out, but the counts are the sites' own
word, and no rule compares the groups.
"""

import math
from collections.abc import Collection

import numpy as np
from typing_extensions import assert_never

from fl_core.base.arrays import Integers
from fl_core.job.sections.privacy import MAX_NOISE
from fl_core.learning.tallies.tally import Tally
from fl_core.privacy.calibration import tally_noise_of
from fl_core.privacy.mechanisms.table import private_mechanism_of
from fl_core.privacy.tally_noise import TallyNoise
from fl_core.review.tallies import tally_of
from fl_core.statistics.census import Census
from fl_server.protocol.effects import CloseEvaluation
from fl_server.protocol.round import Round
from fl_server.protocol.waiting import some_names
from fl_server.records.rounds import EvaluationRecord, SiteFigures
from fl_server.records.scores import Score


def evaluation_record(opened: Round) -> EvaluationRecord:
    return EvaluationRecord(
        number=opened.id.number, version=opened.model.version, status="running", selected=opened.selected
    )


def close_evaluation(done: Round) -> CloseEvaluation:
    record = evaluation_record(done).model_copy(update={"status": "abandoned", "faults": done.faults})
    tally = tally_of(done.job, full=done.full_tally)
    sums = {group.survivors: group.total for group in done.sums.values() if group.total is not None}
    possible = {
        names: total for names, total in sums.items() if tally.is_possible(total, _noise_of(done, names), len(names))
    }
    record.summed = sorted(name for names in possible for name in names)
    if impossible := len(sums) - len(possible):
        record.detail = f"the counts of {impossible} groups cannot be true, and are left out"
    if not record.summed:
        record.detail = record.detail or "no sum arrived"
        return CloseEvaluation(record)
    if not done.job.trains:
        # With those that an earlier round called, and that this one had to leave out.
        dealt = {member.name for group in done.sums.values() for member in group.group.members}
        absent = (dealt | set(record.selected)) - set(record.summed)
        record.detail = "; ".join(filter(None, [f"it lacks {some_names(absent)}" if absent else "", record.detail]))
        if not record.would_do_with(len(record.summed)):
            return CloseEvaluation(record)

    total = sum(possible.values(), np.zeros(done.codec.length, np.int64))
    match tally:
        case Census():
            record.statistics = tally.read(total, _noise_of(done, record.summed), len(record.summed))
            record.status = "committed"
            return CloseEvaluation(record)
        case Tally():
            if not done.job.trains:
                alone = {names[0]: own for names, own in possible.items() if len(names) == 1}
                record.sites = {name: _own_figures(done, tally, name, alone[name]) for name in sorted(alone)}
            return _scored(record, done, tally, total)
        case _:
            assert_never(tally)


def _noise_of(done: Round, names: Collection[str]) -> TallyNoise | None:
    """As if each of them had added the same. In a job that does not train, a site may add more than the job asks."""
    job = done.job
    asked = tally_noise_of(job)
    if asked is None or job.privacy is None or job.trains:
        return asked
    multipliers = (min(MAX_NOISE, max(asked.multiplier, done.declared[name].tally_multiplier)) for name in names)
    mean_square = sum(multiplier**2 for multiplier in multipliers) / len(names)
    return private_mechanism_of(job, job.privacy).tally_noise_at(min(MAX_NOISE, math.sqrt(mean_square)))


def _scored(record: EvaluationRecord, done: Round, tally: Tally, total: Integers) -> CloseEvaluation:
    noise = _noise_of(done, record.summed)
    reading = tally.read(total, noise, len(record.summed), attacked=done.job.evaluation.attack is not None)
    if reading is None:
        why = "the noise drowned the counts" if noise else "no record was counted"
        record.detail = "; ".join(filter(None, [why, record.detail]))
        return CloseEvaluation(record)
    record.status = "committed"
    record.samples = reading.samples
    record.noise_error = float(reading.noise_error)
    record.confusion_matrix = reading.confusion_matrix
    return CloseEvaluation(record.measured_as(reading.metrics), Score(record.version, reading.metrics))


def _own_figures(done: Round, tally: Tally, name: str, counts: Integers) -> SiteFigures:
    """With no metrics if it counted nothing, or the noise hides that it did."""
    reading = tally.read(counts, _noise_of(done, [name]), 1, attacked=done.job.evaluation.attack is not None)
    return SiteFigures(samples=reading.samples).measured_as(reading.metrics) if reading else SiteFigures()
