"""Puts a first job together: what follows from the data, and then protections that suit any."""

import statistics

from typing_extensions import assert_never

from fl_core.base import documents
from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset
from fl_core.data.images.photos import Photos
from fl_core.data.listing import skipped_words
from fl_core.data.people import records_of_each
from fl_core.data.sources import Source, readout
from fl_core.data.tables.sheets import Sheet
from fl_core.job.schema import Job
from fl_core.review.feasibility import require_feasible
from shieldwall.drafting.draft import Draft, DraftedTask, quoted
from shieldwall.drafting.images import draft_arrays, draft_photos
from shieldwall.drafting.tables import draft_table

SEEN_BY_ALL = (
    "Every site will see this job. Its classes, ranges and values come from your sample, "
    "and no privacy budget covers them. Check that none gives a person away."
)
_HEAD = """\
# Every site will see this file. Its classes, ranges and values come from a sample of the data, and no
# privacy budget covers them. Where you can, put in their place what is known without the data.
version: 1"""
_TRAINING = """\
rounds: 10
training:
  epochs: 1
  batch_size: 32
  optimizer: {optimizer}
  learning_rate: {rate}
# The coordinator sees only the sum of the sites' updates. That takes at least three sites.
secure_aggregation: {{group_size: all}}
# For slow links, this sends about 3% of a network's bytes:
# compression: {{rank: 10, bits: 5}}
# With many sites, of which only some are called to each round, this may need fewer rounds, or may end lower:
# clients: {{per_round: 20, selection: rotation}}
# aggregation: {{server_optimizer: nesterov}}"""
_FOR_RECORDS = """\
# Differential privacy for each record. A lower epsilon protects more, and learns less.
privacy: {unit: record, epsilon: 8, delta: 1e-5}"""
_FOR_PEOPLE = """\
# Differential privacy for each person. A lower epsilon protects more, and learns less.
# A step averages up to records_per_person of someone's records, and takes that many times as long.
privacy: {{unit: person, records_per_person: {records}, epsilon: 8, delta: 1e-5}}"""
_MOST_RECORDS_DRAFTED = 4
_NO_PRIVACY = "# Text cannot be protected record by record. With many sites, add privacy: {unit: client, epsilon: 8}."
_NO_ATTACK = """\
# Only the plain figures are measured, and none under an attack.
evaluation: {attack: null}"""


def job_text(source: Source, name: str, label: str | None, task: DraftedTask | None) -> tuple[str, list[str]]:
    """The file, and the guesses that its author should check."""
    draft = _draft(source, label, task)
    lines = [
        _HEAD,
        f"name: {quoted(name[:100])}",
        *draft.lines,
        _TRAINING.format(optimizer=draft.optimizer, rate=draft.learning_rate),
        _privacy(source) if draft.protects_records else _NO_PRIVACY,
        _NO_ATTACK,
    ]
    text = "\n".join(lines) + "\n"
    what = "The job that follows from the data"
    job = documents.validate(Job, documents.parse_yaml(text, what), what)
    require_feasible(job)
    if isinstance(source, Sheet) and not (found := readout(source, job.framing)).data:
        raise InputError("\n".join(["No record would fit the job.", *skipped_words(found.skipped)]))
    return text, draft.remarks


def _privacy(source: Source) -> str:
    if counts := records_of_each(source):
        return _FOR_PEOPLE.format(records=min(statistics.median_high(counts), _MOST_RECORDS_DRAFTED))
    return _FOR_RECORDS


def _draft(source: Source, label: str | None, task: DraftedTask | None) -> Draft:
    if label and not isinstance(source, Sheet):
        raise InputError(
            "--label names a column of a table, and the data is not one. "
            "For a label file, `rename` that column to `label` in a data description."
        )
    match source:
        case Sheet():
            return draft_table(source, label, task)
        case Photos():
            return draft_photos(source, task)
        case Dataset():
            return draft_arrays(source, task)
        case _:
            assert_never(source)
