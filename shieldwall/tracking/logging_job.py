"""Follows a job to its end, and logs it as it goes."""

import hashlib
import json
from collections.abc import Callable, Iterable

from dashboard.model_card.rendering import as_markdown
from dashboard.schemas import JobView
from fl_core.base.errors import InputError, ShieldwallError
from fl_core.job.files import job_from_json
from fl_core.job.schema import Job
from fl_server.records.rounds import RoundRecord
from shieldwall.remote import Remote
from shieldwall.tracking.address import Address
from shieldwall.tracking.run import JobRun
from shieldwall.tracking.values import parameters_of, points_of, tags_of

Progress = Callable[[str], None]


def log_job(remote: Remote, job_id: str, address: Address, experiment: str, say: Progress) -> str:
    """The run's id. Call it inside `mlflow_loaded`."""
    view = remote.job(job_id)
    job = job_from_json(json.dumps(view.job))
    if not job.trains:
        raise InputError(f"Job {view.id} is of the kind {job.kind}, and has no rounds or model. Use `job download`.")
    run = JobRun.open(address, experiment, view)
    say(f"Logging job {view.id} to run {run.id} of the experiment '{experiment}' at {address.uri}")
    run.add_parameters(parameters_of(job))
    view = _follow(remote, view.id, job, run, say)
    # A round that was logged before a restart of the coordinator may have been measured only after it.
    rounds = remote.rounds(view.id)
    _log_rounds(run, rounds, job)
    run.put_file("rounds.jsonl", "".join(f"{record.model_dump_json()}\n" for record in rounds).encode())
    if view.rounds_completed:
        _log_model(remote, view.id, run)
    else:
        say("The job committed no round, so it has no model and no model card.")
    run.end(view)
    say(f"The job is {view.status}, and is logged.")
    return run.id


def _follow(remote: Remote, job_id: str, job: Job, run: JobRun, say: Progress) -> JobView:
    waited_for = None
    for view, closed in remote.follow(job_id):
        _log_rounds(run, closed, job)
        for record in closed:
            say(record.describe())
        if view.status in ("waiting", "paused") and view.waiting_for != waited_for:
            say(f"Waiting for {view.waiting_for}")
        waited_for = view.waiting_for
    return view


def _log_rounds(run: JobRun, rounds: Iterable[RoundRecord], job: Job) -> None:
    run.add_points(point for record in rounds for point in points_of(record, job))


def _log_model(remote: Remote, job_id: str, run: JobRun) -> None:
    card = remote.model_card(job_id)
    model = remote.model(job_id)
    if hashlib.sha256(model).hexdigest() != card.model.sha256:
        raise ShieldwallError("The model that arrived is not the one that its card describes. Run the command again.")
    # The card goes first, so that the model is never in the store without it.
    run.put_file("model-card.md", as_markdown(card).encode())
    run.put_file("model-card.json", card.model_dump_json(indent=2).encode())
    run.put_file("model.safetensors", model)
    run.set_tags(tags_of(card))
