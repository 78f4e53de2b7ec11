"""`shieldwall server`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from shieldwall.cli.options import LogJson, ServerDir
from shieldwall.cli.output import log_as_json, remark

app = Typer(help="Set up and run the coordinator.", no_args_is_help=True)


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
    from fl_server.folder import ServerFolder

    settings = ServerFolder.create(
        server_dir, advertise=advertise, listen=listen, http=http, tls_certificate=tls_certificate, tls_key=tls_key
    ).settings
    remark(f"Made {server_dir}. It will listen on {settings.listen}, with the dashboard at {settings.local_url}.")


@app.command()
def run(
    server_dir: ServerDir,
    eval_data: Annotated[str | None, Option(metavar="DATA", help="Data on which to measure accuracy.")] = None,
    log_json: LogJson = False,
) -> None:
    """Run the coordinator. It carries on from its last committed round."""
    from dashboard.serving import run_coordinator
    from fl_server.folder import ServerFolder

    if log_json:
        log_as_json()
    run_coordinator(ServerFolder.open(server_dir), eval_data)
