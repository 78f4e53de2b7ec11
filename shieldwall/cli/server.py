"""`shieldwall server`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fl_core.base.errors import ShieldwallError
from shieldwall.cli.options import LogJson, MaybeServerDir, ServerDir, Url
from shieldwall.cli.output import log_as_json, remark

app = Typer(help="Set up, run and back up the coordinator, and make room on its disk.", no_args_is_help=True)


@app.command()
def init(
    server_dir: ServerDir,
    advertise: Annotated[str, Option(metavar="HOST:PORT", help="The address that sites dial.")],
    listen: Annotated[str | None, Option(metavar="HOST:PORT", help="The address to bind, if it is another.")] = None,
    http: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="The dashboard's address. 127.0.0.1:8470 by default, and TLS off loopback."),
    ] = None,
    tls_certificate: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="The dashboard's, if not from the federation's authority."),
    ] = None,
    tls_key: Annotated[Path | None, Option(exists=True, dir_okay=False, help="That certificate's key.")] = None,
) -> None:
    """Make a coordinator's state folder, with its own certificate authority."""
    from fl_server.store.folder import ServerFolder

    settings = ServerFolder.create(
        server_dir, advertise=advertise, listen=listen, http=http, tls_certificate=tls_certificate, tls_key=tls_key
    ).settings
    remark(f"Made {server_dir}. It will listen on {settings.listen}, with the dashboard at {settings.local_url}.")


@app.command()
def run(
    server_dir: ServerDir,
    eval_data: Annotated[str | None, Option(metavar="DATA", help="Data on which to measure each model.")] = None,
    log_json: LogJson = False,
) -> None:
    """Run the coordinator. It carries on from its last committed round."""
    from dashboard.serving import run_coordinator
    from fl_server.store.folder import ServerFolder

    if log_json:
        log_as_json()
    run_coordinator(ServerFolder.open(server_dir), eval_data)


@app.command()
def backup(
    server_dir: ServerDir,
    out: Annotated[Path, Option(help="A new zip file. It holds the CA's key, so keep it private.")],
) -> None:
    """Copy the coordinator's whole state, while it runs or not."""
    from fl_server.store.backup import back_up
    from fl_server.store.folder import ServerFolder

    folder = ServerFolder.open(server_dir)
    out.parent.mkdir(parents=True, exist_ok=True)
    if damaged := back_up(folder, out):
        files = "".join(f"\n  - {file}" for file in damaged)
        raise ShieldwallError(f"Wrote {out}, but without these checkpoints, which are missing or damaged:{files}")
    remark(f"Wrote {out}. It holds the CA's key, so keep it private.")


@app.command()
def restore(
    backup: Annotated[Path, Argument(metavar="FILE", help="What `server backup` wrote.")], server_dir: ServerDir
) -> None:
    """Make a state folder from a backup, or mend one whose database is lost."""
    from fl_server.store.restore import restore

    restored = restore(backup, server_dir)
    remark(f"Restored {server_dir} as of {restored.made_at}. Tokens and unused invitations must be made again.")
    if restored.set_aside:
        remark(
            f"What it held is in {restored.set_aside}, with any later models. Delete that once you have no use for it."
        )
    remark(f"It admits {', '.join(restored.clients) or 'no client'}.")
    remark("If any of them has been revoked or replaced since, run `shieldwall fleet revoke` before `server run`.")
    if restored.jobs:
        remark(f"These jobs will carry on, without any later quarantines: {', '.join(restored.jobs)}.")
        remark("If any of them has been cancelled since, run `shieldwall job cancel` before `server run`.")


@app.command()
def prune(
    server_dir: MaybeServerDir = None,
    url: Url = None,
    job_id: Annotated[
        str | None, Option("--job", metavar="ID", help="Prune this job alone, whether or not it has ended.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say how much it would delete, and delete nothing.")] = False,
) -> None:
    """Make room: delete uploaded models, and most models of the jobs that have ended.

    Each keeps its first, its best, its latest, and the latest that has a score.
    """
    from shieldwall.cli.stopped import StoppedCoordinator
    from shieldwall.remote import Remote

    coordinator = StoppedCoordinator.find(server_dir, url) or Remote.find(server_dir, url)
    pruned = coordinator.prune(job_id, dry_run=dry_run)
    remark(f"{'It would delete' if dry_run else 'Deleted'} {pruned.describe()}.")
    if not pruned.files and job_id is None:
        remark("For a job that has not ended, add --job ID.")
