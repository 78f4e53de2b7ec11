"""`shieldwall client`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from shieldwall.cli.options import ClientDir, Data, Json
from shieldwall.cli.output import print_json, print_table, remark

app = Typer(help="Join a federation and take part in it, at a site.", no_args_is_help=True)


class Device(str, Enum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


@app.command()
def join(
    invitation: Annotated[Path, Argument(metavar="FILE", help="The invitation.")],
    client_dir: ClientDir,
    ledger: Annotated[
        Path | None, Option(help="The folder, or the ledger, of the device that this one replaces.")
    ] = None,
) -> None:
    """Make this site's key, and enrol it with the coordinator."""
    from fl_client import enrolment
    from fl_core.invitation import read_invitation

    folder = enrolment.join(read_invitation(invitation), client_dir, earlier_ledger=ledger)
    remark(f"Joined as {folder.membership.name}, with the fingerprint {folder.fingerprint()}.")
    if charges := folder.ledger().charges():
        unverified = sum(not charge.verified for charge in charges)
        remark(
            f"Inherited the charges for {len(charges)} rounds, {unverified} of them on the coordinator's word alone."
        )
    if folder.ledger().history_unverified() and not ledger:
        remark("The earlier device's policy is not inherited. Give it to `client run` with --policy.")


@app.command()
def run(
    client_dir: ClientDir,
    data: Data,
    policy: Annotated[Path | None, Option(help="The site's policy. It stays in force until another is given.")] = None,
    device: Annotated[Device, Option(case_sensitive=False, help="Where to train.")] = Device.AUTO,
) -> None:
    """Run the daemon. It dials out, and reconnects by itself."""
    from shieldwall.daemon import run_site

    run_site(client_dir, data, policy_file=policy, device=device.value)


@app.command()
def budget(client_dir: ClientDir, as_json: Json = False) -> None:
    """Show what this site has spent, from its own ledger."""
    from fl_client.folder import ClientFolder
    from fl_core.privacy.statement import caveats, rounded_up
    from fl_core.protections import UNIT_WORDS

    own = ClientFolder.open(client_dir).statement()
    if as_json:
        print_json(own.model_dump())
        return
    cap = (
        "none"
        if own.lifetime_epsilon is None
        else f"{own.lifetime_epsilon:g}, of which {own.epsilon_remaining:.3g} remains"
    )
    rows = [
        ("Spent", f"ε = {rounded_up(own.epsilon_spent)} at δ = {own.delta:g}, {UNIT_WORDS[own.unit]}"),
        ("Cap", cap),
    ]
    rows += [
        (f"Job {job.job_id}", f"{job.name}: {job.rounds} rounds, ε = {rounded_up(job.epsilon)}") for job in own.jobs
    ]
    rows += [("Note", caveat) for caveat in caveats(own)]
    print_table(rows)


@app.command()
def fingerprint(client_dir: ClientDir) -> None:
    """Print the fingerprint with which other sites pin this one."""
    from fl_client.folder import ClientFolder

    print(ClientFolder.open(client_dir).fingerprint())
