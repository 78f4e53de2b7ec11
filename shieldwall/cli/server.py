"""`shieldwall server`."""

from typing import Annotated

from typer import Option, Typer

from shieldwall.cli.options import ServerDir
from shieldwall.cli.output import remark

app = Typer(help="Set up and run the coordinator.", no_args_is_help=True)


@app.command()
def init(
    server_dir: ServerDir,
    advertise: Annotated[str, Option(metavar="HOST:PORT", help="The address that sites dial.")],
    listen: Annotated[str | None, Option(metavar="HOST:PORT", help="The address to bind, if it is another.")] = None,
    http: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The API's address. 127.0.0.1:8470 by default.")
    ] = None,
) -> None:
    """Make a coordinator's state folder, with its own certificate authority."""
    from fl_server.folder import ServerFolder

    settings = ServerFolder.create(server_dir, advertise=advertise, listen=listen, http=http).settings
    remark(f"Made {server_dir}. It will listen on {settings.listen}, with the API on {settings.http}.")


@app.command()
def run(
    server_dir: ServerDir,
    eval_data: Annotated[str | None, Option(metavar="DATA", help="Data on which to measure accuracy.")] = None,
) -> None:
    """Run the coordinator. It carries on from its last committed round."""
    from dashboard.serving import run_coordinator
    from fl_server.folder import ServerFolder

    run_coordinator(ServerFolder.open(server_dir), eval_data)
