"""`shieldwall fleet`."""

from __future__ import annotations

import json
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from fl_core.base.errors import InputError
from shieldwall.cli.options import Json, MaybeServerDir, Url
from shieldwall.cli.output import print_json, print_table, remark

if TYPE_CHECKING:
    from shieldwall.cli.stopped import StoppedCoordinator
    from shieldwall.remote import Remote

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
    """List the clients that have joined, with their fingerprints, and say which need attention."""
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
                _state(client),
            )
            for client in clients
        ]
        print_table(rows, ["Name", "Connected", "Fingerprint", "Policy", "Data", "Attention"])


@app.command()
def release(
    name: Annotated[str, Argument(help="The client's name.")], server_dir: MaybeServerDir = None, url: Url = None
) -> None:
    """Let a client out of the running job's quarantine, with a clean record."""
    from shieldwall.remote import Remote

    remark(f"{name} takes part in job {Remote.find(server_dir, url).release(name).id} again.")


@app.command()
def revoke(
    name: Annotated[str, Argument(help="The client's name.")],
    server_dir: MaybeServerDir = None,
    url: Url = None,
    keep_invitation: Annotated[
        bool, Option("--keep-invitation", help="Leave the invitation for its replacement open.")
    ] = False,
) -> None:
    """Cut a client's device off for good, and withdraw its unused invitation.

    Its upload in the open round is discarded, with its group's. Its ledger stays, for a device that replaces it.
    """
    from shieldwall.remote import OlderCoordinatorError

    coordinator = _coordinator(server_dir, url)
    try:
        unused = coordinator.invitations()
    except OlderCoordinatorError:
        # The device must be cut off all the same. But such a coordinator would withdraw the invitation regardless.
        if keep_invitation:
            raise
        unused = []
    invitation = next((own for own in unused if own.name == name.strip() and not own.expired), None)
    coordinator.revoke(name, keep_invitation=keep_invitation)
    remark(f"{name} is revoked.")
    if invitation and keep_invitation:
        remark("The invitation for its replacement stays open.")
    elif invitation and invitation.replaces:
        remark(
            "The invitation for its replacement is withdrawn too, so its file no longer works. "
            "Make another with `fleet invite --replace`. Another time, --keep-invitation leaves it open."
        )
    elif invitation:
        remark("Its unused invitation is withdrawn.")


@app.command()
def invitations(server_dir: MaybeServerDir = None, url: Url = None, as_json: Json = False) -> None:
    """List the invitations that have not been used."""
    unused = _coordinator(server_dir, url).invitations()
    if as_json:
        print_json([own.model_dump() for own in unused])
        return
    rows = [
        (
            own.name,
            "a replacement device" if own.replaces else "a new site",
            own.invited_by or "-",
            time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(own.expires_at)) + " (expired)" * own.expired,
        )
        for own in unused
    ]
    print_table(rows, ["Name", "For", "Made by", "Expires"])


@app.command()
def withdraw(
    name: Annotated[str, Argument(help="The name on the invitation.")],
    server_dir: MaybeServerDir = None,
    url: Url = None,
) -> None:
    """Withdraw an unused invitation. A device that has joined under that name is left alone."""
    _coordinator(server_dir, url).withdraw(name)
    remark(f"The invitation of {name} is withdrawn.")


def _coordinator(server_dir: Path | None, url: str | None) -> StoppedCoordinator | Remote:
    from shieldwall.cli.stopped import StoppedCoordinator
    from shieldwall.remote import Remote

    return StoppedCoordinator.find(server_dir, url) or Remote.find(server_dir, url)


def _state(client: dict[str, Any]) -> str:
    if client["revoked_at"]:
        return "revoked"
    if client["quarantined"]:
        return "in quarantine"
    if turned_away := client.get("turned_away"):
        return turned_away["detail"]
    if client.get("out_of_budget"):
        return "out of budget"
    if refusal := client.get("last_refusal"):
        return f"refused job {refusal['job_id']}"
    if client.get("has_lifted_a_cap"):
        return "has raised or dropped its cap"
    return "-" if client["last_contact"] else "not yet connected"
