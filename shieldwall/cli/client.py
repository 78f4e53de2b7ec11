"""`shieldwall client`."""

import functools
import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from fl_core.base.errors import InputError, ShieldwallError
from fl_core.base.plurals import counted
from shieldwall.cli import client_jobs
from shieldwall.cli.named_models import describe_model
from shieldwall.cli.options import AUX_DATA_HELP, DATA_HELP, ClientDir, Device, Json, LogJson, WhichDevice
from shieldwall.cli.output import log_as_json, print_json, print_table, remark

app = Typer(help="Join a federation and take part in it, at a site.", no_args_is_help=True)


_NAMED = "[NAME=]DATA"
_SERVED_HELP = f"{DATA_HELP} Repeat it with names to serve several."
EvalData = Annotated[
    list[str] | None,
    Option(metavar=_NAMED, help="Records to evaluate on. By default the data's test part, or a tenth of it."),
]
SiteAuxData = Annotated[list[str] | None, Option(metavar=_NAMED, help=AUX_DATA_HELP)]


@app.command()
def join(
    invitation: Annotated[Path, Argument(metavar="FILE", help="The invitation.")],
    client_dir: ClientDir,
    ledger: Annotated[
        Path | None, Option(help="The folder, or the ledger, of the device that this one replaces.")
    ] = None,
) -> None:
    """Make this site's key, and enrol it with the coordinator."""
    from fl_client.transport import enrolment
    from fl_core.base.invitation import read_invitation
    from fl_core.privacy.charges import LOST_ROUNDS

    folder = enrolment.join(read_invitation(invitation), client_dir, earlier_ledger=ledger)
    remark(f"Joined as {folder.membership.name}, with the fingerprint {folder.fingerprint()}.")
    if charges := folder.ledger().charges():
        unverified = sum(not charge.verified for charge in charges)
        rounds = counted(len(charges), "round")
        remark(f"Inherited the charges for {rounds}, {unverified} of them on the coordinator's word alone.")
    if any(charge.job_id == LOST_ROUNDS for charge in charges):
        remark(
            "The coordinator's copy of the ledger may lack rounds, so this site counts as having spent without bound. "
            "If its own ledger can be found, do not run this folder: join again with --ledger."
        )
    if folder.ledger().history_unverified() and not ledger:
        remark("The earlier device's policy is not inherited. Give it to `client run` with --policy.")


@app.command("policy")
def write_policy(
    out: Annotated[Path, Option(metavar="FILE", help="Where to write it, or - for standard output.")],
    epsilon: Annotated[float, Option(help="The cap on epsilon over all jobs, for each record.")] = 10,
) -> None:
    """Write a commented policy, which says what this site consents to. Add your peers to it."""
    from fl_core.base.files import write_atomically
    from shieldwall.site.policy_file import policy_text

    text = policy_text(epsilon)
    if str(out) == "-":
        print(text, end="")
        return
    if out.exists():
        raise InputError(f"{out} exists, and may hold this site's pins. Edit it, or give a new name.")
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, text.encode(), private=False)
    remark(f"Read {out}, add your peers' fingerprints, and give it to `shieldwall client run --policy`.")


@app.command()
def run(
    client_dir: ClientDir,
    data: Annotated[list[str], Option(metavar=_NAMED, help=_SERVED_HELP)],
    eval_data: EvalData = None,
    aux_data: SiteAuxData = None,
    policy: Annotated[Path | None, Option(help="The site's policy. It stays in force until another is given.")] = None,
    device: WhichDevice = Device.AUTO,
    max_temperature: Annotated[
        float | None, Option(min=30, max=150, metavar="CELSIUS", help="Pause when this hot. By default 90 on a Jetson.")
    ] = None,
    metrics_port: Annotated[
        int | None, Option(min=1, max=65535, help="Serve Prometheus metrics on this port of 127.0.0.1.")
    ] = None,
    log_json: LogJson = False,
) -> None:
    """Run the daemon. It dials out, and reconnects by itself."""
    from shieldwall.site.daemon import run_site
    from shieldwall.site.data import served

    if log_json:
        log_as_json()
    run_site(
        client_dir,
        served(data, eval_data or [], aux_data or []),
        policy_file=policy,
        device=device.value,
        max_celsius=max_temperature,
        metrics_port=metrics_port,
    )


@app.command()
def check(
    client_dir: ClientDir,
    data: Annotated[list[str] | None, Option(metavar=_NAMED, help=_SERVED_HELP)] = None,
    eval_data: EvalData = None,
    aux_data: SiteAuxData = None,
    job: Annotated[
        Path | None, Option(help="Also say what this job file would do with the site's data and budget.")
    ] = None,
    policy: Annotated[Path | None, Option(help="A policy to try, in place of the one in force.")] = None,
    device: WhichDevice = Device.AUTO,
    as_json: Json = False,
) -> None:
    """Check the device, the clock, TLS, the data and the seconds a step. Exits with 1 if any fails."""
    from fl_client.protocol.policy import load_policy
    from fl_client.store.folder import ClientFolder
    from fl_core.job.files import load_job
    from shieldwall.site.checkup import Checkup
    from shieldwall.site.data import served

    def offered(job_id: str) -> dict[str, Any]:
        return json.loads(ClientFolder.open(client_dir).inbox().entry(job_id).offer.spec)

    given = (
        served(data, eval_data or [], aux_data or []) if data else {},
        load_job(job, describe=functools.partial(describe_model, job_of=offered)) if job else None,
        load_policy(policy) if policy else None,
    )
    findings = list(Checkup(client_dir, *given, device.value).findings())
    if as_json:
        print_json([finding.model_dump() for finding in findings])
    else:
        print_table((finding.check, finding.status, finding.detail) for finding in findings)
    if failed := [finding.check for finding in findings if finding.status == "failed"]:
        raise ShieldwallError(f"This site is not ready: {', '.join(failed)}.")


for command in (client_jobs.jobs, client_jobs.approve, client_jobs.decline, client_jobs.model):
    app.command()(command)


@app.command()
def budget(client_dir: ClientDir, as_json: Json = False) -> None:
    """Show what this site has spent, from its own ledger."""
    from fl_client.store.folder import ClientFolder
    from fl_core.privacy.mechanisms.table import unit_words
    from fl_core.privacy.statement import caveats, rounded_down, rounded_up

    own = ClientFolder.open(client_dir).statement()
    if as_json:
        print_json(own.model_dump())
        return
    cap = (
        "none"
        if own.epsilon_remaining is None
        else f"{own.lifetime_epsilon:g}, of which {rounded_down(own.epsilon_remaining)} remains"
    )
    rows = [
        ("Spent", f"ε = {rounded_up(own.epsilon_spent)} at δ = {own.delta:g}, {unit_words(own.unit)}"),
        ("Cap", cap),
    ]
    for job in own.jobs:
        cost = f"ε = {rounded_up(job.epsilon)}" + (f" a {job.unit}" if job.unit else "")
        what = counted(job.rounds, "round") if job.kind == "train" else job.kind
        rows.append((f"Job {job.job_id}", f"{job.name}: {what}, {cost}"))
    rows += [("Note", caveat) for caveat in caveats(own)]
    print_table(rows)


@app.command()
def fingerprint(client_dir: ClientDir) -> None:
    """Print the fingerprint of this site's key, which other sites list under `peers` in their policies."""
    from fl_client.store.folder import ClientFolder

    print(ClientFolder.open(client_dir).fingerprint())
