"""`shieldwall client jobs`, `approve`, `decline` and `model`. They work whether or not the daemon is running."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fl_core.base.errors import InputError, printable
from fl_core.base.metrics import wording_of
from fl_core.base.plurals import counted
from shieldwall.cli.options import ClientDir, JobId, Json
from shieldwall.cli.output import print_json, print_statistics, print_table, remark

if TYPE_CHECKING:
    from shieldwall.site.offers import Offers, SiteJob


def _offers(client_dir: Path) -> Offers:
    from fl_client.store.folder import ClientFolder
    from shieldwall.site.offers import Offers

    return Offers(ClientFolder.open(client_dir))


def jobs(
    client_dir: ClientDir,
    job_id: Annotated[str | None, Argument(metavar="[ID]", help="Show only this job.")] = None,
    as_json: Json = False,
) -> None:
    """Show each job offered: who submitted it, what leaves, what it costs, and this site's own figures."""
    offers = _offers(client_dir)
    found = [offers.one(job_id.strip())] if job_id else offers.all()
    if as_json:
        print_json([own.model_dump() for own in found])
        return
    if not found:
        remark("This site has been offered no job. Offers arrive while `shieldwall client run` is running.")
    for place, own in enumerate(found):
        print(end="\n" * bool(place))
        _print_job(own)


def _print_job(job: SiteJob) -> None:
    offered = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(job.offered_at))
    submitter = f"'{job.submitter}', by the coordinator's word" if job.submitter else "The coordinator does not say"
    rows = {
        "Job": f"{job.id} ({job.name})",
        "State": job.state.replace("_", " ") + (job.detail and f": {job.detail}"),
        "Submitted by": f"{submitter}. It was offered at {offered}.",
        **job.terms,
        "Job's SHA-256": job.sha256,
    }
    if job.model_sha256:
        rows["Model"] = f"It is here, with the SHA-256 {job.model_sha256}."
    if job.metrics:
        figures = (f"{wording_of(name).title} {wording_of(name).number(value)}" for name, value in job.metrics.items())
        rows["Own figures"] = f"Exact, on {counted(job.samples or 0, 'record')}: {', '.join(figures)}."
    if job.statistics:
        rows["Own figures"] = "Of this site alone, with no noise. A quantile is known only to within its brackets."
    print_table((topic, printable(words, 10_000)) for topic, words in rows.items())
    if job.statistics:
        print_statistics(job.statistics)


def approve(job_id: JobId, client_dir: ClientDir) -> None:
    """Let this site take part in a job, exactly as it was offered. The policy and the cap still apply."""
    job = _offers(client_dir).decide(job_id.strip(), is_approved=True)
    remark(f"Approved job {job.id} ({printable(job.name)}), whose SHA-256 is {job.sha256}.")
    if job.state == "refused":
        remark(f"The site still refuses it: {printable(job.detail)}")


def decline(job_id: JobId, client_dir: ClientDir) -> None:
    """Take no further round of a job. A round that is under way has been paid for, and finishes."""
    job = _offers(client_dir).decide(job_id.strip(), is_approved=False)
    remark(f"Declined job {job.id} ({printable(job.name)}).")


def model(
    job_id: JobId, client_dir: ClientDir, out: Annotated[Path, Option(metavar="FILE", help="Where to write it.")]
) -> None:
    """Write out the finished model of a job that this site took part in."""
    import hashlib

    from fl_client.store.folder import ClientFolder
    from fl_core.base.files import write_atomically

    content = ClientFolder.open(client_dir).finished_models().read(job_id.strip())
    if out.exists() and (out.is_dir() or out.read_bytes() != content):
        raise InputError(f"{out} exists, and is not this model. Give a new name.")
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, content, private=False)
    remark(f"Wrote {out}. Its SHA-256 is {hashlib.sha256(content).hexdigest()}, as the coordinator announced.")
