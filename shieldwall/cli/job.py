"""`shieldwall job`."""

from __future__ import annotations

import functools
import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

from typer import Option, Typer

from fl_core.base.durations import exact_duration
from fl_core.base.errors import InputError, ShieldwallError
from fl_core.base.plurals import counted
from shieldwall.cli.job_details import compare, file, sites
from shieldwall.cli.job_log import log
from shieldwall.cli.job_model_card import model_card
from shieldwall.cli.job_models import download, models
from shieldwall.cli.named_models import describe_model
from shieldwall.cli.options import Clients, Data, Dropout, JobFile, JobId, Json, MaybeServerDir, Overrides, Url
from shieldwall.cli.output import figure_rows, print_json, print_statistics, print_table, remark

if TYPE_CHECKING:
    from dashboard.schemas import JobView, SiteInJob
    from shieldwall.remote import Remote

app = Typer(help="Write, check, submit and follow jobs.", no_args_is_help=True)

_MOST_REFUSALS = 10


def _remote(server_dir: Path | None, url: str | None) -> Remote:
    from shieldwall.remote import Remote

    return Remote.find(server_dir, url)


@app.command()
def init(
    data: Data,
    out: Annotated[Path, Option(metavar="JOB", help="Where to write it.")],
    label: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="In a table, the column to predict. For survival, TIME,EVENT. For multilabel, it may be A,B,C.",
        ),
    ] = None,
    task: Annotated[str | None, Option(help="A built-in task. By default, as the labels suggest.")] = None,
) -> None:
    """Write a commented job that runs, from a sample of the data."""
    from fl_core.base.files import write_atomically
    from fl_core.data.readers import open_data
    from shieldwall.drafting.draft import DraftedTask
    from shieldwall.drafting.job_text import SEEN_BY_ALL, job_text

    if out.exists():
        raise InputError(f"{out} exists. Edit it, or give a new name.")
    tasks: dict[str, DraftedTask] = {name: name for name in get_args(DraftedTask)}
    if task and task.lower() not in tasks:
        raise InputError(f"--task {task}: use one of {', '.join(tasks)}.")
    sources = open_data(data)
    text, remarks = job_text(sources.train, out.stem, label, tasks[task.lower()] if task else None)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, text.encode(), private=False)
    for words in (*sources.warnings, *remarks, f"Wrote {out}.", f"Warning: {SEEN_BY_ALL}"):
        remark(words)


@app.command()
def check(
    job_file: JobFile,
    clients: Clients,
    dropout: Dropout = 0,
    records: Annotated[
        list[int] | None,
        Option(min=1, max=10**9, help="A site's number of records, or of people, for its noise. Repeatable."),
    ] = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Say what a job protects, costs and withstands, or why it is refused."""
    from fl_core.job.files import load_job
    from fl_core.review.advice import require_workable
    from fl_core.review.assessment import TYPICAL_RECORDS, assess
    from fl_core.review.findings import findings
    from fl_core.vectors.weights import NO_WEIGHTS
    from fl_server.strategy.tables import require_built

    job = load_job(job_file, overrides or [], describe_model)
    require_workable(job, clients, dropout)
    require_built(job)

    layout, feature_cache = NO_WEIGHTS, None
    if job.has_model:
        from fl_core.learning.features.outlook import cache_words
        from fl_core.learning.models.factory import checked_layout, with_hub

        job = with_hub(job)
        layout = checked_layout(job)
        feature_cache = cache_words(job) if job.trains else None
    sizes = records or TYPICAL_RECORDS
    found = assess(job, layout, clients=clients, dropout=dropout, records=sizes, feature_cache=feature_cache)
    if as_json:
        print_json(found.model_dump())
    else:
        print_table(findings(found, dropout, job))


@app.command()
def submit(job_file: JobFile, server_dir: MaybeServerDir = None, url: Url = None, overrides: Overrides = None) -> None:
    """Queue a job and print its id. Says which connected clients would refuse it, or have yet to approve it."""
    from fl_core.job.files import load_job
    from fl_core.review.feasibility import require_feasible

    describe = functools.partial(describe_model, job_of=lambda job_id: _remote(server_dir, url).job(job_id).job)
    job = load_job(job_file, overrides or [], describe)
    # An installed task is the coordinator's to check, and need not be on the operator's machine.
    if job.task_spec.is_built_in:
        require_feasible(job)
    submission = _remote(server_dir, url).submit(job)
    for refusal in submission.refusals:
        remark(f"{refusal.client} would refuse it: {refusal.detail}")
    for note in submission.notes:
        remark(note)
    print(submission.id)


@app.command()
def show(job_id: JobId, server_dir: MaybeServerDir = None, url: Url = None, as_json: Json = False) -> None:
    """Show a job's status, what it waits for, and its result.

    The status is waiting, running, paused, completed, cancelled or failed.
    """
    from shieldwall.remote import OlderCoordinatorError

    remote = _remote(server_dir, url)
    view, suspicions = remote.job(job_id), remote.suspicions(job_id)
    if as_json:
        print_json(view.model_dump() | {"suspicions": [suspicion.model_dump() for suspicion in suspicions]})
        return
    _print_job(view)
    with suppress(OlderCoordinatorError):
        _print_refusals(remote.sites(job_id))
    for suspicion in suspicions:
        print(suspicion.describe())


def _print_refusals(sites: list[SiteInJob]) -> None:
    refusers = [site for site in sites if site.has_refused]
    for site in refusers[:_MOST_REFUSALS]:
        print(f"{site.client} refused it: {site.why}")
    if len(refusers) > _MOST_REFUSALS:
        print(f"So did {len(refusers) - _MOST_REFUSALS} more. `job sites` lists them all.")


def _print_job(view: JobView) -> None:
    lacking = [name for name, received_at in view.delivered.items() if received_at is None]
    so_far = " so far" if lacking else ""
    rows = {
        "Job": f"{view.id} ({view.name})",
        "Status": view.status + (view.detail and f": {view.detail}"),
        "Alarm": view.collapse not in view.detail.split("; ") and view.collapse,
        "Waiting for": view.waiting_for,
        "Connection lost": ", ".join(view.connection_lost),
        "Yet to approve": ", ".join(view.awaiting_approval),
        "Version": f"{view.rounds_completed} of {view.rounds}" if view.kind == "train" else None,
        "Repaired": view.repaired and f"as version {view.latest_version}",
        "Deadline": exact_duration(view.deadline_seconds),
        "Quorum": counted(view.quorum, "client"),
        "Sites": ", ".join(view.summed),
        "Records": None if view.samples is None else f"{'about ' * bool(view.intervals)}{view.samples:,}",
        **dict(figure_rows(view.model_dump()) if view.metrics else ()),
        "Measured": view.basis and _of_version(view.measured_version) + view.basis.describe(),
        "Best": view.best_version and f"version {view.best_version}",
        **{f"At {site}": own.main_cell("Too few records to read") for site, own in view.sites.items()},
        "Delivered": view.delivered
        and f"to {len(view.delivered) - len(lacking)} of {len(view.delivered)} sites{so_far}",
        "Yet to collect it": ", ".join(lacking),
        "Warning": " ".join(view.caveats),
    }
    print_table((label, value) for label, value in rows.items() if value)
    if view.statistics:
        print_statistics(view.statistics)


def _of_version(version: int | None) -> str:
    return f"version {version}, " if version else ""


@app.command("list")
def list_jobs(server_dir: MaybeServerDir = None, url: Url = None, as_json: Json = False) -> None:
    """List the jobs, in the order in which they were submitted."""
    from dashboard.schemas import JobView

    jobs = _remote(server_dir, url).get_all("/jobs")
    if as_json:
        print_json(jobs)
    else:
        rows = [
            (
                job.id,
                job.name,
                job.status,
                f"{job.rounds_completed}/{job.rounds}" if job.kind == "train" else job.kind,
                job.main_cell("-"),
                _of_version(job.measured_version) + job.basis.describe() if job.basis else "-",
            )
            for job in map(JobView.model_validate, jobs)
        ]
        print_table(rows, ["Id", "Name", "Status", "Version", "Clean", "Measured"])


@app.command()
def watch(job_id: JobId, server_dir: MaybeServerDir = None, url: Url = None) -> None:
    """Show each round until the job ends. Exits with 1 unless it completes."""
    waited_for = None
    for view, closed in _remote(server_dir, url).follow(job_id):
        for record in closed:
            remark(record.describe())
        if view.status in ("waiting", "paused") and view.waiting_for != waited_for:
            remark(f"Waiting for {view.waiting_for}")
        waited_for = view.waiting_for
    _print_job(view)
    if view.status != "completed":
        raise ShieldwallError(f"The job is {view.status}.")


@app.command()
def update(
    job_id: JobId,
    server_dir: MaybeServerDir = None,
    url: Url = None,
    deadline_seconds: Annotated[float | None, Option(help="In place of clients.deadline_seconds.")] = None,
    minimum: Annotated[int | None, Option(help="In place of clients.minimum.")] = None,
) -> None:
    """Change a job's deadline or its minimum of clients, at once.

    A lower minimum never shrinks a group, or the number of groups that the rule needs.
    """
    if deadline_seconds is not None and not math.isfinite(deadline_seconds):
        raise InputError("--deadline-seconds: give a finite number.")
    _print_job(_remote(server_dir, url).update(job_id, deadline_seconds=deadline_seconds, minimum=minimum))


@app.command()
def pause(job_id: JobId, server_dir: MaybeServerDir = None, url: Url = None) -> None:
    """Open no more rounds. The one in progress finishes, and later jobs on its sites wait."""
    _print_job(_remote(server_dir, url).pause(job_id))


@app.command()
def resume(job_id: JobId, server_dir: MaybeServerDir = None, url: Url = None) -> None:
    """Let a paused job go on."""
    _print_job(_remote(server_dir, url).resume(job_id))


@app.command()
def cancel(job_id: JobId, server_dir: MaybeServerDir = None, url: Url = None) -> None:
    """End a job. Its committed rounds stay, and the next job starts."""
    from shieldwall.cli.stopped import StoppedCoordinator

    if stopped := StoppedCoordinator.find(server_dir, url):
        stopped.cancel(job_id)
        remark(f"Job {job_id} is cancelled.")
    else:
        _print_job(_remote(server_dir, url).cancel(job_id))


for command in (models, download, compare, sites, file, model_card, log):
    app.command()(command)
