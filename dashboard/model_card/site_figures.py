"""A model's metrics as the sites counted them, with intervals for both the sampling error and DP's noise."""

from collections.abc import Sequence

from dashboard.model_card.card import Evaluation, Figure
from dashboard.model_card.shares import share_interval, trials_by_class
from fl_core.base.metrics import TRAINING_LOSS, robust_name, wording_of
from fl_core.job.schema import Job
from fl_core.job.tasks import task_traits
from fl_server.records.rounds import EvaluationRecord


def measured_at_the_sites(job: Job, evaluations: Sequence[EvaluationRecord]) -> Evaluation:
    """By the latest evaluation that could be read."""
    read = [record for record in evaluations if record.status == "committed"]
    if not read:
        notes = ["No model of this job was measured: the sites gave no counts that could be read."]
        return Evaluation(notes=notes + [_sentence(record.describe()) for record in evaluations[-1:]])
    record = read[-1]
    noised = job.privacy is not None
    withheld = [name for name in record.metrics if noised and name not in record.intervals]
    notes = _notes(job, record)
    notes += [f"{wording_of(name).title} is left out, since the size of its noise is not known." for name in withheld]
    return Evaluation(
        measured_on="sites",
        noised=noised,
        after_round=record.version,
        records=None if job.unit == "client" else record.samples,
        metrics={name: _figure(name, job, record) for name in record.metrics if name not in withheld},
        notes=notes,
    )


def _notes(job: Job, record: EvaluationRecord) -> list[str]:
    sites = f"Measured on the held-out records of {len(record.summed)} sites"
    if job.privacy is None:
        notes = [f"{sites}, {record.samples:,} in all, from their exact counts."]
    elif job.unit == "client":
        notes = [f"{sites}, from their noised counts. Each site weighs the same."]
    else:
        notes = [f"{sites}, about {record.samples:,} in all, from their noised counts."]
    notes.append("The counts are the sites' own word.")
    if job.unit != "person":
        notes.append("The intervals take the records as independent, and are too narrow if a person has several.")
    if job.model.init:
        notes.append("The figures flatter the model if the one that it started from was trained on those records.")
    if record.detail:
        notes.append(_sentence(record.detail))
    return notes


def _sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."


def _figure(name: str, job: Job, record: EvaluationRecord) -> Figure:
    value = record.metrics[name]
    noise = record.intervals.get(name)
    trials = _trials(job, record).get(name, 0)
    if trials < 1:
        why = _why_no_trials(name, job)
        if noise is None:
            return Figure.without_interval(value, why)
        note = f"It allows for the noise alone, and the sampling error cannot be worked out: {why}."
        return Figure(value=value, interval=noise, covers=("noise",), note=note)
    top = _highest_score(job)
    ends = noise or (value, value)
    low, high = share_interval((ends[0] / top, ends[1] / top), trials)
    interval = (low * top, high * top)
    if noise is None:
        note = "It allows for the sampling error, by a Clopper–Pearson bound."
        return Figure(value=value, interval=interval, covers=("sampling",), note=note)
    note = "It allows for the noise, and is widened by a Clopper–Pearson bound for the sampling error."
    return Figure(value=value, interval=interval, covers=("sampling", "noise"), note=note)


def _trials(job: Job, record: EvaluationRecord) -> dict[str, int]:
    """Of each metric whose sampling error the stored counts can bound."""
    if job.unit == "client" or not task_traits(job.task_spec.name).scores_each_record:
        return {}
    main = record.main_metric
    trials = trials_by_class([sum(row) for row in record.confusion_matrix])
    trials[main] = record.samples
    if attack := job.evaluation.attack:
        # Each site attacks up to that many of its records, so together they attack at least this many.
        trials[robust_name(main)] = min(attack.samples, record.samples)
    return trials


def _highest_score(job: Job) -> float:
    """A site counts no squared error as more than the whole range's. Every other score runs from 0 to 1."""
    if job.regression is None:
        return 1.0
    low, high = job.regression.range
    return (high - low) ** 2


def _why_no_trials(name: str, job: Job) -> str:
    if name == TRAINING_LOSS:
        return "it is of records that the model was trained on"
    if job.unit == "client":
        return "the counts do not say how many records they are of"
    if not task_traits(job.task_spec.name).scores_each_record:
        return "the coordinator does not keep how many records had each class or outcome"
    return "too few records were counted for it"
