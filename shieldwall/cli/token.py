"""`shieldwall token`."""

from enum import Enum
from typing import Annotated

from typer import Argument, Option, Typer

from shieldwall.cli.options import Json, MaybeServerDir, Url
from shieldwall.cli.output import print_json, print_table

app = Typer(help="Make and revoke tokens for the dashboard and the API.", no_args_is_help=True)


class Role(str, Enum):
    VIEWER = "viewer"
    OPERATOR = "operator"


@app.command()
def create(
    role: Annotated[Role, Option(case_sensitive=False, help="A viewer can change nothing.")],
    server_dir: MaybeServerDir = None,
    url: Url = None,
    name: Annotated[str | None, Option(help="Who or what it is for, as the log will say.")] = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    from shieldwall.cli.stopped import StoppedCoordinator
    from shieldwall.remote import Remote

    if stopped := StoppedCoordinator.find(server_dir, url):
        print(stopped.create_token(name or role.value, role.value).secret)
    else:
        print(Remote.find(server_dir, url).post("/tokens", {"name": name or role.value, "role": role.value})["secret"])


@app.command("list")
def list_tokens(server_dir: MaybeServerDir = None, url: Url = None, as_json: Json = False) -> None:
    """List the tokens, without their secrets."""
    from shieldwall.remote import Remote

    tokens = Remote.find(server_dir, url).get_all("/tokens")
    if as_json:
        print_json(tokens)
    else:
        rows = [(one["id"], one["name"], one["role"], "yes" if one["revoked_at"] else "no") for one in tokens]
        print_table(rows, ["Id", "Name", "Role", "Revoked"])


@app.command()
def revoke(
    token_id: Annotated[str, Argument(metavar="ID", help="As `token list` shows it.")],
    server_dir: MaybeServerDir = None,
    url: Url = None,
) -> None:
    """Revoke a token, and sign out whoever used it."""
    from shieldwall.remote import Remote

    Remote.find(server_dir, url).revoke_token(token_id)
