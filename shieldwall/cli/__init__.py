"""The command line. Its commands and flags are public, so they may grow and never shrink.

A command may import any layer below it, and does so when it runs, so that `--help` answers at once. Start here.
"""

import sys
from typing import Annotated

import typer

from fl_core.base import release
from fl_core.base.errors import InputError, ShieldwallError
from shieldwall.cli import (
    at_home,
    backdoors,
    client,
    data,
    evaluate,
    experiments,
    fleet,
    job,
    keyholder,
    privacy,
    server,
    shipping,
    token,
)
from shieldwall.cli.output import set_up_output

app = typer.Typer(
    help="Federated learning whose protections all work in the same round.",
    no_args_is_help=True,
    add_completion=False,
    # Rich's tracebacks can show local variables, and some of ours are keys.
    pretty_exceptions_enable=False,
)
app.command()(experiments.demo)
app.command()(experiments.simulate)
app.command()(experiments.sweep)
app.command()(evaluate.evaluate)
app.command()(backdoors.scan)
app.command()(backdoors.repair)
app.command()(at_home.compare)
app.command()(at_home.personalise)
app.command()(shipping.predict)
app.command()(shipping.export)
app.add_typer(server.app, name="server")
app.add_typer(fleet.app, name="fleet")
app.add_typer(token.app, name="token")
app.add_typer(client.app, name="client")
app.add_typer(keyholder.app, name="keyholder")
app.add_typer(job.app, name="job")
app.add_typer(privacy.app, name="privacy")
app.add_typer(data.app, name="data")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(release.version())
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the release.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Exits with 2 for bad input, and 1 for any other failure."""
    set_up_output()
    try:
        app(arguments, prog_name="shieldwall")
    except ShieldwallError as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        print(f"{error.filename}: {error.strerror}." if error.filename else error, file=sys.stderr)
        sys.exit(2 if error.filename else 1)
