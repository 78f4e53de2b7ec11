"""A job: its state, what it waits for, and its latest figures."""

import json
import time

from dashboard.schemas import JobView
from dashboard.views.bases import Bases, caveats_of
from fl_core.base.documents import as_yaml
from fl_core.base.metrics import TRAINING_LOSS
from fl_core.base.names import in_natural_order
from fl_core.job.schema import Job
from fl_core.learning.tasks.table import task_of
from fl_server.records.collapse import collapse_in
from fl_server.records.rounds import ENDED
from fl_server.records.scores import Measured
from fl_server.server import Server
from fl_server.store.jobs import StoredJob


def current_jobs(server: Server) -> list[StoredJob]:
    """Those that are under way, or else the one at the head of the queue, or else the latest."""
    if under_way := [own.job_id for own in server.engine.activities.values() if own.is_under_way]:
        return list(map(server.jobs.get, under_way))
    first = server.jobs.first_in_queue()
    return [first] if first else server.jobs.all(limit=1, newest_first=True)


def job_view(server: Server, stored: StoredJob) -> JobView:
    status, waiting_for = stored.status, None
    own = None if status in ENDED else server.engine.activities.get(stored.id)
    if own:
        status, waiting_for = "running" if own.running and status != "paused" else status, own.waiting_for
    elif status not in ENDED:
        waiting_for = "its start"
    score = server.jobs.models.latest_score(stored.id)
    return JobView(
        id=stored.id,
        name=stored.job.name,
        status=status,
        detail=stored.detail,
        waiting_for=waiting_for,
        round=own.round if own else None,
        phase=own.phase if own else None,
        seconds_to_deadline=max(0, own.deadline - time.monotonic()) if own and own.deadline else None,
        deadline_seconds=stored.pacing.deadline_seconds,
        minimum=stored.pacing.minimum,
        quorum=stored.pacing.quorum(stored.job),
        rounds=stored.job.rounds,
        rounds_completed=stored.rounds_completed,
        repaired=stored.is_repaired,
        parameters=stored.parameters,
        attack=stored.job.evaluation.attack,
        evaluating=server.engine.evaluating(stored.id),
        submitted_at=stored.submitted_at,
        ended_at=stored.ended_at,
        job=json.loads(stored.job.to_json()),
        kind=stored.job.kind,
        submitter=stored.submitter,
        awaiting_approval=in_natural_order(own.undecided) if own else [],
        connection_lost=in_natural_order(own.cut_off) if own else [],
        measured_version=score.version if score and stored.job.trains else None,
        basis=Bases(server, stored.job).of(score) if score else None,
    ).measured_as(score.metrics if score else ())


def whole_job_view(server: Server, stored: StoredJob) -> JobView:
    """With its results, which may be large."""
    view = job_view(server, stored)
    view.caveats = caveats_of(server, stored.job)
    view.notes = stored.notes
    if stored.job.trains:
        view.best_version = server.jobs.models.best(stored.id, stored.job)
        view.collapse = collapse_of(server, stored)
    if stored.job.trains and stored.status == "completed":
        view.delivered = server.deliveries.of_job(stored.id)
    if not stored.job.trains and (result := server.jobs.result(stored.id)):
        view.summed = result.summed
        view.samples = result.samples if stored.job.has_model else None
        view.sites = result.sites
        view.statistics = result.statistics
    return view


def collapse_of(server: Server, stored: StoredJob) -> str | None:
    if stored.status in ("completed", "failed"):
        return collapse_in(stored.detail)
    return server.jobs.models.collapse(stored.id, stored.job)


def metric_names(job: Job, latest: Measured) -> list[str]:
    """Those that have been measured, and the main one, clean and under attack, even before it has been.

    An installed task is not asked, since its package may be gone long before the job's pages are.
    """
    expected = list(task_of(job).metrics)[:2] if job.has_model and job.task_spec.is_built_in else []
    return list(dict.fromkeys([*(name for name in expected if name != TRAINING_LOSS), *latest.metrics]))


def job_file(server: Server, stored: StoredJob) -> str:
    """As it was typed, if it came as YAML. Otherwise it has the keys that were given, and no comment."""
    typed = server.jobs.file(stored.id)
    if typed is not None:
        return typed
    document = json.loads(stored.job.to_json())
    return as_yaml(document)
