"""The sites that took part in a job, and the ε that each spent on it, from the coordinator's copy of their ledgers.

It never understates. A figure is rounded up, and one that the copy may be too short for is unknown, and not a number.
"""

import math
from collections import Counter

from dashboard.model_card.card import Epsilon, Site
from fl_core.base.errors import refuse_unknown
from fl_core.job.schema import Job
from fl_core.job.sections.privacy import Unit
from fl_core.privacy.charges import LOST_ROUNDS
from fl_core.privacy.mechanisms.table import unit_words
from fl_core.privacy.statement import Statement, caveats, rounded_up
from fl_core.privacy.totals import Totals, spent
from fl_server.records.rounds import EvaluationRecord, RoundRecord
from fl_server.server import Server
from fl_server.store.jobs import StoredJob


def sites_of(server: Server, stored: StoredJob) -> list[Site]:
    """Those that paid for a round or reached a sum, even if no update of theirs went into the model."""
    rounds = server.jobs.rounds(stored.id)
    turns: list[RoundRecord | EvaluationRecord] = [*rounds, *server.jobs.evaluations(stored.id)]
    called = {name for turn in turns for name in turn.selected}
    summed = Counter(name for turn in turns for name in turn.summed)
    counted = Counter(name for record in rounds if record.status == "committed" for name in record.counted)
    sites = []
    # Every ledger is read, since a restore may have lost the record of a round that a site paid for.
    for enrolment in server.registry.enrolments():
        name = enrolment.name
        ledger = Totals(server.registry.charges(name))
        has_paid = ledger.of_job(stored.id).entries > 0
        if not (has_paid or name in called):
            continue
        statement = server.registry.statement(name, ledger)
        if has_paid or summed[name] or not statement.computed:
            sites.append(site_of(stored.id, stored.job, statement, ledger, summed=summed[name], counted=counted[name]))
    return sites


def site_of(job_id: str, job: Job, statement: Statement, ledger: Totals, *, summed: int, counted: int) -> Site:
    """`summed` is how many of the job's sums the site was in, each of which needs an entry in its ledger."""
    entries = ledger.of_job(job_id)
    notes = list(caveats(statement))
    is_known = statement.computed
    if is_known and entries.entries < summed:
        is_known = False
        notes.append(
            f"It was in {summed} of this job's sums, and the copy of its ledger has {entries.entries} entries for the "
            "job. Ask for its own report."
        )
    if ledger.of_job(LOST_ROUNDS).entries:
        notes.append("Its ledger stands in for rounds of which no record is left. Some may have been this job's.")
    notes += _masking_caveats(entries)
    in_this_job = Epsilon(status="unbounded", unit=None, delta=None)
    if job.privacy:
        in_this_job = _epsilon(entries, job.privacy.unit, job.privacy.delta, is_known=is_known)
    return Site(
        name=statement.client,
        rounds=counted,
        epsilon=in_this_job,
        epsilon_in_all_jobs=_epsilon(ledger, statement.unit, statement.delta, is_known=is_known),
        caveats=notes,
    )


def _epsilon(entries: Totals, unit: Unit, delta: float, *, is_known: bool) -> Epsilon:
    if not is_known:
        return Epsilon(status="unknown", unit=unit, delta=delta)
    value = _rounded_up(spent(entries, unit, delta))
    if value is None:
        return Epsilon(status="unbounded", unit=unit, delta=delta)
    if_replaced = _rounded_up(spent(entries, unit, delta, replaced=True))
    return Epsilon(status="bounded", value=value, if_replaced=if_replaced, unit=unit, delta=delta)


def _rounded_up(epsilon: float) -> float | None:
    return None if math.isinf(epsilon) else float(rounded_up(epsilon))


def _masking_caveats(entries: Totals) -> list[str]:
    pins = {charge.peers_pinned for charge, _ in entries.counted() if charge.masked}
    if False in pins:
        return ["It had not pinned its peers in this job, so a coordinator that made them up could have unmasked it."]
    if None in pins:
        return ["Its ledger does not record whether it had pinned its peers in this job."]
    return []


def privacy_notes(job: Job) -> list[str]:
    """How to read the sites' figures, and what they leave out."""
    if job.privacy is None:
        notes = [
            "This job had no differential privacy, so its ε is unbounded: nothing limits what the model reveals "
            "about the sites' records."
        ]
    else:
        notes = [
            "Epsilon (ε) bounds how much anyone can learn about one unit of data, except with a chance of delta (δ). "
            f"Smaller is more private. This job's ε is {unit_words(job.privacy.unit)}, at δ = {job.privacy.delta:g}.",
            "It compares a unit that took part with one that counted for nothing. To compare it with a different "
            "unit in its place, use the figure “if replaced”.",
            *_unit_notes(job.privacy.unit),
        ]
    if job.model.init == "pretrained":
        notes.append("The job started from published weights. No figure here covers the data that those came from.")
    elif job.model.init:
        notes.append(
            f"The job started from another model, {job.model.init}. What was spent on that model is not in this job's "
            "ε, so this model may reveal more than this job's ε says."
        )
    notes.append(
        "The figures are rounded up, and come from the coordinator's copy of each site's ledger. The site's own "
        "ledger is the authoritative record. “All jobs” and the caveats also take in the site's other jobs, up to now."
    )
    return notes


def _unit_notes(unit: Unit) -> list[str]:
    match unit:
        case "record":
            return ["A person who has several records is protected less than this figure says."]
        case "person":
            return ["Someone who attends two sites counts at each."]
        case "client":
            return []
        case _:
            refuse_unknown("privacy.unit", unit)
