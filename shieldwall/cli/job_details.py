"""`shieldwall job sites`, `job file` and `job compare`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from shieldwall.cli.options import JobId, Json, MaybeServerDir, Url
from shieldwall.cli.output import print_json, print_table

if TYPE_CHECKING:
    from dashboard.schemas import ComparedJob


def sites(job_id: JobId, server_dir: MaybeServerDir = None, url: Url = None, as_json: Json = False) -> None:
    """List every site that a job was open to, and what became of it there."""
    from shieldwall.remote import Remote

    found = Remote.find(server_dir, url).sites(job_id)
    if as_json:
        print_json([site.model_dump() for site in found])
        return
    rows = [(own.client, own.outcome.replace("_", " "), f"{own.summed} of {own.called}", own.why) for own in found]
    print_table(rows, ["Site", "Outcome", "Sums", "Why"])


def file(job_id: JobId, server_dir: MaybeServerDir = None, url: Url = None) -> None:
    """Print a job's file, which can be edited and submitted again."""
    from shieldwall.remote import Remote

    print(Remote.find(server_dir, url).job_file(job_id), end="")


def compare(
    job_ids: Annotated[list[str], Argument(metavar="ID...", help="The ids of 2 to 8 jobs.")],
    server_dir: MaybeServerDir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Set jobs side by side: their figures, what they cost, and the settings in which they differ."""
    from shieldwall.remote import Remote

    comparison = Remote.find(server_dir, url).compare(job_ids)
    if as_json:
        print_json(comparison.model_dump(mode="json"))
        return
    columns = list(map(_column, comparison.jobs))
    rows = [(title, *(column[title] for column in columns)) for title in columns[0]]
    rows += [(key, *values) for key, values in comparison.settings.items()]
    print_table(rows, ["Job", *(own.job.id for own in comparison.jobs)])
    for warning in comparison.warnings:
        print(f"Warning: {warning}")


def _column(own: ComparedJob) -> dict[str, str]:
    from fl_core.privacy.statement import rounded_up

    job, basis = own.job, own.job.basis
    epsilon = "-" if own.unit else "no DP"
    if own.epsilon is not None:
        epsilon = f"{rounded_up(own.epsilon)} per {own.unit} at δ = {own.delta:g}"
        epsilon += ", not all added up" * own.epsilon_pending
    return {
        "Name": job.name,
        "Status": job.status,
        "Version measured": str(job.measured_version or "-"),
        "Clean": job.main_cell("-"),
        "Measured": basis.describe() if basis else "-",
        "Robust": job.shown(job.robust_metric, "-"),
        "Attack": (basis and basis.attack) or "-",
        "Best version": f"{own.best.version}, with {own.best.main_cell()}" if own.best else "-",
        "Most ε at a site": epsilon,
        "Uploaded": f"{own.totals.upload_bytes / 1e6:,.2f} MB",
        "Downloaded": f"{own.totals.download_bytes / 1e6:,.2f} MB",
        "Time in rounds": f"{own.totals.seconds:,.0f} s",
    }
