"""`shieldwall fleet`."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fl_core.base.errors import InputError
from shieldwall.cli.options import Json, MaybeServerDir, Url
from shieldwall.cli.output import print_json, print_table, remark

app = Typer(help="Invite, list and revoke clients.", no_args_is_help=True)

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@app.command()
def invite(
    name: Annotated[str, Argument(help="The client's name, such as st-marys.")],
    out: Annotated[Path, Option(help="Where to write the invitation. It is a secret until it is used.")],
    server_dir: MaybeServerDir = None,
    url: Url = None,
    expires: Annotated[str, Option(help="How long it lasts, such as 30m, 12h or 7d.")] = "7d",
    replace: Annotated[
        bool, Option("--replace", help="For a new device that takes over this name, and what it has spent.")
    ] = False,
) -> None:
    """Write an invitation, with which one site can join once."""
    from fl_core.base.files import write_atomically
    from shieldwall.cli.stopped import StoppedCoordinator
    from shieldwall.remote import Remote

    if not (duration := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", expires.strip().lower())):
        raise InputError(f"--expires {expires}: give a number and one of s, m, h, d or w, such as 7d.")
    seconds = float(duration[1]) * _SECONDS[duration[2]]
    if stopped := StoppedCoordinator.find(server_dir, url):
        invitation = stopped.invite(name, seconds=seconds, replace=replace).model_dump()
    else:
        invitation = Remote.find(server_dir, url).post(
            "/invitations", {"name": name, "expires_seconds": seconds, "replace": replace}
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, json.dumps(invitation, indent=2).encode())
    remark(f"Send {out} to the site over a channel that you trust.")


@app.command("list")
def list_clients(server_dir: MaybeServerDir = None, url: Url = None, as_json: Json = False) -> None:
    """List the clients that have joined."""
    from fl_core.data.card import Card
    from shieldwall.remote import Remote

    clients = Remote.find(server_dir, url).get_all("/clients")
    if as_json:
        print_json(clients)
    else:
        rows = [
            (
                client["name"],
                "revoked" if client["revoked_at"] else "yes" if client["connected"] else "no",
                client["fingerprint"],
                {True: "none", False: "yes", None: "-"}[client.get("default_policy")],
                "\n".join(Card.model_validate(card).describe() for card in client.get("cards", [])) or "-",
            )
            for client in clients
        ]
        print_table(rows, ["Name", "Connected", "Fingerprint", "Policy", "Data"])


@app.command()
def release(
    name: Annotated[str, Argument(help="The client's name.")], server_dir: MaybeServerDir = None, url: Url = None
) -> None:
    """Let a client out of the running job's quarantine, with a clean record."""
    from shieldwall.remote import Remote

    remark(f"{name} takes part in job {Remote.find(server_dir, url).release(name).id} again.")


@app.command()
def revoke(
    name: Annotated[str, Argument(help="The client's name.")], server_dir: MaybeServerDir = None, url: Url = None
) -> None:
    """Cut a client's device off for good, and withdraw its unused invitation."""
    from shieldwall.cli.stopped import StoppedCoordinator
    from shieldwall.remote import Remote

    (StoppedCoordinator.find(server_dir, url) or Remote.find(server_dir, url)).revoke(name)
    remark(f"{name} is revoked.")
