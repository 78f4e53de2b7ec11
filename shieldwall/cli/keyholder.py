"""`shieldwall keyholder`."""

import signal
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from shieldwall.cli.options import ClientDir, LogJson
from shieldwall.cli.output import log_as_json, remark

app = Typer(help="Hold the secret key of homomorphic jobs, apart from the coordinator.", no_args_is_help=True)


@app.command()
def run(
    client_dir: ClientDir,
    policy: Annotated[
        Path | None, Option(help="A policy, for its peers and min_group_size. It stays until another is given.")
    ] = None,
    log_json: LogJson = False,
) -> None:
    """Decrypt each group's sum in homomorphic jobs. Enrol first, as a site does, with `shieldwall client join`."""
    from fl_client.protocol.policy import load_policy
    from fl_client.runtime.keyholder_daemon import KeyHolderDaemon
    from fl_client.store.folder import ClientFolder
    from fl_core.base.files import locked

    if log_json:
        log_as_json()
    folder = ClientFolder.open(client_dir)
    with locked(client_dir):
        if policy:
            folder.ledger().set_policy(load_policy(policy))
        in_force = folder.ledger().policy()
        daemon = KeyHolderDaemon(folder, in_force)
        if in_force.peers is None:
            remark("No members are pinned, so it will decrypt for any group that the coordinator names. Give --policy.")
        remark(f"Jobs name this key holder as {folder.membership.name}. Sites pin it as {folder.fingerprint()}.")
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: daemon.stop())
        daemon.run()
